"""What an operator's command does to one delivery."""

from msgspec.structs import replace

from waybill.domain.commands import Action, Command, Objection
from waybill.domain.content import Content
from waybill.domain.events import (
    DeliveryRequested,
    Discarded,
    Event,
    MarkedSent,
    Reason,
    Reassigned,
    Replayed,
    State,
)
from waybill.domain.work import MAX_MEMBERS, Delivery, StepFields

Ruling = tuple[Delivery | None, Event | None]
"""The delivery as it is to be kept, if at all, and the event that says so."""


class _Intervention(StepFields):
    command_id: str
    action: str
    actor: str
    note: str


def rule(delivery: Delivery, command: Command, now: int, seen: int | None = None) -> Ruling | Objection:
    """For one that is neither in flight nor in doubt. `seen` is the last step that the author saw."""
    decide = _choose if delivery.parked == Reason.OUTCOME_UNKNOWN else _change
    ruling = decide(delivery, Action(command.action), command, now)
    if isinstance(ruling, Objection) or seen is None or not _has_changed(delivery, command, seen):
        return ruling
    return Objection.CHANGED


def emptied(delivery: Delivery) -> Delivery:
    return replace(delivery.amended(delivery.pinned, Content()), erased=True)


def discarded(delivery: Delivery, command: Command, now: int, *, in_doubt: bool = False) -> Discarded:
    """One that was let go again after an unknown outcome stays in doubt."""
    in_doubt = in_doubt or delivery.reissued or bool(delivery.released_at)
    return Discarded(**_fields(replace(delivery, seq=delivery.seq + 1), command, now), in_doubt=in_doubt)


def vouched_for(pinned: DeliveryRequested) -> DeliveryRequested:
    """A form that a person has released from quarantine is no longer suspect."""
    return replace(pinned, suspect="", quarantined=False)


def _has_changed(delivery: Delivery, command: Command, seen: int) -> bool:
    """Retries are no change. Nor is being parked, to someone who meant it never to go."""
    newly_parked = bool(delivery.parked) and delivery.seq > seen
    return delivery.corrected_seq > seen or (newly_parked and command.action != Action.DISCARD)


def _change(delivery: Delivery, action: Action, command: Command, now: int) -> Ruling | Objection:
    match action:
        case Action.REPLAY | Action.REASSIGN if delivery.parked == Reason.LOST:
            return Objection.LOST
        case Action.REPLAY | Action.REASSIGN:
            pinned = _repinned(delivery.pinned, command)
            if not delivery.parked and pinned == delivery.pinned:
                return Objection.NOT_APPLICABLE
            return _correct(delivery, pinned, command, now)
        case Action.EXPIRE if delivery.parked != State.QUARANTINED:
            return Objection.NOT_APPLICABLE
        case Action.DISCARD | Action.ERASE | Action.EXPIRE:
            return None, discarded(delivery, command, now)
        case _:
            return Objection.NOT_APPLICABLE


def _choose(delivery: Delivery, action: Action, command: Command, now: int) -> Ruling | Objection:
    """It may have been sent, so it cannot be corrected. Once erased it cannot go again, and may be discarded."""
    match action:
        case Action.MARK_SENT:
            return None, MarkedSent(**_fields(replace(delivery, seq=delivery.seq + 1), command, now))
        case Action.ERASE:
            return emptied(delivery), None
        case Action.DISCARD if delivery.erased:
            return None, discarded(delivery, command, now, in_doubt=True)
        case Action.SEND_AGAIN if delivery.erased:
            return Objection.ERASED
        case Action.SEND_AGAIN:
            # The command's own time, since one that was waiting in a restored backup may have been obeyed since.
            released = replace(delivery, generation=delivery.generation + 1, released_at=command.at)
            return _correct(released, _repinned(delivery.pinned, command), command, now)
        case _:
            return Objection.NEEDS_CHOICE


def _repinned(pinned: DeliveryRequested, command: Command) -> DeliveryRequested:
    if command.queue:
        pinned = replace(pinned, queue=command.queue, owner=command.owner, recipients=command.recipients)
    return replace(pinned, template_revision=command.templates.get(pinned.queue, pinned.template_revision))


def _correct(before: Delivery, pinned: DeliveryRequested, command: Command, now: int) -> Ruling:
    """The delivery key stays. A revived delivery starts its limits afresh; a waiting one keeps its time."""
    if before.parked == State.QUARANTINED:
        pinned = vouched_for(pinned)
    after = replace(before.amended(pinned, before.content), seq=before.seq + 1, corrected_seq=before.seq + 1)
    if before.parked:
        after = replace(
            after,
            parked="",
            charged=0,
            first_attempt_at=0,
            max_batch=MAX_MEMBERS,
            next_attempt_at=pinned.send_at if pinned.send_at > now else 0,
        )
    kind = Reassigned if command.action == Action.REASSIGN else Replayed
    return after, kind(
        **_fields(after, command, now),
        owner=pinned.owner,
        recipients=pinned.recipients,
        template_revision=pinned.template_revision,
        previous_queue=before.pinned.queue,
        previous_owner=before.pinned.owner,
        previous_template_revision=before.pinned.template_revision,
        next_attempt_at=after.next_attempt_at,
    )


def _fields(after: Delivery, command: Command, now: int) -> _Intervention:
    return {
        **after.step(now),
        "command_id": command.command_id,
        "action": command.action,
        "actor": command.actor,
        "note": command.note,
    }
