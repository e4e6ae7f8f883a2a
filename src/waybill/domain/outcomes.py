"""What a reply means for the members of an envelope."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from waybill.domain.control import QueueDefinition
from waybill.domain.envelopes import may_resend
from waybill.domain.events import Deferred, Event, Failed, Reason, Sent
from waybill.domain.holds import ACCOUNT_REASONS
from waybill.domain.replies import Processed, Refusal, Traits
from waybill.domain.retry import Delay, DelaySource, RetryPolicy, next_delay
from waybill.domain.work import Delivery, Parcel, Seal

INTERRUPTED = Refusal(reason=Reason.NO_REPLY, error_name="interrupted", in_doubt=True, ours=True)
"""The outcome of an attempt whose worker did not live to record one."""

_HOLD_DELAY_MS = 1_000
"""After this it waits its turn like the rest of the backlog, for as long as the hold lasts."""


class Situation(NamedTuple):
    now: int
    rewound_ms: int  # what to add to a wall time to put it on the shard's steady clock
    queue: QueueDefinition
    policy: RetryPolicy
    traits: Traits | None
    last_stoppage: int
    jitter: float


class Decision(NamedTuple):
    """What happened, and the deliveries that are still to be kept."""

    events: Sequence[Event]
    kept: Parcel

    @property
    def may_have_gone(self) -> bool:
        """Whether the provider may have taken those that are kept."""
        return bool(self.kept.seal) or any(m.parked == Reason.OUTCOME_UNKNOWN for m in self.kept.members)


def decide(
    members: Sequence[Delivery], seal: Seal, outcome: Processed | Refusal, given: Situation
) -> Decision:
    if isinstance(outcome, Processed):
        return _processed(members, seal, outcome, given.now)
    if outcome.in_doubt and not seal.doubt_since:
        seal = replace(seal, doubt_since=seal.sealed_at)
    if seal.doubt_since or outcome.reason is Reason.OUTCOME_UNKNOWN:
        return _in_doubt(members, seal, outcome, given)
    return _refused(members, seal, outcome, given)


def park(members: Iterable[Delivery], reason: Reason, now: int, error_name: str = "") -> Decision:
    """A failure that no reply caused."""
    cause = Refusal(reason=reason, error_name=error_name)
    return together([_fail(member, reason, "", cause, now) for member in members])


def together(changes: Sequence[tuple[Delivery, Event]], seal: Seal | None = None) -> Decision:
    return Decision([event for _, event in changes], Parcel(tuple(member for member, _ in changes), seal))


def _processed(members: Sequence[Delivery], seal: Seal, outcome: Processed, now: int) -> Decision:
    events: list[Event] = []
    rejected = []
    for member, verdict in zip(members, outcome.verdicts, strict=True):
        if verdict.accepted:
            sent = Sent(
                delivery_id=member.pinned.delivery_id,
                seq=member.seq + 1,
                at=now,
                queue=member.pinned.queue,
                attempt=member.attempt,
                provider=seal.provider,
                provider_message_id=verdict.message_id,
                replayed=outcome.replayed,
                refused_recipients=verdict.refused_recipients,
            )
            events.append(sent)
        else:
            cause = Refusal(reason=Reason.REJECTED, status=outcome.status, error_name=verdict.error_name)
            rejected.append(_fail(_next_generation(member), Reason.REJECTED, seal.provider, cause, now))
    failures = together(rejected)
    return Decision([*events, *failures.events], failures.kept)


def _in_doubt(members: Sequence[Delivery], seal: Seal, refusal: Refusal, given: Situation) -> Decision:
    """Doubt is sticky: no later refusal shows that an earlier try sent nothing. The members stay
    together, so they go on until the last of them is at its limit."""
    members = [_charge(member, refusal) for member in members]
    delay = _delay(members, refusal, given)
    if (
        refusal.replayed
        or refusal.reason in (Reason.REJECTED, Reason.OUTCOME_UNKNOWN)
        or not may_resend(seal, given.traits, given.queue, given.now + given.rewound_ms)
        or all(_limit_reached(member, refusal, delay, given) for member in members)
    ):
        return together(
            [_fail(m, Reason.OUTCOME_UNKNOWN, seal.provider, refusal, given.now) for m in members]
        )
    return together([_defer(member, seal, refusal, delay, given.now) for member in members], seal)


def _refused(members: Sequence[Delivery], seal: Seal, refusal: Refusal, given: Situation) -> Decision:
    """Nothing was sent, so the envelope dissolves."""
    if refusal.remembered:
        members = [_next_generation(member) for member in members]
    if refusal.reason is Reason.REJECTED:
        return _rejected(members, seal, refusal, given.now)
    members = [_charge(member, refusal) for member in members]
    delay = _delay(members, refusal, given)
    return together(
        [
            _fail(member, limit, seal.provider, refusal, given.now)
            if (limit := _limit_reached(member, refusal, delay, given))
            else _defer(member, seal, refusal, delay, given.now)
            for member in members
        ]
    )


def _rejected(members: Sequence[Delivery], seal: Seal, refusal: Refusal, now: int) -> Decision:
    """A batch is halved until the email at fault stands alone."""
    if len(members) == 1:
        return together([_fail(members[0], Reason.REJECTED, seal.provider, refusal, now)])
    delay = Delay(0, DelaySource.SPLIT)
    return together([_defer(member, seal, refusal, delay, now) for member in halved(members)])


def halved(members: Sequence[Delivery]) -> list[Delivery]:
    return [replace(member, max_batch=(len(members) + 1) // 2) for member in members]


def _blameless(refusal: Refusal) -> bool:
    return refusal.ours or refusal.reason in ACCOUNT_REASONS


def _charge(member: Delivery, refusal: Refusal) -> Delivery:
    return member if _blameless(refusal) else replace(member, charged=member.charged + 1)


def _next_generation(member: Delivery) -> Delivery:
    return replace(member, generation=member.generation + 1)


def _delay(members: Sequence[Delivery], refusal: Refusal, given: Situation) -> Delay:
    """One delay for all, so that they come due together and share a request again."""
    if refusal == INTERRUPTED:
        return Delay(0, DelaySource.INTERRUPTED)
    if refusal.reason in ACCOUNT_REASONS:
        return Delay(_HOLD_DELAY_MS, DelaySource.HOLD)
    tries = min(member.attempt if refusal.ours else member.charged for member in members)
    return next_delay(refusal, tries, given.policy, given.now, given.jitter)


def _limit_reached(member: Delivery, refusal: Refusal, delay: Delay, given: Situation) -> Reason | None:
    if _blameless(refusal):
        return None
    if member.charged >= given.queue.max_attempts:
        return Reason.ATTEMPTS_EXHAUSTED
    if given.now + delay.ms - max(member.first_attempt_at, given.last_stoppage) > given.queue.max_age_ms:
        return Reason.TOO_OLD
    return None


def _defer(member: Delivery, seal: Seal, refusal: Refusal, delay: Delay, now: int) -> tuple[Delivery, Event]:
    deferred = replace(member, seq=member.seq + 1, next_attempt_at=now + delay.ms)
    return deferred, Deferred(
        **deferred.step(now),
        attempt=member.attempt,
        reason=refusal.reason.value,
        delay_ms=delay.ms,
        delay_source=delay.source.value,
        next_attempt_at=deferred.next_attempt_at,
        provider=seal.provider,
        status=refusal.status,
        status_class=refusal.status_class,
        error_name=refusal.error_name,
        request_id=refusal.request_id,
        retry_after=refusal.retry_after,
        in_doubt=bool(seal.doubt_since),
    )


def _fail(
    member: Delivery, reason: Reason, provider: str, cause: Refusal, now: int
) -> tuple[Delivery, Event]:
    failed = replace(member, seq=member.seq + 1, next_attempt_at=0, parked=reason.value)
    return failed, Failed(
        **failed.step(now),
        attempt=member.attempt,
        reason=reason.value,
        provider=provider,
        status=cause.status,
        status_class=cause.status_class if provider else "",
        error_name=cause.error_name,
    )
