"""Which deliveries an action would leave alone, as far as the audit can tell from a row of `deliveries`."""

from enum import StrEnum

from waybill.audit.filters import UNDELIVERED
from waybill.domain.commands import Action, Command
from waybill.domain.events import Reason, State
from waybill.domain.routing import REVIEW
from waybill.schemas.clickhouse import Row


class Skip(StrEnum):
    """Why a delivery was not put in the command. One that an `Objection` also names has the same code."""

    SENT = "sent"
    DISCARDED = "discarded"
    ERASED = "erased"
    NEEDS_CHOICE = "needs_choice"
    OUTCOME_KNOWN = "outcome_known"
    WAITING = "waiting"
    CURRENT_TEMPLATE = "current_template"
    SAME_QUEUE = "same_queue"
    FORWARDED = "forwarded"
    EXPIRED = "expired"


def reason_to_skip(row: Row, command: Command) -> Skip | None:
    state, action = row["state"], command.action
    if state in (State.SENT, State.DISCARDED):
        return Skip.SENT if state == State.SENT else Skip.DISCARDED
    if row["erased"] and action not in (Action.DISCARD, Action.MARK_SENT):
        return Skip.ERASED
    unknown = state == State.FAILED and row["reason"] == Reason.OUTCOME_UNKNOWN
    if action in (Action.MARK_SENT, Action.SEND_AGAIN):
        return None if unknown else Skip.OUTCOME_KNOWN
    if unknown:
        return Skip.NEEDS_CHOICE
    if action == Action.DISCARD or state in (State.FAILED, State.QUARANTINED):
        return None
    if action == Action.REASSIGN:
        return Skip.SAME_QUEUE if is_addressed_alike(row, command) and row["owner"] == command.owner else None
    if row["queue"] not in command.templates:
        return Skip.WAITING
    return Skip.CURRENT_TEMPLATE if command.templates[row["queue"]] == row["template_revision"] else None


def is_forwardable(row: Row, command: Command) -> bool:
    """Other sent mail has reached its owner, and a broad filter must not send it all again."""
    needs_an_owner = row["queue"] == REVIEW != command.queue or row["feedback"] in UNDELIVERED
    return command.action == Action.REASSIGN and row["state"] == State.SENT and needs_an_owner


def is_addressed_alike(row: Row, command: Command) -> bool:
    return (row["queue"], *row["recipients"]) == (command.queue, *command.recipients)
