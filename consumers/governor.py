"""Turns what replies say about an account into the pace and the holds that all workers follow."""

from collections import defaultdict
from dataclasses import dataclass, field

from msgspec.structs import replace

from waybill.consumers.culprits import Culprits
from waybill.consumers.flights import Flight
from waybill.consumers.station import Station
from waybill.domain import holds, pacing
from waybill.domain.control import Pace
from waybill.domain.events import Held, HoldLifted, Reason
from waybill.domain.replies import Processed, Refusal, Reply

_QUIET_MS = 5_000


@dataclass
class _Watch:
    streak: holds.Streak = field(default_factory=holds.Streak)
    culprits: Culprits = field(default_factory=Culprits)
    pace: Pace | None = None
    since: int = 0  # elapsed time
    least_remaining: int | None = None


class Governor:
    def __init__(self, station: Station) -> None:
        self._station = station
        self._watches: dict[str, _Watch] = defaultdict(_Watch)

    def observe(self, flight: Flight, reply: Reply) -> Reply:
        """Gives the reply as it is to be acted on."""
        provider, outcome = flight.seal.provider, reply.outcome
        if provider not in self._station.setup.providers:
            return reply
        if isinstance(outcome, Refusal) and outcome.ours:
            return reply
        outcome = self._blamed(flight, outcome)
        reply = replace(reply, outcome=outcome)
        now = self._station.clock.now()
        pace = self._next_pace(flight, reply, now)
        if pace and pace != self._station.board.paces.get(provider):
            self._station.announce(pace)
        if not outcome.replayed or isinstance(outcome, Processed):  # a replayed refusal is old news
            self._update_hold(flight, outcome, now)
        return reply

    def probe_now(self) -> None:
        """New settings may have mended what a hold is for."""
        for provider in self._station.setup.providers:
            if hold := self._station.board.hold(provider):
                self._station.announce(replace(hold, probe_at=self._station.clock.now(), probes=0))

    def _blamed(self, flight: Flight, outcome: Processed | Refusal) -> Processed | Refusal:
        culprits = self._watches[flight.seal.provider].culprits
        if isinstance(outcome, Processed):
            culprits.accepted += 1
        elif outcome.may_be_the_email and not outcome.replayed and culprits.is_among(flight.members):
            return replace(outcome, reason=Reason.REJECTED)
        return outcome

    def _next_pace(self, flight: Flight, reply: Reply, now: int) -> Pace | None:
        provider, outcome = flight.seal.provider, reply.outcome
        known = self._station.board.paces.get(provider)
        share = 1 - self._station.setup.settings.providers[provider].leave_to_others
        if isinstance(outcome, Processed):
            pace = pacing.with_limit(known, provider, reply.limit or 0, share, now)
            return self._recover(pace, reply.remaining, share, now)
        if not reply.limit and outcome.status != 429 and outcome.reason is not Reason.RATE_LIMITED:
            return None
        pace = pacing.with_limit(known, provider, reply.limit or (known.limit if known else 0), share, now)
        if _can_shrink(flight, outcome):
            return pacing.shrunk(pace, len(flight.members), now)
        if outcome.reason is Reason.RATE_LIMITED and (known is None or _after(flight, known.at, now)):
            return pacing.slowed(pace, outcome, now, self._station.setup.policy.max_delay_ms)
        return pace

    def _recover(self, pace: Pace, remaining: int | None, share: float, now: int) -> Pace:
        watch, elapsed = self._watches[pace.provider], self._station.clock.elapsed()
        if watch.pace != pace:
            watch.pace, watch.since, watch.least_remaining = pace, elapsed, None
        if remaining is not None:
            least = watch.least_remaining
            watch.least_remaining = remaining if least is None else min(least, remaining)
        if remaining == 0 and elapsed - watch.since >= _QUIET_MS / 2 and pacing.is_slowed(pace, share):
            # A worker whose requests come early in each window sees room that is not there. This one has
            # seen a full window, so it rules first, and that starts every worker's quiet spell again.
            return replace(pacing.recovered(pace, 0, share, now), at=now)
        if elapsed - watch.since < _QUIET_MS:
            return pace
        watch.pace = None
        return pacing.recovered(pace, watch.least_remaining, share, now)

    def _update_hold(self, flight: Flight, outcome: Processed | Refusal, now: int) -> None:
        provider, board = flight.seal.provider, self._station.board
        watch, held, last = self._watches[provider], board.hold(provider), board.holds.get(provider)
        if last and not _after(flight, last.lifted_at or last.since, now):
            return
        if isinstance(outcome, Refusal) and holds.hints_at_outage(outcome):
            watch.streak.add(outcome, flight.members[0].pinned.delivery_id)
            if held or watch.streak.is_outage:
                self._hold(provider, outcome, now)
            return
        watch.streak = holds.Streak()
        if held and holds.is_lifted_by(held, outcome):
            self._station.announce(replace(held, lifted_at=now), HoldLifted(at=now, provider=provider))
        elif isinstance(outcome, Refusal) and _is_account_wide(flight, outcome):
            self._hold(provider, outcome, now)

    def _hold(self, provider: str, refusal: Refusal, now: int) -> None:
        held = self._station.board.hold(provider)
        hold = holds.hold_after(refusal, provider, held, now)
        notice = Held(
            at=now,
            provider=provider,
            reason=hold.reason,
            status=refusal.status,
            error_name=refusal.error_name,
        )
        self._station.announce(hold, *([] if held and held.reason == hold.reason else [notice]))
        self._watches[provider].streak = holds.Streak()
        if (pace := self._station.board.paces.get(provider)) and pace.max_batch:
            self._station.announce(replace(pace, max_batch=0))


def _after(flight: Flight, at: int, now: int) -> bool:
    """A request that left before a change says nothing about it. One in the future is a clock step."""
    return flight.seal.attempted_at >= at or at > now + 1_000


def _is_account_wide(flight: Flight, refusal: Refusal) -> bool:
    return refusal.reason in holds.ACCOUNT_REASONS and not _can_shrink(flight, refusal)


def _can_shrink(flight: Flight, refusal: Refusal) -> bool:
    return refusal.reason in holds.QUOTA_REASONS and len(flight.members) > 1 and not flight.seal.doubt_since
