"""Learns from a provider's replies how fast all workers together may call it."""

from msgspec.structs import replace

from waybill.consumers.live_config import LiveConfig
from waybill.consumers.shard.in_flight_request import InFlightRequest
from waybill.domain import pacing
from waybill.domain.control import Pace
from waybill.domain.events import Reason
from waybill.domain.replies import Processed, Reply
from waybill.ports import Clock

_QUIET_MS = 5_000


class RateLearner:
    """For one provider. A 429 lowers the rate, and a quiet spell raises it by what was spare."""

    def __init__(self, config: LiveConfig, clock: Clock) -> None:
        self._config = config
        self._clock = clock
        self._quiet_at: Pace | None = None
        self._quiet_since = 0  # elapsed time
        self._least_remaining: int | None = None

    def next_pace(self, call: InFlightRequest, reply: Reply, now: int) -> Pace | None:
        provider, outcome, setup = call.frozen.provider, reply.outcome, self._config.setup
        known = self._config.control_state.paces.get(provider)
        share = 1 - setup.settings.providers[provider].leave_to_others
        # One reply without the header does not end a limit, but another provider under the same name does.
        limit = reply.limit or (known.limit if known and known.endpoint in ("", call.frozen.endpoint) else 0)
        pace = replace(pacing.with_limit(known, provider, limit, share, now), endpoint=call.frozen.endpoint)
        if isinstance(outcome, Processed):
            return self._recover(pace, reply.remaining, share, now)
        if not reply.limit and outcome.status != 429 and outcome.reason is not Reason.RATE_LIMITED:
            return known
        if call.can_shrink(outcome):
            return pacing.shrunk(pace, len(call.members), now)
        if outcome.reason is Reason.RATE_LIMITED and (known is None or call.left_after(known.at, now)):
            pace = replace(pace, rate=pacing.lower(pace.rate, setup.set_rate(provider)))
            return pacing.slowed(pace, outcome, now, setup.policy.max_delay_ms)
        return pace

    def _recover(self, pace: Pace, remaining: int | None, share: float, now: int) -> Pace:
        elapsed = self._clock.elapsed()
        if self._quiet_at != pace:
            self._quiet_at, self._quiet_since, self._least_remaining = pace, elapsed, None
        if remaining is not None:
            least = self._least_remaining
            self._least_remaining = remaining if least is None else min(least, remaining)
        quiet_ms = elapsed - self._quiet_since
        if remaining == 0 and quiet_ms >= _QUIET_MS / 2 and pacing.is_slowed(pace, share):
            # A worker whose requests come early in each window sees room that is not there. This one has
            # seen a full window, so it rules first, and that starts every worker's quiet spell again.
            return replace(pacing.recovered(pace, 0, share, now), at=now)
        if quiet_ms < _QUIET_MS:
            return pace
        self._quiet_at = None
        return pacing.recovered(pace, self._least_remaining, share, now)
