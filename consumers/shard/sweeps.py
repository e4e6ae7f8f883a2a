"""Passes a shard's waiting deliveries through its filters, a little in each step.

A log cannot be edited in the middle, so a partition that holds a target is rewritten: read from its head, and
written again at its tail. The old records are then behind the checkpoint, and the trimmer deletes them.
"""

from collections import deque
from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass

from waybill.consumers.shard.queues import PartitionQueue, PartitionQueues
from waybill.journal import read_next
from waybill.ports import Place, Reader
from waybill.schemas import topics

_WORTH_A_SEARCH = 64
_BYTES_PER_STEP = 1024 * 1024


@dataclass
class _Pass:
    partition: PartitionQueue
    end: int
    searched_to: int = 0
    rewrite_to: int = 0


class Sweep:
    def __init__(self, partitions: PartitionQueues, reader: Reader, shard: int) -> None:
        self.rewritten: set[str] = set()
        """The topics in which it has found something."""
        self._partitions = partitions
        self._reader = reader
        self._shard = shard
        self._passes: deque[_Pass] = deque()

    @property
    def is_done(self) -> bool:
        return not self._passes

    def begin(self, names: Iterable[str], *, whole: bool = False) -> None:
        """Up to their present ends. Unless `whole`, it rewrites only what holds a target."""
        partitions = [self._partitions.by_topic[topic] for topic in names]
        self._passes = deque(_Pass(each, each.end, each.end * whole, each.end * whole) for each in partitions)

    async def run(self, wanted: Callable[[], Collection[str]]) -> None:
        """`wanted` gives the ids that are still to be found."""
        moved = 0
        while self._passes and moved < _BYTES_PER_STEP:
            current = self._passes[0]
            partition, start = current.partition, max(current.searched_to, current.partition.position.offset)
            head = await partition.head() if partition.position.offset < current.rewrite_to else None
            if head and partition.position.offset < current.rewrite_to:
                moved += sum(member.size for member in head.members)
                self._partitions.place(self._partitions.take(partition))
            elif start < current.end and (targets := wanted()):
                moved += await self._search(current, start, targets)
            elif self._passes.popleft().rewrite_to:
                self.rewritten.add(partition.topic)

    async def _search(self, current: _Pass, start: int, targets: Collection[str]) -> int:
        """Looking for a few ids in the raw records costs far less than rewriting a partition that has none."""
        if len(targets) > _WORTH_A_SEARCH:
            current.searched_to = current.rewrite_to = current.end
            return 0
        ids, topic = [target.encode() for target in targets], current.partition.topic
        batch = await read_next(self._reader, Place(topic, self._shard), start)
        if any(target in record.value for record in batch.records for target in ids):
            keeps_order = topic != topics.PARKED and topic not in topics.TIERS_MS
            current.rewrite_to = current.end if keeps_order else min(batch.next_offset, current.end)
        current.searched_to = batch.next_offset
        return sum(len(record.value) for record in batch.records) // 8
