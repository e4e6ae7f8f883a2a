"""Turns what replies say about an account into the pace and the holds that all workers follow."""

from dataclasses import dataclass, field

from msgspec.structs import replace

from waybill.consumers.sending.in_flight import InFlightRequest
from waybill.consumers.sending.poison_messages import PoisonMessages
from waybill.consumers.sending.unknown_refusals import Blame, Unexplained, is_unexplained
from waybill.consumers.station import Station
from waybill.domain import holds, pacing
from waybill.domain.control import URGENT, Pace, Setback
from waybill.domain.envelopes import may_go_with_links
from waybill.domain.events import Held, HoldLifted, Reason
from waybill.domain.replies import Processed, Refusal, Reply

_QUIET_MS = 5_000
_BETWEEN_RECOVERIES_MS = 10_000
"""Or an emergency that the provider chokes on would be tried again after every email that it accepts."""


@dataclass
class _Watch:
    unexplained: Unexplained
    streak: holds.Streak = field(default_factory=holds.Streak)
    poison: PoisonMessages = field(default_factory=PoisonMessages)
    pace: Pace | None = None
    since: int = 0  # elapsed time
    least_remaining: int | None = None


class Breaker:
    def __init__(self, station: Station) -> None:
        self._station = station
        self._watches: dict[str, _Watch] = {}

    def observe(self, call: InFlightRequest, reply: Reply) -> Reply:
        """Gives the reply as it is to be acted on."""
        provider, outcome = call.frozen.provider, reply.outcome
        if provider not in self._station.setup.providers or _says_nothing_of_the_account(call, outcome):
            return reply
        if provider not in self._watches:
            self._watches[provider] = _Watch(Unexplained(self._station, provider))
        now = self._station.clock.now()
        outcome = self._blamed(call, outcome, now)
        reply = replace(reply, outcome=outcome)
        pace = self._next_pace(call, reply, now)
        if pace and pace != self._station.control_state.paces.get(provider):
            self._station.announce(pace)
        if not outcome.replayed or isinstance(outcome, Processed):  # a replayed refusal is old news
            self._update_hold(call, outcome, now)
            self._update_setback(call, outcome, now)
        return reply

    def probe_now(self) -> None:
        """New settings may have mended what a hold is for."""
        for provider in self._station.setup.providers:
            if hold := self._station.control_state.hold(provider):
                self._station.announce(replace(hold, probe_at=self._station.clock.now(), probes=0))

    def _blamed(self, call: InFlightRequest, outcome: Processed | Refusal, now: int) -> Processed | Refusal:
        watch = self._watches[call.frozen.provider]
        if isinstance(outcome, Processed):
            watch.poison.accepted += 1
            if (since := watch.unexplained.known.since) and _after(call, since, now):
                watch.unexplained.accepted()
        elif outcome.may_be_the_email and not outcome.replayed and watch.poison.is_among(call.members):
            return replace(outcome, reason=Reason.REJECTED)
        elif is_unexplained(outcome):
            blame = watch.unexplained.blame(call.members[0], outcome, now)
            if blame is Blame.ACCOUNT:
                return replace(outcome, reason=Reason.ACCOUNT_FAULT, may_be_the_email=True)
            return replace(outcome, may_be_the_account=blame is Blame.UNDECIDED)
        return outcome

    def _next_pace(self, call: InFlightRequest, reply: Reply, now: int) -> Pace | None:
        provider, outcome, setup = call.frozen.provider, reply.outcome, self._station.setup
        known, share = (
            self._station.control_state.paces.get(provider),
            1 - setup.settings.providers[provider].leave_to_others,
        )
        # One reply without the header does not end a limit, but another provider under the same name does.
        limit = reply.limit or (known.limit if known and known.endpoint in ("", call.frozen.endpoint) else 0)
        pace = replace(pacing.with_limit(known, provider, limit, share, now), endpoint=call.frozen.endpoint)
        if isinstance(outcome, Processed):
            return self._recover(pace, reply.remaining, share, now)
        if not reply.limit and outcome.status != 429 and outcome.reason is not Reason.RATE_LIMITED:
            return None
        if _can_shrink(call, outcome):
            return pacing.shrunk(pace, len(call.members), now)
        if outcome.reason is Reason.RATE_LIMITED and (known is None or _after(call, known.at, now)):
            pace = replace(pace, rate=pacing.lower(pace.rate, setup.set_rate(provider)))
            return pacing.slowed(pace, outcome, now, setup.policy.max_delay_ms)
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

    def _update_hold(self, call: InFlightRequest, outcome: Processed | Refusal, now: int) -> None:
        provider, control_state = call.frozen.provider, self._station.control_state
        watch, held, last = (
            self._watches[provider],
            control_state.hold(provider),
            control_state.holds.get(provider),
        )
        if last and not _after(call, last.lifted_at or last.since, now):
            return
        if isinstance(outcome, Refusal) and holds.hints_at_outage(outcome):
            watch.streak.add(outcome, call.members[0].pinned.delivery_id, now)
            if held or watch.streak.is_outage or watch.streak.has_lasted:
                self._hold(call, outcome, now, tentative=not watch.streak.is_outage)
            return
        watch.streak = holds.Streak()
        if _is_proof(call, outcome) and call.provider is self._station.setup.providers[provider]:
            self._station.prove(provider)
        if held and holds.is_lifted_by(held, outcome):
            self._station.announce(replace(held, lifted_at=now), HoldLifted(at=now, provider=provider))
        elif isinstance(outcome, Refusal) and _is_account_wide(call, outcome):
            self._hold(call, outcome, now, tentative=outcome.may_be_the_email)

    def _update_setback(self, call: InFlightRequest, outcome: Processed | Refusal, now: int) -> None:
        """An outage may be too short or too quiet to start a hold, and still leave an emergency backing off."""
        provider, control_state = call.frozen.provider, self._station.control_state
        setback = control_state.setbacks.get(provider) or Setback(provider=provider)
        if isinstance(outcome, Processed):
            rested = abs(now - setback.recovered_at) >= _BETWEEN_RECOVERIES_MS
            if setback.since and rested and _after(call, setback.since, now):
                self._station.announce(Setback(provider=provider, recovered_at=now))
        elif holds.hints_at_outage(outcome) and self._is_urgent(call) and not setback.since:
            self._station.announce(replace(setback, since=now))

    def _is_urgent(self, call: InFlightRequest) -> bool:
        return self._station.queue(call.members[0].pinned.queue).priority == URGENT

    def _hold(self, call: InFlightRequest, refusal: Refusal, now: int, *, tentative: bool) -> None:
        provider = call.frozen.provider
        held = self._station.control_state.hold(provider)
        hold = holds.hold_after(refusal, provider, held, now)
        if held:  # it is sure once mail that had no part in starting it has failed too
            tentative = held.tentative and call.members[0].attempt > 1
        failed = self._watches[provider].unexplained.known.failed
        wronged = failed if refusal.reason in holds.ACCOUNT_REASONS and failed else hold.wronged
        hold = replace(hold, tentative=tentative, wronged=wronged)
        notice = Held(
            at=now,
            provider=provider,
            reason=hold.reason,
            status=refusal.status,
            error_name=refusal.error_name,
        )
        self._station.announce(hold, *([] if held and held.reason == hold.reason else [notice]))
        self._watches[provider].streak = holds.Streak()
        if (pace := self._station.control_state.paces.get(provider)) and pace.max_batch:
            self._station.announce(replace(pace, max_batch=0))


def _after(call: InFlightRequest, at: int, now: int) -> bool:
    """A request that left before a change says nothing about it. One in the future is a clock step."""
    return call.frozen.attempted_at >= at or at > now + 1_000


def _says_nothing_of_the_account(call: InFlightRequest, outcome: Processed | Refusal) -> bool:
    return isinstance(outcome, Refusal) and (
        outcome.ours or may_go_with_links(call.members[0], call.frozen, outcome)
    )


def _is_proof(call: InFlightRequest, outcome: Processed | Refusal) -> bool:
    return isinstance(outcome, Processed) and len(call.members) == 1 and not outcome.replayed


def _is_account_wide(call: InFlightRequest, refusal: Refusal) -> bool:
    return refusal.reason in holds.ACCOUNT_REASONS and not _can_shrink(call, refusal)


def _can_shrink(call: InFlightRequest, refusal: Refusal) -> bool:
    return refusal.reason in holds.QUOTA_REASONS and len(call.members) > 1 and not call.frozen.doubt_since
