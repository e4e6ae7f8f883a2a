"""The projector's way through the log: its positions, and what each turn reads."""

from collections import deque
from collections.abc import Mapping

import msgspec
import structlog
from msgspec.structs import replace

from waybill.consumers.projector.avro import without_content
from waybill.consumers.projector.rows import RowWriter
from waybill.cursor import Cursor
from waybill.journal import read_next
from waybill.ports import Bounds, Place, Reader, Record
from waybill.schemas import topics
from waybill.schemas.clickhouse import Store, query

_ADMISSION_MS = 1_000  # a form that no worker has admitted in this time is projected from `requests`
_TURN_BYTES = {topics.EVENTS: 12_000_000, topics.CONTROL: 4_000_000, topics.REQUESTS: 3_000_000}
_CONTENT_SHARE = 20
"""A request's content is dropped as it is read, and takes this much less of a turn than a byte that is kept."""

_logger = structlog.get_logger()


class Pass:
    """One reading of the log. After an error its cursors are ahead of the store, and it must be dropped."""

    def __init__(self, reader: Reader, store: Store, writer: RowWriter, serial: int = 0) -> None:
        self.cursors: dict[Place, Cursor] = {}
        self._reader = reader
        self._store = store
        self._writer = writer
        self._serial = serial
        self._admissions_seen = writer.batch
        self._admitted_since = 0
        self._admitted: dict[int, int] = {}
        self._seen: deque[tuple[int, dict[Place, Bounds]]] = deque()
        self._overdue: dict[Place, Bounds] = {}

    async def resume(self, saved: Mapping[Place, Cursor], bounds: Mapping[Place, Bounds]) -> None:
        """After damage, a restore or a move to another cluster, an old offset would skip events."""
        for place, at in bounds.items():
            self.cursors[place] = saved.get(place, Cursor(place, start=at.start))
            if not await self.cursors[place].is_valid(self._reader, at):
                _logger.warning("projector_rewound", topic=place.topic, shard=place.shard)
                self.cursors[place] = Cursor(place, start=at.start, rewound_at=self._writer.batch)
        # An admission from before a rewind may name an offset that now holds another form.
        self._admitted_since = max(cursor.rewound_at for cursor in self.cursors.values())
        if self._admitted_since:
            await self.save()

    def rewinds(self) -> dict[int, int]:
        """The shards whose `events` it is reading again, each with the last batch before that."""
        rewound = (cursor for cursor in self.cursors.values() if cursor.rewound_at)
        return {c.place.shard: c.rewound_at for c in rewound if c.place.topic == topics.EVENTS}

    async def forget_rewinds(self) -> None:
        if any(cursor.rewound_at for cursor in self.cursors.values()):
            self.cursors = {place: replace(cursor, rewound_at=0) for place, cursor in self.cursors.items()}
            await self.save()

    async def shards_changed_since(
        self, saved: Mapping[Place, Cursor], bounds: Mapping[Place, Bounds]
    ) -> list[int]:
        """Once it has read from start to end: those whose `events` are not as an earlier reading found them."""
        earlier = [saved[place] for place in bounds if place.topic == topics.EVENTS and place in saved]
        return [
            old.place.shard
            for old in earlier
            if old.rewound_at
            or old.count > self.cursors[old.place].count
            or not await old.is_valid(self._reader, bounds[old.place])
        ]

    def overdue(self, elapsed: int, bounds: dict[Place, Bounds]) -> dict[Place, Bounds]:
        """Notes the present bounds, and gives those that a worker has had time to reach."""
        self._seen.append((elapsed, bounds))
        while elapsed - self._seen[0][0] >= _ADMISSION_MS:
            self._overdue = self._seen.popleft()[1]
        return self._overdue

    async def project_log(self, bounds: Mapping[Place, Bounds]) -> bool:
        """One turn's worth. True if that reached the ends."""
        ends = {place: bound.end for place, bound in bounds.items() if place.topic != topics.REQUESTS}
        await self._writer.write_log(await self._read(ends))
        return self._has_reached(ends)

    async def project_waiting(self, bounds: Mapping[Place, Bounds]) -> bool:
        ends = {place: bound.end for place, bound in bounds.items() if place.topic == topics.REQUESTS}
        self._pass_admitted(bounds)
        if not self._has_reached(ends):  # what was last learnt often lasts for a turn or two
            await self._learn_admitted()
            self._pass_admitted(bounds)
            await self._writer.write_waiting(await self._read(ends))
        return self._has_reached(ends)

    async def save(self) -> None:
        previous, self._serial = self._serial, self._writer.next_batch()
        document = msgspec.json.encode(list(self.cursors.values())).decode()
        await self._store.execute(
            query("advance_mark"), {"serial": self._serial, "previous": previous, "document": document}
        )

    def _has_reached(self, ends: Mapping[Place, int]) -> bool:
        return all(self.cursors[place].offset >= end for place, end in ends.items())

    async def _learn_admitted(self) -> None:
        if self._writer.admissions_batch > self._admissions_seen:
            parameters = {"after": self._admissions_seen, "since": self._admitted_since}
            rows = await self._store.rows("write", query("admitted"), parameters)
            self._admissions_seen = self._writer.batch
            self._admitted |= {row["shard"]: row["next"] for row in rows}

    def _pass_admitted(self, bounds: Mapping[Place, Bounds]) -> None:
        """A worker admits in order, so all before the last request that it mentioned are dealt with."""
        for place, (start, end) in bounds.items():
            if place.topic == topics.REQUESTS:
                passed = max(self._admitted.get(place.shard, 0), self._writer.set_aside.get(place.shard, 0))
                cursor = self.cursors[place]
                self.cursors[place] = replace(cursor, offset=max(cursor.offset, start, min(passed, end)))

    async def _read(self, ends: Mapping[Place, int]) -> dict[Place, list[Record]]:
        behind = [place for place, end in ends.items() if self.cursors[place].offset < end]
        return {
            place: await self._read_place(place, ends[place], _TURN_BYTES[place.topic] // len(behind))
            for place in behind
        }

    async def _read_place(self, place: Place, end: int, budget: int) -> list[Record]:
        records: list[Record] = []
        cursor = self.cursors[place]
        while cursor.offset < end and budget > 0:
            batch = await read_next(self._reader, place, cursor.offset)
            cursor, read = cursor.after(batch), batch.records
            if place.topic == topics.REQUESTS:
                budget -= _size(read) // _CONTENT_SHARE
                read = without_content(read)
            records += read
            budget -= _size(read)
        self.cursors[place] = cursor
        return [record for record in records if record.value]


def _size(records: list[Record]) -> int:
    return sum([len(record.value) for record in records])
