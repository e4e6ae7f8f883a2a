"""The transaction that a shard is putting together."""

from collections.abc import Mapping
from typing import TypeVar

from waybill.consumers.shard.clock import ShardTime
from waybill.domain.events import Event, SetAside
from waybill.ports import Record, Write
from waybill.schemas import codec, topics
from waybill.shard_state.numbering import stamp

T = TypeVar("T")


class PendingTransaction:
    def __init__(self, shard: int, time: ShardTime, written: Mapping[str, int]) -> None:
        self.shard = shard
        self.time = time
        self.events: list[Event] = []
        self.moved = False  # the checkpoint has changed, even if nothing else has
        self.written = dict(written)
        """The last stamp in each topic."""
        self._writes: list[Write] = []

    def write(self, topic: str, value: bytes) -> None:
        number = self.written[topic] = self.written.get(topic, 0) + 1
        self._writes.append(Write(topic, self.shard, value, stamp(number)))

    def requeue(self, request: Record) -> None:
        """Puts it at the end of `requests`, under its own key."""
        self._writes.append(Write(topics.REQUESTS, self.shard, request.value, request.key))

    def fill(self, topic: str) -> None:
        self._writes.append(Write(topic, self.shard, b""))

    def decode(self, topic: str, record: Record, cls: type[T]) -> T | None:
        """Gives nothing for a filler, or for a record that it has had to set aside."""
        try:
            return codec.decode(record.value, cls) if record.value else None
        except codec.UndecodableError:
            self.set_aside(topic, record)
            return None

    def set_aside(self, topic: str, record: Record) -> None:
        kept = record.value[: topics.MAX_RECORD_BYTES - 4096]
        self._writes.append(Write(topics.UNREADABLE, self.shard, kept, f"{topic}@{record.offset}".encode()))
        self.events.append(SetAside(at=self.time.now(), shard=self.shard, topic=topic, offset=record.offset))

    def take(self) -> list[Write]:
        for record in codec.encode_events(self.events):
            self.write(topics.EVENTS, record)
        writes = self._writes
        self._writes, self.events, self.moved = [], [], False
        return writes
