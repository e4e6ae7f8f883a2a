"""Filling a partition from a plan of what it must hold, in bounded memory."""

from collections.abc import AsyncIterator
from hashlib import sha256

from waybill.ports import Bounds, Log, Record, Write

_APPEND_BYTES = 1024 * 1024
_RECORD_OVERHEAD = 64


async def begins(held: AsyncIterator[Record], bounds: Bounds, plan: AsyncIterator[Write]) -> bool:
    """Whether a partition holds the start of its plan, offset for offset, and nothing else."""
    found, planned, offset = sha256(), sha256(), 0
    while offset < bounds.end:
        write = await anext(plan, None)
        if write is None:
            return False
        if write.value:
            planned.update(b"%d:%b" % (offset, write.value))
        offset += 1
    async for record in held:
        found.update(b"%d:%b" % (record.offset, record.value))
    return found.digest() == planned.digest()


async def append_all(target: Log, writes: AsyncIterator[Write], skip: int = 0) -> None:
    batch: list[Write] = []
    size = 0
    async for write in writes:
        if (skip := skip - 1) >= 0:
            continue
        if batch and size + len(write.value) > _APPEND_BYTES:
            await target.append(batch)
            batch, size = [], 0
        batch.append(write)
        size += len(write.value) + _RECORD_OVERHEAD
    if batch:
        await target.append(batch)
