"""The circuit breaker: turns what replies say about an account into the holds that all workers follow."""

from dataclasses import dataclass, field
from typing import NamedTuple

from msgspec.structs import replace

from waybill.consumers.announcer import Announcement
from waybill.consumers.live_config import LiveConfig
from waybill.consumers.sending.accounts import Accounts
from waybill.consumers.sending.poison_messages import PoisonMessages
from waybill.consumers.sending.rate_learning import RateLearner
from waybill.consumers.sending.unknown_refusals import Blame, Unexplained, is_unexplained
from waybill.consumers.shard.in_flight_request import InFlightRequest
from waybill.domain import holds
from waybill.domain.attempts import may_go_with_links
from waybill.domain.control import URGENT, Hold, Refusals, Setback
from waybill.domain.events import Held, HoldLifted, Reason
from waybill.domain.replies import Processed, Refusal, Reply
from waybill.ports import Clock

_BETWEEN_RECOVERIES_MS = 10_000
"""Or an emergency that the provider chokes on would be tried again after every email that it accepts."""

_Outcome = Processed | Refusal


class Observation(NamedTuple):
    reply: Reply  # as it is to be acted on: the fault may have been laid to the email, or to the account
    announcements: list[Announcement]


@dataclass
class _ReplyHistory:
    unexplained: Unexplained
    rate: RateLearner
    streak: holds.Streak = field(default_factory=holds.Streak)
    poison: PoisonMessages = field(default_factory=PoisonMessages)


class Breaker:
    def __init__(self, config: LiveConfig, accounts: Accounts, clock: Clock) -> None:
        self._config = config
        self._accounts = accounts
        self._clock = clock
        self._histories: dict[str, _ReplyHistory] = {}

    def observe(self, call: InFlightRequest, reply: Reply) -> Observation:
        provider, config, now = call.frozen.provider, self._config, self._clock.now()
        if provider not in config.setup.providers or _says_nothing_of_the_account(call, reply.outcome):
            return Observation(reply, [])
        if provider not in self._histories:
            self._histories[provider] = _ReplyHistory(
                Unexplained(config, provider), RateLearner(config, self._clock)
            )
        history = self._histories[provider]
        outcome, refusals = _blamed(history, call, reply.outcome, now)
        reply = replace(reply, outcome=outcome)
        found: list[Announcement] = [refusals] if refusals and refusals != history.unexplained.known else []
        pace = history.rate.next_pace(call, reply, now)
        if isinstance(outcome, Processed):
            outcome = outcome.account_fault or outcome
        if not outcome.replayed or isinstance(outcome, Processed):  # a replayed refusal is old news
            found += self._next_hold(call, outcome, now) + self._next_setback(call, outcome, now)
        if pace and any(isinstance(each, Hold) and not each.lifted_at for each in found):
            pace = replace(pace, max_batch=0)
        if pace and pace != config.control_state.paces.get(provider):
            found.append(pace)
        return Observation(reply, found)

    def probe_now(self) -> list[Hold]:
        """New settings may have mended what a hold is for."""
        held = map(self._config.control_state.hold, self._config.setup.providers)
        return [replace(hold, probe_at=self._clock.now(), probes=0) for hold in held if hold]

    def _next_hold(self, call: InFlightRequest, outcome: _Outcome, now: int) -> list[Announcement]:
        provider, control_state = call.frozen.provider, self._config.control_state
        history, held = self._histories[provider], control_state.hold(provider)
        last = control_state.holds.get(provider)
        if last and not call.left_after(last.lifted_at or last.since, now):
            return []
        if isinstance(outcome, Refusal) and holds.hints_at_outage(outcome):
            history.streak.add(outcome, call.members[0].pinned.delivery_id, now)
            if held or history.streak.is_outage or history.streak.has_lasted:
                return self._hold(call, outcome, now, tentative=not history.streak.is_outage)
            return []
        history.streak = holds.Streak()
        if _is_proof(call, outcome) and call.provider is self._config.setup.providers[provider]:
            self._accounts.prove(provider)
        if held and holds.is_lifted_by(held, outcome):
            return [replace(held, lifted_at=now), HoldLifted(at=now, provider=provider)]
        if isinstance(outcome, Refusal) and _is_account_wide(call, outcome):
            return self._hold(call, outcome, now, tentative=outcome.may_be_the_email)
        return []

    def _next_setback(self, call: InFlightRequest, outcome: _Outcome, now: int) -> list[Announcement]:
        """An outage may be too short or too quiet to start a hold, and still leave an emergency backing off."""
        provider = call.frozen.provider
        setback = self._config.control_state.setbacks.get(provider) or Setback(provider=provider)
        if isinstance(outcome, Processed):
            rested = abs(now - setback.recovered_at) >= _BETWEEN_RECOVERIES_MS
            if setback.since and rested and call.left_after(setback.since, now):
                return [Setback(provider=provider, recovered_at=now)]
        elif holds.hints_at_outage(outcome) and self._is_urgent(call) and not setback.since:
            return [replace(setback, since=now)]
        return []

    def _is_urgent(self, call: InFlightRequest) -> bool:
        return self._config.queue(call.members[0].pinned.queue).priority == URGENT

    def _hold(
        self, call: InFlightRequest, refusal: Refusal, now: int, *, tentative: bool
    ) -> list[Announcement]:
        provider = call.frozen.provider
        history, held = self._histories[provider], self._config.control_state.hold(provider)
        hold = holds.hold_after(refusal, provider, held, now)
        if held:  # it is sure once mail that had no part in starting it has failed too
            tentative = held.tentative and call.members[0].attempt > 1
        failed = history.unexplained.known.failed
        wronged = failed if refusal.reason in holds.ACCOUNT_REASONS and failed else hold.wronged
        hold = replace(hold, tentative=tentative, wronged=wronged)
        history.streak = holds.Streak()
        notice = Held(
            at=now,
            provider=provider,
            reason=hold.reason,
            status=refusal.status,
            error_name=refusal.error_name,
        )
        return [hold] if held and held.reason == hold.reason else [hold, notice]


def _blamed(
    history: _ReplyHistory, call: InFlightRequest, outcome: _Outcome, now: int
) -> tuple[_Outcome, Refusals | None]:
    """The outcome once its fault is laid to the email or the account, and any new evidence for that."""
    if isinstance(outcome, Processed):
        history.poison.accepted += 1
        if (since := history.unexplained.known.since) and call.left_after(since, now):
            return outcome, history.unexplained.after_acceptance()
    elif outcome.may_be_the_email and not outcome.replayed and history.poison.is_among(call.members):
        return replace(outcome, reason=Reason.REJECTED), None
    elif is_unexplained(outcome):
        blame, refusals = history.unexplained.blame(call.members[0], outcome, now)
        if blame is Blame.ACCOUNT:
            return replace(outcome, reason=Reason.ACCOUNT_FAULT, may_be_the_email=True), refusals
        return replace(outcome, may_be_the_account=blame is Blame.UNDECIDED), refusals
    return outcome, None


def _says_nothing_of_the_account(call: InFlightRequest, outcome: _Outcome) -> bool:
    return isinstance(outcome, Refusal) and (
        outcome.ours or may_go_with_links(call.members[0], call.frozen, outcome)
    )


def _is_proof(call: InFlightRequest, outcome: _Outcome) -> bool:
    return isinstance(outcome, Processed) and len(call.members) == 1 and not outcome.replayed


def _is_account_wide(call: InFlightRequest, refusal: Refusal) -> bool:
    return refusal.reason in holds.ACCOUNT_REASONS and not call.can_shrink(refusal)
