"""What a shard tells the other shards, and a waiting `pause`, at the end of a step."""

from collections.abc import Iterable

from waybill.consumers.sending.dispatch import Dispatched
from waybill.consumers.sending.limits import Limits
from waybill.domain.control import ShardStatus
from waybill.schemas import topics


def shard_status(
    shard: int, worker: str, limits: Limits, step: Dispatched, queues: Iterable[str]
) -> ShardStatus:
    """`queues` are those whose whole backlog it has seen."""
    control_state, now, calls = limits.config.control_state, limits.time.now(), limits.in_flight.open
    sending = {call.members[0].pinned.queue for call in calls}
    probed = {call.frozen.provider: False for call in calls if control_state.hold(call.frozen.provider)}
    idle = [q for q in queues if step.blocks.keys().isdisjoint((q, topics.suspect(q)))]
    return ShardStatus(
        shard=shard,
        worker=worker,
        demand=limits.rate.demands(),
        stopped={
            q: pause.since
            for q, pause in control_state.pauses.items()
            if pause.active(now) and q not in sending
        },
        drained=limits.drains.drained(idle),
        usage=limits.reserves.shared_usage,
        redirect_to=limits.config.setup.settings.redirect_all_to,
        claims=limits.accounts.share_connections(),
        waiting_for=probed | step.waiting_for,
    )
