"""A sentence for each event, as `why` gives it in JSON."""

from collections.abc import Mapping
from typing import Any

from waybill.audit.wording import in_words, length, reply_in_words, rule_in_words
from waybill.domain.hazards import kinds

Json = Mapping[str, Any]
UNJUDGED = "spam_check_unavailable"
PAST_ALLOWANCE = "it is a suspect emergency, and the allowance for those was used up"
FEEDBACK = {
    "delivered": "it was delivered",
    "delayed": "the recipient's mail server is delaying it",
    "bounced": "it bounced",
    "complained": "the recipient marked it as spam",
    "suppressed": "it withheld the email, because the address is on its suppression list",
    "failed": "it gave up on the email",
}
_FATES = {
    "pending": "is not sent yet",
    "deferred": "is not sent yet",
    "failed": "failed",
    "discarded": "was discarded",
    "bounced": "bounced",
    "suppressed": "the provider withheld",
}
_SOURCES = {
    "": "Received from the {} form",
    "import": "Imported as the {} form",
    "api": "Received through the send API",
}
_MADE = {
    "copy": "Copied from",
    "escalation": "Escalated from",
    "receipt": "Made as the visitor's receipt for",
    "closing": "Made to tell the visitor of the closing of",
}
_LINKS = {
    "forward": "Sent on to the {} queue",
    "copy": "Copied to the {} queue",
    "escalation": "Escalated to the {} queue",
    "receipt": "A receipt was made for the visitor",
    "closing": "A note of its closing was made for the visitor",
}
_CASE_REASONS = {
    "unacknowledged": "nobody had acknowledged it in time",
    "failed": "it could not be sent",
    "outcome_unknown": "it is not known whether it was sent",
    "disowned": "its recipient said that it is not theirs",
    "address_limit": "their address had had its limit of receipts",
    "daily_cap": "the site had sent its daily limit of receipts",
    "suppressed": "their address had bounced for good or complained",
}
_OBSTACLES = {
    "end_of_chain": "there is no further queue to tell",
    "no_content": "its content is no longer kept",
    "restored": "a restore may have lost what happened at its deadline",
}


def describe(event: Json) -> str:
    match event["type"]:
        case "DeliveryRequested":
            return _origin(event)
        case "Attempted":
            company = f", in a batch of {event['batch_size']}" if event["batch_size"] > 1 else ""
            return f"Attempt {event['attempt']}: offered to the provider {event['provider']}{company}."
        case "Deferred":
            doubt = (
                " The provider may have taken it, so any retry is the very same request."
                if event["in_doubt"]
                else ""
            )
            return f"Deferred ({event['reason']}).{doubt}"
        case "Sent":
            refused = ", ".join(event["refused_recipients"])
            again = " It had taken an earlier attempt, and sent nothing twice." if event["replayed"] else ""
            but = f" It refused {refused}." if refused else ""
            named = f" as {event['provider_message_id']}" if event["provider_message_id"] else ""
            return f"Sent: accepted by the provider{named}.{again}{but}"
        case "Failed":
            reply = reply_in_words(event["status"], event["error_name"])
            return f"Failed ({event['reason']}): {in_words(event['reason'])}{f' ({reply})' if reply else ''}."
        case "Quarantined" if event["past_allowance"]:
            return f"Quarantined ({event['reason']}): {PAST_ALLOWANCE}."
        case "Quarantined" if event["reason"] == UNJUDGED:
            return f"Quarantined, since the spam check could not judge it ({UNJUDGED})."
        case "Quarantined":
            return f"Quarantined as likely spam ({event['reason']})."
        case "FailedOver":
            moved = f"Moved from the provider {event['previous_provider']} to {event['provider']}"
            return f"{moved}: {in_words(event['reason'])}."
        case "BroughtForward":
            return f"Brought forward: the provider {event['provider']} had recovered."
        case "Reissued":
            return (
                f"It could no longer be known whether {event['provider']} had taken it. "
                "As an emergency it goes once more, marked as a possible repeat."
            )
        case "Replayed":
            return f"Replayed{_new_template(event)} {_by(event)}"
        case "Reassigned":
            moved = (
                f"Reassigned from {event['previous_queue']} ({event['previous_owner']}) to {_owner(event)}"
            )
            return f"{moved}{_new_template(event)} {_by(event)}"
        case "Discarded" if event["in_doubt"]:
            return f"Discarded, though the provider may have taken an earlier attempt, {_by(event)}"
        case "Discarded":
            return f"Discarded {_by(event)}"
        case "MarkedSent":
            return f"Marked as sent {_by(event)}"
        case "Duplicate":
            return f"The same form came again, with the reference {event['ref']}, and was not sent twice."
        case "Forwarded":
            fate = f", a copy that {_FATES[event['fate']]}," if event["fate"] in _FATES else ""
            return f"Forwarded to the {event['queue']} queue as {event['ref']}{fate} {_by(event)}"
        case "Feedback" if event["provider"] == "waybill" and event["feedback"] == "suppressed":
            return f"Waybill left out the recipients that are suppressed: {len(event['recipients'])}."
        case "Feedback":
            whom = f" ({', '.join(event['recipients'])})" if event["recipients"] else ""
            return f"The provider reported that {FEEDBACK.get(event['feedback'], event['feedback'])}{whom}."
        case "ContentRead":
            return f"Its content was read by {event['actor']}."
        case "Erased":
            return f"Its content was erased {_by(event)}"
        case "LegalHoldPlaced":
            return f"A legal hold was placed on it {_by(event)}"
        case "LegalHoldReleased":
            return f"Its legal hold was released {_by(event)}"
        case _:
            return _case_sentence(event)


def _case_sentence(event: Json) -> str:
    match event["type"]:
        case "DeadlineSet" if event["reason"]:
            return f"It cannot wait for its deadline in the {event['queue']} queue: {_because(event)}."
        case "DeadlineSet" if event["due_at"]:
            then = f", or it goes to the {event['escalate_to']} queue" if event["escalate_to"] else ""
            return f"The {event['queue']} queue has {length(event['within_ms'])} to acknowledge it{then}."
        case "DeadlineSet":
            return f"If it does not reach the {event['queue']} queue, it goes to {event['escalate_to']}."
        case "Linked":
            because = f", because {_because(event)}" if event["reason"] else ""
            return f"{_LINKS[event['cause']].format(event['queue'])} as {event['ref']}{because}."
        case "Acknowledged" | "Closed" | "Reopened":
            return f"{event['type']} {_by(event)}"
        case "Disowned":
            return f'Answered "Not ours" {_by(event)}'
        case "EscalationCancelled":
            return f"Its deadline no longer runs, because it was {event['reason']}."
        case "EscalationEnded" if event["obstacle"] == "discarded":
            return f"Escalation ended in the {event['queue']} queue: its message there was discarded."
        case "EscalationEnded":
            obstacle = _OBSTACLES.get(event["obstacle"], event["obstacle"])
            return f"Escalation ended in the {event['queue']} queue: {_because(event)}, and {obstacle}."
        case "CopyFailed":
            return f"The copy to the {event['queue']} queue did not arrive: {_because(event)}."
        case "ReceiptWithheld":
            return f"The visitor was sent no receipt: {_because(event)}."
        case other:
            return f"{other}."


def _because(event: Json) -> str:
    return _CASE_REASONS.get(event["reason"]) or in_words(event["reason"])


def _origin(event: Json) -> str:
    parent = event["forwarded_from"]
    if event["cause"] in _MADE:
        return f"{_MADE[event['cause']]} {parent}, and given to {_owner(event)}."
    origin = (
        f"Forwarded from {parent}"
        if parent
        else _SOURCES.get(event["source"], _SOURCES[""]).format(event["form"])
    )
    return f"{origin}, and given to {_owner(event)} {rule_in_words(event['rule'])}.{_marks(event)}"


def _marks(requested: Json) -> str:
    """What acceptance noticed about the form, which is never its words."""
    marks = ""
    if kind := requested["hazard"]:
        marks = f" It reads as a hazard: {kinds.in_words(kind)}."
    elif kind := requested["possible_hazard"]:
        marks = f" It may be about a hazard ({kinds.in_words(kind)}), but not clearly enough to page anyone."
    if requested["suspect"] and not requested["quarantined"]:
        marks += f" It was suspect ({requested['suspect']}), so it ranked below other emergencies."
    return marks


def _owner(event: Json) -> str:
    return f"the {event['queue']} queue ({event['owner']})"


def _by(event: Json) -> str:
    actor = event["actor"]
    if actor == "link":
        actor = f"link, from the {event['via_queue']} queue's message" if "via_queue" in event else actor
    return f"by {actor}: {event['note']}" if event["note"] else f"by {actor}."


def _new_template(event: Json) -> str:
    before, after = event["previous_template_revision"], event["template_revision"]
    return f", with template {after} in place of {before}," if before != after else ""
