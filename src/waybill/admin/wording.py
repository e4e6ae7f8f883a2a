"""The API's answers as people read them, in the commands and the console alike."""

from waybill.admin.skipping import Skip
from waybill.domain.commands import Action, Objection

DONE: dict[str, str] = {
    Action.REPLAY: "Replayed",
    Action.REASSIGN: "Reassigned",
    Action.DISCARD: "Discarded",
    Action.MARK_SENT: "Marked as sent",
    Action.SEND_AGAIN: "Released to be sent again",
}

LEFT_ALONE: dict[str, str] = {
    Skip.SENT: "already sent",
    Skip.DISCARDED: "already discarded",
    Skip.OUTCOME_KNOWN: "its outcome is not unknown",
    Skip.WAITING: "still waiting to be sent",
    Skip.CURRENT_TEMPLATE: "already on the current template",
    Skip.SAME_QUEUE: "already in that queue",
    Skip.FORWARDED: "already forwarded there",
    Skip.EXPIRED: "its content is no longer kept",
    Objection.SETTLED: "already sent or discarded",
    Objection.IN_FLIGHT: "being sent at that moment",
    Objection.IN_DOUBT: "in doubt: the provider may have it, so it must finish as it is",
    Objection.NEEDS_CHOICE: "outcome unknown: choose to mark it sent or to send it again",
    Objection.NOT_APPLICABLE: "nothing to change",
    Objection.ERASED: "its content was erased",
    Objection.UNKNOWN_QUEUE: "its queue does not exist: reassign it",
}


def resumed(queue: str, was_paused: bool, rate: float | None) -> str:
    pace = f", at {rate:g} emails a second until it has caught up" if rate else ""
    return f"{queue} is sending again{pace}." if was_paused else f"{queue} was not paused."
