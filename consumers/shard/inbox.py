"""The topics of a shard that others write: `requests`, `urgent` and `commands`."""

import asyncio
from collections import deque
from collections.abc import Callable, Mapping
from contextlib import aclosing

from waybill.domain.checkpoint import Position
from waybill.journal import scan
from waybill.ports import Fetched, Log, Place, Reader, Record
from waybill.schemas import codec, topics
from waybill.shard_state.numbering import DamageError, checksum

_BYTES_AHEAD = 2 * 1024 * 1024
_BACKLOG_BYTES = 512 * 1024
"""A smaller fetch has reached the end, and the next can wait until the shard has taken this one."""
_TOP_UP_MS = 20
"""Time for a few fetches. The first gives only what the client asked for in advance, before the wait."""
_COMMANDS_AHEAD = 8
_SIGNALS_AHEAD = 1_000


class Inbox:
    """Reads a little ahead of the shard, and waits when the shard is behind."""

    def __init__(self, log: Log, shard: int, starts: Mapping[str, Position]) -> None:
        self.commands: deque[Record] = deque()
        self.commands_read_to = starts[topics.COMMANDS].offset
        self.signals: deque[Record] = deque()
        self._log = log
        self._shard = shard
        self._requests: deque[Record] = deque()
        self._bytes = self._fetched = 0
        self._read_to = starts[topics.REQUESTS].offset
        self._signals_read_to = starts[topics.URGENT].offset
        self._command_marks = deque([(-1, starts[topics.COMMANDS].mark)])
        self._room = asyncio.Event()
        self._topping_up = False

    @property
    def signals_position(self) -> Position:
        return Position(self.signals[0].offset if self.signals else self._signals_read_to)

    def commands_position(self, offset: int) -> Position:
        """For offsets that only rise."""
        while len(self._command_marks) > 1 and self._command_marks[1][0] < offset:
            self._command_marks.popleft()
        return Position(offset, mark=self._command_marks[0][1])

    @property
    def is_empty(self) -> bool:
        return not self._requests

    @property
    def is_caught_up(self) -> bool:
        return self._fetched < _BACKLOG_BYTES

    def peek_requests(self) -> Fetched:
        """All that has been read and not yet taken."""
        return Fetched([*self._requests], self._read_to)

    def take_requests(self, most: int, most_bytes: int | None = None) -> Fetched:
        """Whole records, until they hold `most` requests or `most_bytes`."""
        records, size = [], 0
        while self._requests and most > 0 and (most_bytes is None or size < most_bytes):
            records.append(self._requests.popleft())
            most -= codec.count_requests(records[-1].value)
            size += len(records[-1].value)
        self._bytes -= size
        self._room.set()
        return Fetched(records, self._requests[0].offset if self._requests else self._read_to)

    async def gather(self, ms: int) -> None:
        """Lets forms gather in Kafka for that long. It reads them at the end, so none waits for a second step."""
        await asyncio.sleep((ms - _TOP_UP_MS) / 1_000)
        self._topping_up = True
        self._room.set()
        try:
            await asyncio.sleep(_TOP_UP_MS / 1_000)
        finally:
            self._topping_up = False

    async def end_of(self, topic: str) -> int:
        place = Place(topic, self._shard)
        return (await self._log.bounds([place]))[place].end

    async def read_commands(self, reader: Reader, end: int) -> None:
        async for records in scan(reader, Place(topics.COMMANDS, self._shard), self.commands_read_to, end):
            self._add_commands(records)
        self.commands_read_to = max(self.commands_read_to, end)

    async def follow(self, arrived: Callable[[], None]) -> None:
        async with aclosing(self._log.reader(follow=True)) as reader:
            while True:
                while self._has_enough:
                    self._room.clear()
                    await self._room.wait()
                positions = self._wanted()
                batches = await reader.read(positions)
                for place, batch in batches.items():
                    first = batch.records[0].offset if batch.records else batch.next_offset
                    if first < positions[place]:
                        raise DamageError(place.topic)
                    self._add(place.topic, batch)
                if batches:
                    arrived()

    @property
    def _has_enough(self) -> bool:
        can_wait = self.is_caught_up and not self._topping_up
        return bool(self._requests) and (can_wait or self._bytes >= _BYTES_AHEAD)

    def _wanted(self) -> dict[Place, int]:
        positions = {Place(topics.REQUESTS, self._shard): self._read_to}
        if len(self.commands) < _COMMANDS_AHEAD:
            positions[Place(topics.COMMANDS, self._shard)] = self.commands_read_to
        if len(self.signals) < _SIGNALS_AHEAD:
            positions[Place(topics.URGENT, self._shard)] = self._signals_read_to
        return positions

    def _add(self, topic: str, batch: Fetched) -> None:
        if topic == topics.REQUESTS:
            self._requests += batch.records
            self._fetched = sum(len(record.value) for record in batch.records)
            self._bytes += self._fetched
            self._read_to = batch.next_offset
        elif topic == topics.COMMANDS:
            self._add_commands(batch.records)
            self.commands_read_to = batch.next_offset
        else:
            self.signals += batch.records
            self._signals_read_to = batch.next_offset

    def _add_commands(self, records: list[Record]) -> None:
        self.commands += records
        self._command_marks += [(record.offset, checksum(record)) for record in records if record.value]
