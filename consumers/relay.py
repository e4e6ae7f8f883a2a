"""Moves what has ripened in a delay tier to a shorter tier, or to its queue."""

from waybill.consumers.lanes import Lanes
from waybill.consumers.timekeeping import ShardTime
from waybill.schemas import topics

_BYTES_PER_TIER = 1024 * 1024


async def relay(lanes: Lanes, time: ShardTime) -> None:
    for topic in reversed(topics.TIERS_MS):
        lane, moved = lanes.by_topic[topic], 0
        while head := await lane.head():
            wait = head.ripe_at - time.steady()
            if wait > 0 or moved > _BYTES_PER_TIER:
                time.wake_in(wait)
                break
            moved += head.size
            lanes.place(lanes.take(lane))
