"""A reader's position, which is trusted only while the log still holds what was read."""

from typing import Self
from zlib import crc32

from msgspec import Struct
from msgspec.structs import replace

from waybill.journal import read_next
from waybill.ports import Bounds, Fetched, Place, Reader
from waybill.schemas import topics


class Cursor(Struct, frozen=True, array_like=True):
    """The next offset to read, and the last record read, by which the same log is known again."""

    place: Place
    offset: int = 0
    last_offset: int = -1
    last_checksum: int = 0
    count: int = 0  # of the records read
    start: int = 0  # the partition's, when the reading began
    rewound_at: int = 0  # set from when it starts over until what the log has lost is known

    def after(self, batch: Fetched) -> Self:
        if not batch.records:
            return replace(self, offset=batch.next_offset)
        last = batch.records[-1]
        return replace(
            self,
            offset=batch.next_offset,
            last_offset=last.offset,
            last_checksum=crc32(last.value),
            count=self.count + len(batch.records),
        )

    async def is_valid(self, reader: Reader, bounds: Bounds) -> bool:
        """False if the partition is shorter, or was cut and has filled again. `bounds` must be newer than this."""
        is_permanent = self.place.topic == topics.EVENTS  # the others are trimmed or compacted
        if self.offset > bounds.end or (is_permanent and bounds.start > self.start):
            return False
        if self.last_offset < bounds.start:
            return True
        records = (await read_next(reader, self.place, self.last_offset)).records
        if not records or records[0].offset != self.last_offset:
            return not is_permanent
        return crc32(records[0].value) == self.last_checksum
