"""Sending a long stream of submissions: one batch is read while Kafka takes the last."""

import asyncio
from collections.abc import AsyncIterable, Callable, Coroutine

from waybill.producers.pinning import Pinned

_BATCH_COUNT = 4_000
_BATCH_BYTES = 4 * 1024 * 1024
_BATCH_MS = 500


class Batch:
    """Gathers a stream of submissions for one `append`."""

    def __init__(self) -> None:
        self._members: list[Pinned] = []
        self._bytes = 0

    def __len__(self) -> int:
        return len(self._members)

    def add(self, pinned: Pinned) -> bool:
        """Whether it is now full, or has been open for long."""
        self._members.append(pinned)
        self._bytes += pinned.size
        age = pinned.request.event.at - self._members[0].request.event.at
        return len(self._members) >= _BATCH_COUNT or self._bytes >= _BATCH_BYTES or age >= _BATCH_MS

    def take(self) -> list[Pinned]:
        members, self._members, self._bytes = self._members, [], 0
        return members


async def send_in_batches(
    stream: AsyncIterable[Pinned], send: Callable[[list[Pinned]], Coroutine[None, None, None]]
) -> None:
    """In order, and none after one that fails. If the stream fails, all that it gave is sent first."""
    batch = Batch()
    sent = asyncio.create_task(asyncio.sleep(0))
    try:
        async for pinned in stream:
            if batch.add(pinned):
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
