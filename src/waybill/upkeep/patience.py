"""Trying Kafka again, as every role does: new topics and groups take a busy cluster a while."""

from collections.abc import Awaitable, Callable
from typing import TypeVar

from tenacity import AsyncRetrying, retry_if_exception_type, stop_after_delay, wait_fixed

from waybill.errors import UnavailableError

T = TypeVar("T")


async def patiently(call: Callable[[], Awaitable[T]], seconds: float = 30) -> T:
    """`call` must be safe to repeat. When the time is up, its last error is raised."""
    retrying = AsyncRetrying(
        retry=retry_if_exception_type(UnavailableError),
        stop=stop_after_delay(seconds),
        wait=wait_fixed(0.5),
        reraise=True,
    )

    async def awaited() -> T:  # tenacity would not await what a lambda returns
        return await call()

    return await retrying(awaited)
