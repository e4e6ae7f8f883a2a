"""The API's answers as people read them, in the commands and the console alike."""

from collections.abc import Mapping
from typing import Any

from waybill.domain.commands import Action

Json = Mapping[str, Any]

LEFT_ALONE = {
    "sent": "already sent",
    "discarded": "already discarded",
    "settled": "already sent or discarded",
    "outcome_known": "its outcome is not unknown",
    "waiting": "still waiting to be sent",
    "quarantined": "quarantined as likely spam",
    "current_template": "already on the current template",
    "recipients_changed": "the settings now give it other recipients",
    "same_queue": "already in that queue",
    "forwarded": "already forwarded there",
    "handled": "already handled: forwarded to another queue",
    "expired": "its content is no longer kept",
    "erased": "its content was erased",
    "lost": "its content was lost, so it can only be discarded",
    "changed": "it has changed since it was looked at: look again",
    "acknowledged": "already acknowledged",
    "unacknowledged": "not acknowledged or closed",
    "closed": "already closed",
    "same_case": "the same report as another of these",
    "not_for_staff": "a receipt or a program's email, and not a report for staff",
    "in_flight": "being sent at that moment",
    "in_doubt": "in doubt: the provider may have it, so it must finish as it is",
    "needs_choice": "outcome unknown: choose to mark it sent or to send it again",
    "not_applicable": "nothing to change",
    "unknown_queue": "its queue does not exist: reassign it",
}
"""For each `Skip` and each `Objection`."""

_MAY_STILL_GO = {
    "in_flight": "it is being sent at this moment. Should that fail, it is withdrawn unless others share its request",
    "shared": "the provider may already have it, in one request with other people's, which must be repeated whole",
}


def cautions(ticket: Json) -> list[str]:
    """What is unusual among the deliveries of a preview."""
    states, action = ticket["states"], ticket["action"]
    unsent = states.get("pending", 0) + states.get("deferred", 0)
    spam = "released" if action in (Action.REPLAY, Action.REASSIGN) else ticket["done_as"].lower()
    counts = {
        f"Quarantined as likely spam, and to be {spam}": states.get("quarantined"),
        "Still waiting to be sent, and to be withdrawn": action == Action.DISCARD and unsent,
        "Already handled, and to be sent again as a copy": ticket["handled"],
    }
    return [f"{what}: {count:,}." for what, count in counts.items() if count] + detours(ticket)


def detours(ticket: Json) -> list[str]:
    """Why they will not simply go to their recipients."""
    lines = [
        f"The {queue} queue is paused, so {count:,} will wait until it is resumed."
        for queue, count in ticket["paused"].items()
    ]
    if ticket["redirected_to"] and ticket["recipients"]:
        lines.append(f"While redirect_all_to is set, all mail goes to {ticket['redirected_to']} instead.")
    return lines


def may_still_go(receipt: Json) -> list[str]:
    return [
        f"{each['id']} may still be sent, to {', '.join(each['recipients'])}: {_MAY_STILL_GO[each['cause']]}."
        for each in receipt["may_still_go"]
    ]


def already_paused(queue: str, actor: str, reason: str) -> str:
    return f"{queue} was already paused by {actor}: {reason}. That pause stays as it is."


def resumed(queue: str, was_paused: bool, rate: float | None) -> str:
    pace = f", at {rate:g} emails a second until it has caught up" if rate else ""
    return f"{queue} is sending again{pace}." if was_paused else f"{queue} was not paused."
