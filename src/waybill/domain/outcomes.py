"""Decides what a provider's reply means for each delivery in the request, as the step that it takes next."""

from collections.abc import Sequence
from typing import NamedTuple

from msgspec.structs import replace

from waybill.domain.attempts import may_go_with_links, may_reissue, may_resend
from waybill.domain.control import URGENT, QueueDefinition
from waybill.domain.events import Deferred, Failed, Reason, Reissued, Sent, Step
from waybill.domain.holds import ACCOUNT_REASONS, DAY_MS
from waybill.domain.lifecycle import apply_steps
from waybill.domain.replies import Processed, Refusal, Traits
from waybill.domain.retry import BACKOFFS, Delay, DelaySource, RetryPolicy, next_delay
from waybill.domain.suppression import OUTSIDE_ADDRESS
from waybill.domain.work import Decision, Delivery, FrozenRequest

INTERRUPTED = Refusal(reason=Reason.NO_REPLY, error_name="interrupted", in_doubt=True, ours=True)
"""The outcome of an attempt whose worker did not live to record one."""
_HOLD_DELAY_MS = 1_000
"""After this it waits its turn like the rest of the backlog, for as long as the hold lasts."""
_RECHECK_MS = 2_000


class Situation(NamedTuple):
    now: int
    rewound_ms: int  # what to add to a wall time to put it on the shard's steady clock
    queue: QueueDefinition
    policy: RetryPolicy
    traits: Traits | None
    last_stoppage: int
    jitter: float
    held: bool = False  # the provider is

    def age(self, member: Delivery) -> int:
        return self.now - max(member.first_attempt_at, self.last_stoppage)


def decide(
    members: Sequence[Delivery], frozen: FrozenRequest, outcome: Processed | Refusal, given: Situation
) -> Sequence[Step]:
    """One step for each member, in their order."""
    if isinstance(outcome, Processed):
        return _processed(members, frozen, outcome, given)
    given = given._replace(policy=given.policy.within(given.queue.objective_ms))
    if outcome.in_doubt:
        frozen = frozen.doubted()
    if frozen.doubt_since or outcome.reason is Reason.OUTCOME_UNKNOWN:
        return _in_doubt(members, frozen, outcome, given)
    return _refused(members, frozen, outcome, given)


def park(members: Sequence[Delivery], reason: Reason, now: int, error_name: str = "") -> Decision:
    """A failure that no reply caused."""
    cause = Refusal(reason=reason, error_name=error_name)
    return apply_steps(members, [_fail(member, reason, "", cause, now) for member in members])


def until_tomorrow(members: Sequence[Delivery], now: int) -> Decision:
    """For mail that has had its part of today's quota."""
    delay_ms = DAY_MS - now % DAY_MS
    steps = [
        Deferred(
            **member.next_step(now),
            attempt=member.attempt,
            reason=Reason.DAILY_QUOTA.value,
            delay_ms=delay_ms,
            delay_source=DelaySource.STAFF_RESERVE.value,
            next_attempt_at=now + delay_ms,
        )
        for member in members
    ]
    return apply_steps(members, steps)


def lapse(members: Sequence[Delivery], frozen: FrozenRequest, queue: QueueDefinition, now: int) -> Decision:
    """For a request in doubt whose key the provider may no longer know."""
    cause = Refusal(reason=Reason.OUTCOME_UNKNOWN, error_name="key_memory_lapsed")
    steps = [
        Reissued(**member.next_step(now), provider=frozen.provider)
        if may_reissue(member, frozen, queue)
        else _fail(member, Reason.OUTCOME_UNKNOWN, "", cause, now)
        for member in members
    ]
    return apply_steps(members, steps)


def _processed(
    members: Sequence[Delivery], frozen: FrozenRequest, outcome: Processed, given: Situation
) -> list[Step]:
    steps: list[Step] = []
    now = given.now
    for member, verdict in zip(members, outcome.verdicts, strict=True):
        if verdict.accepted:
            sent = Sent(
                delivery_id=member.pinned.delivery_id,
                seq=member.seq + 1,
                at=now,
                queue=member.pinned.queue,
                attempt=member.attempt,
                provider=frozen.provider,
                provider_message_id=verdict.message_id,
                replayed=outcome.replayed,
                refused_recipients=verdict.refused_recipients
                and _for_the_audit(member, verdict.refused_recipients),
            )
            steps.append(sent)
        elif verdict.account_fault:  # the request is over, so the email leaves it even if it was in doubt
            steps += _refused([member], replace(frozen, doubt_since=0), outcome.refusal_of(verdict), given)
        else:
            steps.append(_fail(member, Reason.REJECTED, frozen.provider, outcome.refusal_of(verdict), now))
    return steps


def _for_the_audit(member: Delivery, addresses: tuple[str, ...]) -> tuple[str, ...]:
    return (OUTSIDE_ADDRESS,) * len(addresses) if member.goes_outside else addresses


def _in_doubt(
    members: Sequence[Delivery], frozen: FrozenRequest, refusal: Refusal, given: Situation
) -> Sequence[Step]:
    """Doubt is sticky: no later refusal shows that an earlier try sent nothing. The members stay
    together, so they go on until the last of them is at its limit. An emergency's limit is its key's."""
    refusal = replace(refusal, remembered=False)  # its key must not change
    delay = _delay(members, frozen, refusal, given)
    probably_went = refusal.reason is Reason.OUTCOME_UNKNOWN
    again = [not probably_went and may_reissue(member, frozen, given.queue) for member in members]
    key_is_spent = refusal.replayed or (refusal.reason is Reason.REJECTED and not refusal.may_be_the_account)
    may_go_on = any(again) or (
        may_resend(frozen, given.traits, given.queue, given.now + given.rewound_ms)
        and not all(_limit_reached(member, frozen, refusal, delay, given) for member in members)
    )
    if may_go_on and not key_is_spent and not probably_went:
        return [_retry(member, frozen, refusal, delay, given) for member in members]
    return [
        Reissued(**member.next_step(given.now), provider=frozen.provider)
        if reissued
        else _fail(member, Reason.OUTCOME_UNKNOWN, frozen.provider, refusal, given.now)
        for member, reissued in zip(members, again, strict=True)
    ]


def _refused(
    members: Sequence[Delivery], frozen: FrozenRequest, refusal: Refusal, given: Situation
) -> Sequence[Step]:
    """Nothing was sent, so the members need not stay together."""
    if may_go_with_links(members[0], frozen, refusal) and not _awaits_files(members[0], refusal, given):
        linked = _defer(members[0], frozen, refusal, Delay(0, DelaySource.LINKS), given.now)
        return [replace(linked, new_key=True)]
    if refusal.reason is Reason.REJECTED and not refusal.may_be_the_account:
        return _rejected(members, frozen, refusal, given.now)
    delay = _delay(members, frozen, refusal, given)
    return [
        _fail(member, limit, frozen.provider, refusal, given.now)
        if (limit := _limit_reached(member, frozen, refusal, delay, given))
        else _retry(member, frozen, refusal, delay, given)
        for member in members
    ]


def _awaits_files(member: Delivery, refusal: Refusal, given: Situation) -> bool:
    """Links are of no use either while the file store is down, so all but an emergency give it a while."""
    store_is_down = refusal.ours and refusal.reason is Reason.UNREACHABLE
    return (
        store_is_down
        and given.queue.priority != URGENT
        and given.age(member) < given.policy.longest_backoff_ms
    )


def _rejected(members: Sequence[Delivery], frozen: FrozenRequest, refusal: Refusal, now: int) -> list[Step]:
    """A batch is halved until the email at fault stands alone."""
    if len(members) == 1:
        return [_fail(members[0], Reason.REJECTED, frozen.provider, refusal, now)]
    delay, half = Delay(0, DelaySource.SPLIT), (len(members) + 1) // 2
    return [replace(_defer(member, frozen, refusal, delay, now), max_batch=half) for member in members]


def _blameless(frozen: FrozenRequest, refusal: Refusal) -> bool:
    probe = frozen.probe and not _may_be_a_copy(frozen, refusal)
    return probe or refusal.ours or refusal.may_be_the_account or refusal.reason in ACCOUNT_REASONS


def _may_be_a_copy(frozen: FrozenRequest, refusal: Refusal) -> bool:
    """With no key, each try in doubt can reach the recipient, so each must count."""
    return not frozen.keyed and refusal.in_doubt


def _is_charged(member: Delivery, frozen: FrozenRequest, refusal: Refusal, given: Situation) -> bool:
    """The tries that a short objective adds are free, or it would also make the queue give up sooner."""
    saved = 0 if _may_be_a_copy(frozen, refusal) else given.policy.time_saved_ms(member.charged)
    return not (_blameless(frozen, refusal) or (saved and given.age(member) < saved))


def _delay(members: Sequence[Delivery], frozen: FrozenRequest, refusal: Refusal, given: Situation) -> Delay:
    """One delay for all, so that they come due together and share a request again."""
    if refusal == INTERRUPTED:
        return Delay(0, DelaySource.INTERRUPTED)
    if refusal.may_be_the_account:
        return Delay(_RECHECK_MS, DelaySource.RECHECK)
    tries = min(
        m.attempt if refusal.ours else m.charged + _is_charged(m, frozen, refusal, given) for m in members
    )
    delay = next_delay(refusal, tries, given.policy, given.now, given.jitter)
    held = (given.held or frozen.probe) and delay.source in BACKOFFS and _is_the_providers(refusal)
    return Delay(_HOLD_DELAY_MS, DelaySource.HOLD) if held or refusal.reason in ACCOUNT_REASONS else delay


def _is_the_providers(refusal: Refusal) -> bool:
    """Whether the provider's recovery would be a reason to try again."""
    return not (refusal.ours or refusal.one_mailbox)


def _limit_reached(
    member: Delivery, frozen: FrozenRequest, refusal: Refusal, delay: Delay, given: Situation
) -> Reason | None:
    if _blameless(frozen, refusal):
        return None
    if member.charged + _is_charged(member, frozen, refusal, given) >= given.queue.max_attempts:
        return Reason.ATTEMPTS_EXHAUSTED
    if given.age(member) + delay.ms > given.queue.max_age_ms:
        return Reason.TOO_OLD
    return None


def _retry(
    member: Delivery, frozen: FrozenRequest, refusal: Refusal, delay: Delay, given: Situation
) -> Deferred:
    deferred = _defer(member, frozen, refusal, delay, given.now)
    return replace(deferred, charged=_is_charged(member, frozen, refusal, given))


def _defer(member: Delivery, frozen: FrozenRequest, refusal: Refusal, delay: Delay, now: int) -> Deferred:
    backs_off = delay.source in BACKOFFS and _is_the_providers(refusal)
    return Deferred(
        **member.next_step(now),
        attempt=member.attempt,
        reason=refusal.reason.value,
        delay_ms=delay.ms,
        delay_source=delay.source.value,
        next_attempt_at=now + delay.ms,
        provider=frozen.provider,
        status=refusal.status,
        status_class=refusal.status_class,
        error_name=refusal.error_name,
        request_id=refusal.request_id,
        retry_after=refusal.retry_after,
        in_doubt=bool(frozen.doubt_since),
        new_key=refusal.remembered,
        backed_off_at=frozen.attempted_at if backs_off else 0,
    )


def _fail(member: Delivery, reason: Reason, provider: str, cause: Refusal, now: int) -> Failed:
    if member.reissued:  # whatever stopped this copy, the first may have gone
        reason = Reason.OUTCOME_UNKNOWN
    return Failed(
        **member.next_step(now),
        attempt=member.attempt,
        reason=reason.value,
        provider=provider,
        status=cause.status,
        status_class=cause.status_class if provider else "",
        error_name=cause.error_name,
        new_key=cause.remembered,
    )
