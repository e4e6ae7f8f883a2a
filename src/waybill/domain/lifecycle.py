"""A delivery's state machine: the table of its transitions, and `evolve`, which alone changes a delivery."""

from collections.abc import Callable, Sequence, Set
from enum import StrEnum
from typing import Any, NamedTuple, cast

from msgspec.structs import replace

from waybill.domain.commands import Action, Objection
from waybill.domain.content import Content
from waybill.domain.events import (
    Attempted,
    BroughtForward,
    Correction,
    Deferred,
    DeliveryRequested,
    Discarded,
    Erased,
    Event,
    Failed,
    FailedOver,
    MarkedSent,
    Quarantined,
    Reason,
    Reassigned,
    Reissued,
    Replayed,
    Sent,
    State,
    Step,
)
from waybill.domain.retry import DelaySource
from waybill.domain.work import MAX_MEMBERS, Decision, Delivery, DeliveryBatch, FrozenRequest


class Phase(StrEnum):
    """Where a delivery stands. It is finer than the `State` that users see, and each delivery starts waiting."""

    WAITING = "waiting"
    IN_FLIGHT = "in_flight"
    IN_DOUBT = "in_doubt"  # the provider may have it, and the same request will be tried again
    QUARANTINED = "quarantined"
    FAILED = "failed"
    UNKNOWN = "outcome_unknown"  # the provider may have it, and only a person can settle that
    LOST = "lost"  # a damaged log lost its content
    SENT = "sent"
    DISCARDED = "discarded"


WAITING, IN_FLIGHT, IN_DOUBT, QUARANTINED, FAILED, UNKNOWN, LOST, SENT, DISCARDED = Phase


class Transition(NamedTuple):
    step: type[Step]
    before: Set[Phase]
    after: Phase
    by: Action | None = None  # the operator's action that causes it
    when: Callable[[Any], bool] = lambda _: True  # of the step. The first row that fits is taken


_REVIVABLE = {WAITING, QUARANTINED, FAILED}
_UNFINISHED = {*_REVIVABLE, IN_FLIGHT, IN_DOUBT, UNKNOWN, LOST}

TRANSITIONS = (
    Transition(Quarantined, {WAITING}, QUARANTINED),
    Transition(FailedOver, {WAITING}, WAITING),
    Transition(Attempted, {WAITING, IN_DOUBT}, IN_FLIGHT),
    Transition(Sent, {IN_FLIGHT}, SENT),
    Transition(Deferred, {IN_FLIGHT}, IN_DOUBT, when=lambda step: step.in_doubt),
    Transition(Deferred, {WAITING, IN_FLIGHT}, WAITING),
    Transition(BroughtForward, {WAITING}, WAITING),
    Transition(BroughtForward, {IN_DOUBT}, IN_DOUBT),
    Transition(Reissued, {IN_FLIGHT, IN_DOUBT}, WAITING),
    # These two can follow any phase, since the repair of a damaged log takes them.
    Transition(Failed, _UNFINISHED, UNKNOWN, when=lambda step: step.reason == Reason.OUTCOME_UNKNOWN),
    Transition(Failed, _REVIVABLE, LOST, when=lambda step: step.reason == Reason.LOST),
    Transition(Failed, {WAITING, IN_FLIGHT}, FAILED),
    Transition(Replayed, _REVIVABLE, WAITING, Action.REPLAY),
    Transition(Replayed, {UNKNOWN}, WAITING, Action.SEND_AGAIN),
    Transition(Reassigned, _REVIVABLE, WAITING, Action.REASSIGN),
    Transition(MarkedSent, {UNKNOWN}, SENT, Action.MARK_SENT),
    Transition(Discarded, {*_REVIVABLE, LOST, UNKNOWN}, DISCARDED, Action.DISCARD),
    Transition(Discarded, {*_REVIVABLE, LOST, IN_DOUBT}, DISCARDED, Action.ERASE),
    Transition(Discarded, {QUARANTINED}, DISCARDED, Action.EXPIRE),
)

_STATES = {
    WAITING: State.PENDING,
    IN_FLIGHT: State.PENDING,
    IN_DOUBT: State.DEFERRED,
    QUARANTINED: State.QUARANTINED,
    FAILED: State.FAILED,
    UNKNOWN: State.FAILED,
    LOST: State.FAILED,
    SENT: State.SENT,
    DISCARDED: State.DISCARDED,
}

FINAL = frozenset(_STATES[phase] for phase in Phase if all(phase not in row.before for row in TRANSITIONS))
"""The states that no step leaves."""
PARKED = frozenset({State.FAILED, State.QUARANTINED})
"""The states that only an operator's action leaves."""

_SENDING = (Action.REPLAY, Action.REASSIGN, Action.SEND_AGAIN)
_ENDINGS = tuple({row.step for row in TRANSITIONS if _STATES[row.after] in FINAL})


def evolve(delivery: Delivery, event: Step | Erased) -> Delivery:
    """The delivery after that event. A snapshot in a shard's topics is its events, folded with this."""
    match event:
        case Attempted():
            first_at = delivery.first_attempt_at or event.at
            return replace(
                delivery, seq=event.seq, attempt=event.attempt, first_attempt_at=first_at, next_attempt_at=0
            )
        case Deferred():
            return replace(
                delivery,
                seq=event.seq,
                next_attempt_at=event.next_attempt_at,
                charged=delivery.charged + event.charged,
                generation=delivery.generation + event.new_key,
                max_batch=event.max_batch or delivery.max_batch,
                link_files=delivery.link_files or event.delay_source == DelaySource.LINKS,
                backed_off_by=event.provider if event.backed_off_at else "",
                backed_off_at=event.backed_off_at,
            )
        case BroughtForward():
            return replace(
                delivery,
                seq=event.seq,
                next_attempt_at=event.next_attempt_at,
                backed_off_by="",
                backed_off_at=0,
            )
        case Reissued():
            return replace(
                _afresh(delivery), seq=event.seq, generation=delivery.generation + 1, reissued=True
            )
        case Failed():
            return replace(
                _without_content(delivery) if event.reason == Reason.LOST else delivery,
                seq=event.seq,
                parked=event.reason,
                next_attempt_at=0,
                generation=delivery.generation + event.new_key,
                backed_off_by="",
                link_files=False,
            )
        case Quarantined():
            return replace(delivery, seq=event.seq, parked=QUARANTINED.value)
        case Correction():
            return _corrected(delivery, event)
        case Erased():
            return _without_content(delivery)
        case _:
            return replace(delivery, seq=event.seq)


def _corrected(delivery: Delivery, event: Correction) -> Delivery:
    """The delivery key stays. A revived delivery starts its limits afresh."""
    pinned = replace(
        delivery.pinned,
        queue=event.queue,
        owner=event.owner,
        recipients=event.recipients,
        template_revision=event.template_revision,
    )
    if delivery.parked == QUARANTINED:
        pinned = vouched_for(pinned)
    if isinstance(event, Replayed) and event.action == Action.SEND_AGAIN:
        delivery = replace(
            delivery, generation=delivery.generation + 1, released_at=event.released_at or event.at
        )
    if delivery.parked:
        delivery = replace(_afresh(delivery), parked="", max_batch=MAX_MEMBERS)
    return replace(
        delivery,
        pinned=pinned,
        request=b"",
        seq=event.seq,
        corrected_seq=event.seq,
        next_attempt_at=event.next_attempt_at,
    )


def vouched_for(pinned: DeliveryRequested) -> DeliveryRequested:
    """A form that a person has released from quarantine is no longer suspect."""
    return replace(pinned, suspect="", quarantined=False)


def _afresh(delivery: Delivery) -> Delivery:
    return replace(delivery, charged=0, first_attempt_at=0, next_attempt_at=0)


def _without_content(delivery: Delivery) -> Delivery:
    return replace(delivery, content=Content(), request=b"", erased=True)


def is_ending(event: Step | Erased) -> bool:
    """Whether nothing need be kept of the delivery after it."""
    return isinstance(event, _ENDINGS)


def apply_steps(
    members: Sequence[Delivery], steps: Sequence[Step], frozen: FrozenRequest | None = None
) -> Decision:
    """Each member takes its step. The request that they share is kept while it is in flight or in doubt."""
    pairs = zip(members, steps, strict=True)
    kept = tuple([evolve(member, step) for member, step in pairs if not isinstance(step, _ENDINGS)])
    events = cast(Sequence[Event], steps)  # every kind of step is one
    match steps:
        case [Attempted(), *_]:
            return Decision(events, DeliveryBatch(kept, frozen))
        case [Deferred(in_doubt=True), *_] if frozen:
            return Decision(events, DeliveryBatch(kept, frozen.doubted()))
        case _:
            return Decision(events, DeliveryBatch(kept))


def phase_after(phase: Phase, step: Step) -> Phase | None:
    """Nothing if the table does not allow that step there."""
    action = getattr(step, "action", None)
    row = next(
        (
            r
            for r in TRANSITIONS
            if r.step is type(step) and r.by == action and r.when(step) and phase in r.before
        ),
        None,
    )
    return row.after if row else None


def state_of(phase: Phase, next_attempt_at: int = 0) -> State:
    """As users see it."""
    return State.DEFERRED if phase is WAITING and next_attempt_at else _STATES[phase]


def phase_of(state: str, reason: str = "") -> Phase:
    """From what the audit shows. Only the worker can tell whether one that waits is in flight or in doubt."""
    if state == State.FAILED and reason in (UNKNOWN, LOST):
        return Phase(reason)
    return WAITING if state in (State.PENDING, State.DEFERRED) else Phase(state)


def phase_kept_in(delivery: Delivery) -> Phase:
    """Of one that shares no frozen request."""
    if delivery.parked in ("", QUARANTINED):
        return QUARANTINED if delivery.parked else WAITING
    return phase_of(State.FAILED, delivery.parked)


def objection(action: str, phase: Phase, *, erased: bool = False) -> Objection | None:
    """Why an operator's action cannot apply. Erasure always can: where it cannot discard, it takes the content."""
    if action == Action.ERASE:
        return None
    if _STATES[phase] in FINAL:
        return Objection.SETTLED
    if any(row.by == action and phase in row.before for row in TRANSITIONS):
        if action == Action.DISCARD and phase is UNKNOWN and not erased:
            return Objection.NEEDS_CHOICE  # it could still be sent again
        return Objection.ERASED if erased and action in _SENDING else None
    if phase is UNKNOWN:
        return Objection.ERASED if erased and action in _SENDING else Objection.NEEDS_CHOICE
    if phase is LOST and action in (Action.REPLAY, Action.REASSIGN):
        return Objection.LOST
    return {IN_FLIGHT: Objection.IN_FLIGHT, IN_DOUBT: Objection.IN_DOUBT}.get(phase, Objection.NOT_APPLICABLE)


def allows(action: str, state: str, reason: str = "", *, erased: bool = False) -> bool:
    """For a delivery as the audit shows it."""
    return objection(action, phase_of(state, reason), erased=erased) is None
