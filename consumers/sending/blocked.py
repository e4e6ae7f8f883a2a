"""Why each queue's ready work is not going, and the `Blocked` events that record a change in that."""

from collections.abc import Iterable, Mapping
from typing import NamedTuple

from waybill.consumers.sending.ready_work import Source
from waybill.domain.events import Blocked, Reason


class Block(NamedTuple):
    cause: str
    detail: str


FREE = Block("", "")
Blocks = dict[str, Block]
"""By the name of the source."""


def blocking(sources: Iterable[Source], cause: Reason, detail: str) -> Blocks:
    return {source.name: Block(cause.value, detail) for source in sources}


def changes(before: Mapping[str, Block], after: Mapping[str, Block], shard: int, now: int) -> list[Blocked]:
    return [
        Blocked(at=now, shard=shard, queue=name, cause=block.cause, detail=block.detail)
        for name in sorted({*before, *after})
        if (block := after.get(name, FREE)) != before.get(name, FREE)
    ]
