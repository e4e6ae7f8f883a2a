"""What upkeep needs from Kafka, beyond the log."""

from collections.abc import Collection
from typing import NamedTuple, Protocol

from waybill.ports import Log, Transactor
from waybill.schemas import topics


def topics_of(stored_format: int, queues: Collection[str]) -> list[str]:
    """Those that a log of this format must have. The first role to open an older one makes the rest."""
    later = {topics.URGENT, *map(topics.suspect, queues)} if stored_format < 2 else set()
    return [topic for topic in topics.everything(queues) if topic not in later]


class Replication(NamedTuple):
    """Of a topic's weakest partition."""

    replicas: int
    in_sync: int


class Cluster(Log, Protocol):
    doubts: set[str]
    """What `prepare` could not verify, or found that would delay a deletion."""

    async def existing(self) -> dict[str, Replication]:
        """The topics under the prefix, named without it. It makes none."""

    async def delete(self, topics: Collection[str], groups: Collection[str]) -> None:
        """Consumer groups too are named without the prefix."""

    async def fence(self, shard: int) -> Transactor:
        """Shuts out every earlier writer without asking the group, and aborts what they left open."""
