"""Reads `events` in pieces that never divide a worker's transaction, since only a whole one can be put in order."""

from collections.abc import AsyncIterator
from contextlib import suppress

from waybill.domain.events import DeliveryRequested, Step
from waybill.journal import scan
from waybill.ports import Fetched, Place, Reader, Record
from waybill.schemas import codec

PIECE_BYTES = 256 * 1024


async def whole_transactions(reader: Reader, place: Place, start: int, end: int) -> AsyncIterator[Fetched]:
    """A commit leaves a gap in the offsets. A restored log has no gaps, but a transaction lists its steps in the
    order of their types, so one of an earlier type also starts another."""
    piece: list[Record] = []
    size = last_rank = 0
    async for records in scan(reader, place, start, end):
        for record in records:
            rank = _rank_of_steps(record)
            starts_another = rank == 0 or (rank is not None and rank < last_rank)
            if size >= PIECE_BYTES and (starts_another or record.offset > piece[-1].offset + 1):
                yield Fetched(piece, record.offset)
                piece, size = [], 0
            piece.append(record)
            size += len(record.value)
            last_rank = last_rank if rank is None else rank
    yield Fetched(piece, end)


def _rank_of_steps(record: Record) -> int | None:
    with suppress(codec.UndecodableError):
        if issubclass(cls := codec.layout_of(record.value).cls, DeliveryRequested | Step):
            return codec.EVENT_TYPES.index(cls)
    return None
