"""Applies every limit to a request that is about to be made: connections, the rate limit and the quotas."""

from typing import NamedTuple

from waybill.consumers.live_config import LiveConfig
from waybill.consumers.sending.accounts import Accounts
from waybill.consumers.sending.blocked import Blocks, blocking
from waybill.consumers.sending.in_flight import InFlight
from waybill.consumers.sending.quotas import Drains, Reserves
from waybill.consumers.sending.rate_limit import RateLimiter
from waybill.consumers.sending.ready_work import Source
from waybill.consumers.shard.clock import ShardTime
from waybill.domain.control import URGENT
from waybill.domain.events import Reason
from waybill.domain.work import MAX_MEMBERS

_DRAINING = "catching up at the rate that an operator set"


class Limits(NamedTuple):
    config: LiveConfig
    accounts: Accounts
    time: ShardTime
    in_flight: InFlight
    rate: RateLimiter
    drains: Drains
    reserves: Reserves

    def allowance(self, source: Source) -> tuple[int, Blocks]:
        """The most emails that its next request may carry, and if none, why."""
        drain = self.drains.allowance(source.queue.name)
        outside = source.goes_outside
        if outside and source.takes_forms and self.reserves.is_spent_for_outside(source.provider):
            outside = False  # it is taken and put off, since a form may be behind it
        counted = (outside or not source.urgent) and not source.in_doubt
        reserve = self.reserves.allowance(source.provider, outside=outside) if counted else MAX_MEMBERS
        if not reserve:
            kept_for = "staff mail" if outside else "emergencies"
            return 0, blocking(
                [source], Reason.DAILY_QUOTA, f"the rest of today's quota is kept for {kept_for}"
            )
        if not drain:
            return 0, blocking([source], Reason.DRAINING, _DRAINING)
        pace = self.config.control_state.paces.get(source.provider)
        batch = source.traits.max_batch if self.accounts.is_proven(source.provider) else 1
        return min(drain, reserve, batch, (pace and pace.max_batch) or MAX_MEMBERS), {}

    def has_room(self, source: Source) -> bool:
        room = self.in_flight.has_room(source.provider, source.traits, urgent=source.urgent)
        if not room and (notice := self.accounts[source.provider].connections.notice_left_ms):
            self.time.wake_in(notice)
        return room

    def claim(self, source: Source, waiting: list[Source]) -> int | Blocks:
        """When its request is to leave, or else why all that wait for its provider must go on waiting."""
        provider, first = source.provider, min(waiting, key=lambda each: each.queue.priority).queue
        urgent, max_batch = first.priority == URGENT, source.traits.max_batch
        if self.has_room(source):
            backlog = len(waiting) > 1 or any(partition.is_deep(max_batch) for partition in source.partitions)
            if (at := self.rate.claim(provider, urgent=urgent, backlog=backlog)) is not None:
                return at
            blocks = self._why_no_slot(source, waiting, urgent=urgent)
        else:
            blocks = blocking(waiting, Reason.QUEUED, f"waiting for earlier requests to {provider}")
        behind = [other for other in waiting if other.queue.priority > first.priority]
        return blocks | blocking(behind, Reason.QUEUED, f"behind higher-priority work in {first.name}")

    def spend(self, source: Source, emails: int, at: int) -> None:
        self.drains.spend(source.queue.name, emails)
        if not source.in_doubt:
            self.reserves.count(source.provider, emails, at)

    def _why_no_slot(self, source: Source, waiting: list[Source], *, urgent: bool) -> Blocks:
        if not urgent and self.rate.yields_to_emergency(source.provider):
            return blocking(waiting, Reason.QUEUED, "behind emergencies")
        blocks = blocking(waiting, Reason.RATE_LIMITED, f"keeping within the rate limit of {source.provider}")
        # But for its drain, one request would carry a whole batch of it.
        drained = [each for each in waiting if self.config.control_state.drain(each.queue.name)]
        return blocks | blocking(drained if source.traits.max_batch > 1 else (), Reason.DRAINING, _DRAINING)
