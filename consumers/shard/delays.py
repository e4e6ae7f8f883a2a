"""Moves what has ripened in a delay tier to a shorter tier, or to its queue."""

from collections.abc import Awaitable, Callable

from waybill.consumers.shard.clock import ShardTime
from waybill.consumers.shard.queues import PartitionQueues
from waybill.domain.work import DeliveryBatch
from waybill.schemas import topics

_BYTES_PER_TIER = 1024 * 1024


async def relay(
    partitions: PartitionQueues,
    time: ShardTime,
    run_timers: Callable[[list[DeliveryBatch]], Awaitable[list[DeliveryBatch]]],
) -> None:
    ripe = []
    for topic in topics.TIERS_MS:
        partition, moved = partitions.by_topic[topic], 0
        while head := await partition.head():
            wait = head.ripe_at - time.steady()
            if wait > 0 or moved > _BYTES_PER_TIER:
                time.wake_in(wait)
                break
            moved += head.size
            ripe.append(partitions.take(partition))
    if ripe:
        for batch in await run_timers(ripe):
            partitions.place(batch)
        time.wake_in(-1)  # to find when those that wait again will be ripe
