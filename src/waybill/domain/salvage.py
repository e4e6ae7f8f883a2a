"""What the events say of a shard's open deliveries, for when their own records are lost."""

from collections.abc import Iterable
from dataclasses import dataclass, field

from msgspec.structs import replace

from waybill.domain.content import Content
from waybill.domain.events import (
    Attempted,
    BroughtForward,
    Deferred,
    DeliveryRequested,
    Duplicate,
    Erased,
    Event,
    Failed,
    Quarantined,
    Reason,
    State,
    Step,
)
from waybill.domain.lifecycle import evolve, is_ending
from waybill.domain.outcomes import park
from waybill.domain.work import Decision, Delivery, DeliveryBatch

UNSEEN_STEPS = 1_000
"""The audit may have steps that `events` has lost, and a new one must still count as the last."""


@dataclass
class Trail:
    requested: DeliveryRequested
    steps: list[Step] = field(default_factory=list)
    erased: bool = False

    @property
    def seq(self) -> int:
        return max((step.seq for step in self.steps), default=0)


class Trails:
    """Keeps only the open deliveries, so its memory does not grow with the history."""

    def __init__(self, asked_about: Iterable[str]) -> None:
        self.open: dict[str, Trail] = {}
        self.unheard_of = set(asked_about)
        self.repeats: set[str] = set()  # among those asked about

    def add(self, event: Event) -> None:
        match event:
            case DeliveryRequested():
                self.open[event.delivery_id] = Trail(event)
                self.unheard_of.discard(event.delivery_id)
            case Duplicate() if event.ref in self.unheard_of:
                self.unheard_of.remove(event.ref)
                self.repeats.add(event.ref)
            case Step() if is_ending(event):
                self.open.pop(event.delivery_id, None)
            case Step() if event.delivery_id in self.open:
                self.open[event.delivery_id].steps.append(event)
            case Erased() if event.delivery_id in self.open:
                self.open[event.delivery_id].erased = True


def rebuilt(trail: Trail, content: Content | None, size: int, now: int, *, events_whole: bool) -> Decision:
    """It goes on only if the events show that the provider cannot have it."""
    delivery, in_doubt = _replayed(trail, content, size)
    if not events_whole:
        return unknown_outcome([delivery], now)
    if in_doubt:
        return park([delivery], Reason.OUTCOME_UNKNOWN, now, "log_damaged")
    if delivery.erased and delivery.parked not in (Reason.OUTCOME_UNKNOWN, Reason.LOST):
        return park([delivery], Reason.LOST, now)
    return Decision([], DeliveryBatch((delivery,)))


def unknown_outcome(members: Iterable[Delivery], now: int) -> Decision:
    """For those whose latest events may be lost."""
    moved_on = [replace(member, seq=member.seq + UNSEEN_STEPS) for member in members]
    return park(moved_on, Reason.OUTCOME_UNKNOWN, now, "log_damaged")


def restated(member: Delivery, now: int) -> list[Event]:
    """The step that parked it, for when `events` has lost that."""
    step = replace(member, seq=member.seq - 1).next_step(now)
    if member.parked == State.QUARANTINED:
        return [Quarantined(**step, reason=member.pinned.suspect)]
    return [Failed(**step, attempt=member.attempt, reason=member.parked)] if member.parked else []


def _replayed(trail: Trail, content: Content | None, size: int) -> tuple[Delivery, bool]:
    content = None if trail.erased else content
    delivery = Delivery(
        replace(trail.requested, offset=-1), content or Content(), size, erased=content is None
    )
    in_doubt = False
    for step in sorted(trail.steps, key=lambda step: step.seq):
        delivery = evolve(delivery, step)
        if not isinstance(step, BroughtForward):
            in_doubt = isinstance(step, Attempted) or (isinstance(step, Deferred) and step.in_doubt)
    # The provider may remember a refusal under any key that it has had, and format 1 did not record which.
    return replace(delivery, generation=delivery.seq + 1 if delivery.attempt else 0), in_doubt
