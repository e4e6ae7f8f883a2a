"""A delivery's state machine: the table of transitions, and what follows from it."""

from collections.abc import Callable, Set
from enum import StrEnum
from typing import Any, NamedTuple

from waybill.domain.commands import Action, Objection
from waybill.domain.events import (
    Attempted,
    BroughtForward,
    Deferred,
    Discarded,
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
