"""Moves what has ripened in a delay tier to a shorter tier, or to its queue."""

from waybill.consumers.shard.clock import ShardTime
from waybill.consumers.shard.queues import Filter, PartitionQueues
from waybill.schemas import topics

_BYTES_PER_TIER = 1024 * 1024


async def relay(partitions: PartitionQueues, time: ShardTime, run_timers: Filter) -> None:
    for topic in reversed(topics.TIERS_MS):
        partition, moved = partitions.by_topic[topic], 0
        while head := await partition.head():
            wait = head.ripe_at - time.steady()
            if wait > 0 or moved > _BYTES_PER_TIER:
                time.wake_in(wait)
                break
            moved += head.size
            partitions.place(run_timers(partitions.take(partition)))
