"""Decides what an operator's command means for one delivery, as an event or an objection."""

from msgspec.structs import replace

from waybill.domain.commands import Action, Command, Objection
from waybill.domain.events import (
    DeliveryRequested,
    Discarded,
    Erased,
    Intervention,
    MarkedSent,
    Reassigned,
    Replayed,
)
from waybill.domain.lifecycle import Phase, objection, phase_kept_in
from waybill.domain.work import Delivery, StepFields


class _Intervention(StepFields):
    command_id: str
    action: str
    actor: str
    note: str


def correct(
    delivery: Delivery, command: Command, now: int, seen: int | None = None
) -> Intervention | Erased | Objection:
    """For one that is neither in flight nor in doubt. `seen` is the last step that the author saw."""
    phase = phase_kept_in(delivery)
    ruling = objection(command.action, phase, erased=delivery.erased) or _event(delivery, phase, command, now)
    if isinstance(ruling, Objection) or seen is None or not _has_changed(delivery, command, seen):
        return ruling
    return Objection.CHANGED


def erased(delivery: Delivery, command: Command) -> Erased:
    """The command's author has recorded this already."""
    return Erased(
        delivery_id=delivery.pinned.delivery_id,
        ref=command.command_id,
        at=command.at,
        actor=command.actor,
        note=command.note,
    )


def discarded(delivery: Delivery, command: Command, now: int, *, in_doubt: bool = False) -> Discarded:
    """One that was let go again after an unknown outcome stays in doubt."""
    in_doubt = in_doubt or delivery.reissued or bool(delivery.released_at)
    return Discarded(**_fields(delivery, command, now), in_doubt=in_doubt)


def _has_changed(delivery: Delivery, command: Command, seen: int) -> bool:
    """Retries are no change. Nor is being parked, to someone who meant it never to go."""
    newly_parked = bool(delivery.parked) and delivery.seq > seen
    return delivery.corrected_seq > seen or (newly_parked and command.action != Action.DISCARD)


def _event(delivery: Delivery, phase: Phase, command: Command, now: int) -> Intervention | Erased | Objection:
    match command.action:
        case Action.MARK_SENT:
            return MarkedSent(**_fields(delivery, command, now))
        case Action.ERASE if phase is Phase.UNKNOWN:  # a person must still say whether it was sent
            return erased(delivery, command)
        case Action.DISCARD | Action.ERASE | Action.EXPIRE:
            return discarded(delivery, command, now, in_doubt=phase is Phase.UNKNOWN)
        case _:
            return _correction(delivery, command, now)


def _repinned(pinned: DeliveryRequested, command: Command) -> DeliveryRequested:
    if command.queue:
        pinned = replace(pinned, queue=command.queue, owner=command.owner, recipients=command.recipients)
    return replace(pinned, template_revision=command.templates.get(pinned.queue, pinned.template_revision))


def _correction(delivery: Delivery, command: Command, now: int) -> Replayed | Reassigned | Objection:
    """A waiting delivery keeps its time."""
    before, after = delivery.pinned, _repinned(delivery.pinned, command)
    if not delivery.parked and after == before:
        return Objection.NOT_APPLICABLE
    scheduled = after.send_at if after.send_at > now else 0
    kind = Reassigned if command.action == Action.REASSIGN else Replayed
    event = kind(
        **_fields(replace(delivery, pinned=after), command, now),
        owner=after.owner,
        recipients=after.recipients,
        template_revision=after.template_revision,
        previous_queue=before.queue,
        previous_owner=before.owner,
        previous_template_revision=before.template_revision,
        next_attempt_at=scheduled if delivery.parked else delivery.next_attempt_at,
    )
    # The command's own time, since one that was waiting in a restored backup may have been obeyed since.
    return replace(event, released_at=command.at) if command.action == Action.SEND_AGAIN else event


def _fields(delivery: Delivery, command: Command, now: int) -> _Intervention:
    return {
        **delivery.next_step(now),
        "command_id": command.command_id,
        "action": command.action,
        "actor": command.actor,
        "note": command.note,
    }
