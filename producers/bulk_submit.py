"""Sending a long stream of submissions: one batch is read while Kafka takes the last."""

import asyncio
from collections.abc import AsyncIterable, Callable, Coroutine

from msgspec import msgpack

from waybill.producers.pinning import Checked, Pinned, Pinner

PINNED_AT_ONCE = 50

_RECORD_BYTES = 500  # beside its content
_BATCH_COUNT = 4_000
_BATCH_BYTES = 4 * 1024 * 1024
_BATCH_MS = 500


class Batch:
    """Gathers a stream of submissions to one form for one `append`, and pins a few at a time."""

    def __init__(self, pinner: Pinner, form: str) -> None:
        self._pinner = pinner
        self._form = form
        self._pinned: list[Pinned] = []
        self._checked: list[Checked] = []
        self._bytes = self._opened_at = 0

    def __len__(self) -> int:
        return len(self._pinned) + len(self._checked)

    def add(self, checked: Checked) -> bool:
        """Whether it is now full, or has been open for long."""
        self._opened_at = self._opened_at or checked.at
        self._checked.append(checked)
        self._bytes += _RECORD_BYTES + len(msgpack.encode(checked.content))
        if len(self._checked) == PINNED_AT_ONCE:
            self._pin()
        age = checked.at - self._opened_at
        return len(self) >= _BATCH_COUNT or self._bytes >= _BATCH_BYTES or age >= _BATCH_MS

    def take(self) -> list[Pinned]:
        self._pin()
        members, self._pinned, self._bytes, self._opened_at = self._pinned, [], 0, 0
        return members

    def _pin(self) -> None:
        checked, self._checked = self._checked, []
        self._pinned += self._pinner.pin_all(self._form, checked)


async def send_in_batches(
    stream: AsyncIterable[Checked], batch: Batch, send: Callable[[list[Pinned]], Coroutine[None, None, None]]
) -> None:
    """In order, and none after one that fails. If the stream fails, all that it gave is sent first."""
    sent = asyncio.create_task(asyncio.sleep(0))
    try:
        async for checked in stream:
            if batch.add(checked):
                await sent
                sent = asyncio.create_task(send(batch.take()))
            if len(batch) % 50 < 2:  # lets the batch leave, other tasks run, and a Ctrl-C arrive
                await asyncio.sleep(0)
    finally:
        await sent
        if batch and not _cancelling():
            await send(batch.take())


def _cancelling() -> bool:
    task = asyncio.current_task()
    return task is not None and task.cancelling() > 0
