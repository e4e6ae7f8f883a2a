"""The two topics of a shard that others write: `requests` and `commands`."""

import asyncio
from collections import deque
from collections.abc import Callable
from contextlib import aclosing

from waybill.journal import scan
from waybill.ports import Batch, Log, Place, Reader, Record
from waybill.schemas import topics

_BYTES_AHEAD = 2 * 1024 * 1024
_BACKLOG_BYTES = 512 * 1024
"""A smaller fetch has reached the end, and the next can wait until the shard has taken this one."""
_COMMANDS_AHEAD = 8


class Inbox:
    """Reads a little ahead of the shard, and waits when the shard is behind."""

    def __init__(self, log: Log, shard: int, requests_at: int, commands_at: int) -> None:
        self.commands: deque[Record] = deque()
        self.commands_read_to = commands_at
        self._log = log
        self._places = Place(topics.REQUESTS, shard), Place(topics.COMMANDS, shard)
        self._requests: deque[Record] = deque()
        self._bytes = self._fetched = 0
        self._read_to = requests_at
        self._room = asyncio.Event()

    @property
    def is_empty(self) -> bool:
        return not self._requests

    @property
    def is_caught_up(self) -> bool:
        return self._fetched < _BACKLOG_BYTES

    def take_requests(self, most: int) -> Batch:
        records = [self._requests.popleft() for _ in range(min(most, len(self._requests)))]
        self._bytes -= sum(len(record.value) for record in records)
        self._room.set()
        return Batch(records, self._requests[0].offset if self._requests else self._read_to)

    async def read_commands(self, reader: Reader, end: int) -> None:
        async for records in scan(reader, self._places[1], self.commands_read_to, end):
            self.commands += records
        self.commands_read_to = max(self.commands_read_to, end)

    async def follow(self, arrived: Callable[[], None]) -> None:
        requests, commands = self._places
        async with aclosing(self._log.reader(follow=True)) as reader:
            while True:
                while self._requests and (self.is_caught_up or self._bytes >= _BYTES_AHEAD):
                    self._room.clear()
                    await self._room.wait()
                positions = {requests: self._read_to}
                if len(self.commands) < _COMMANDS_AHEAD:
                    positions[commands] = self.commands_read_to
                batches = await reader.read(positions)
                if batch := batches.get(commands):
                    self.commands += batch.records
                    self.commands_read_to = batch.next_offset
                if batch := batches.get(requests):
                    self._requests += batch.records
                    self._fetched = sum(len(record.value) for record in batch.records)
                    self._bytes += self._fetched
                    self._read_to = batch.next_offset
                if batches:
                    arrived()
