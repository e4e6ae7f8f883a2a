"""The transaction that a shard is putting together."""

from typing import TypeVar

from waybill.consumers.timekeeping import ShardTime
from waybill.domain.events import Event, SetAside
from waybill.journal import event_writes
from waybill.ports import Record, Write
from waybill.schemas import codec, topics

T = TypeVar("T")


class Draft:
    def __init__(self, shard: int, time: ShardTime) -> None:
        self.shard = shard
        self.time = time
        self.events: list[Event] = []
        self.moved = False  # the checkpoint has changed, even if nothing else has
        self._writes: list[Write] = []

    def write(self, topic: str, value: bytes, key: bytes | None = None) -> None:
        self._writes.append(Write(topic, self.shard, value, key))

    def decode(self, topic: str, record: Record, cls: type[T]) -> T | None:
        """Gives nothing for a filler, or for a record that it has had to set aside."""
        try:
            return codec.decode(record.value, cls) if record.value else None
        except codec.UndecodableError:
            self.set_aside(topic, record)
            return None

    def set_aside(self, topic: str, record: Record) -> None:
        kept = record.value[: topics.MAX_RECORD_BYTES - 4096]
        self.write(topics.UNREADABLE, kept, f"{topic}@{record.offset}".encode())
        self.events.append(SetAside(at=self.time.now(), shard=self.shard, topic=topic, offset=record.offset))

    def take(self) -> list[Write]:
        writes = self._writes + event_writes(self.events, self.shard)
        self._writes, self.events, self.moved = [], [], False
        return writes
