"""`why`'s JSON as plain text, for someone who has never heard of Kafka. It imports nothing heavy."""

from collections.abc import Iterator, Mapping
from datetime import datetime, tzinfo
from itertools import accumulate
from typing import Any

from waybill.audit.wording import in_words, length, reply_in_words, rule_in_words
from waybill.domain.hazards import kinds

Json = Mapping[str, Any]

NOTICEABLE_S = 0.25  # an ordinary turn in the queue, or an attempt, that is shorter gets no line
_UNJUDGED = "spam_check_unavailable"
_PAST_ALLOWANCE = "it is a suspect emergency, and the allowance for those was used up"
_FEEDBACK = {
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
_LINKED = {"receipt": "The receipt", "closing": "The closing note"}
_CASE_REASONS = {
    "unacknowledged": "nobody had acknowledged it in time",
    "failed": "it could not be sent",
    "outcome_unknown": "it is not known whether it was sent",
    "disowned": "its recipient said that it is not theirs",
    "address_limit": "their address had had its limit of receipts",
    "daily_cap": "the site had sent its daily limit of receipts",
}
_OBSTACLES = {
    "end_of_chain": "there is no further queue to tell",
    "no_content": "its content is no longer kept",
    "restored": "a restore may have lost what happened at its deadline",
}


def timeline(story: Json, zone: tzinfo | None = None) -> str:
    """Times are in `zone`, or else the machine's own. No character of the result controls a terminal."""
    lines = [f"Delivery {story['id']}", summary(story, zone), "", *_facts(story)]
    day = ""
    for at, text, _ in entries(story):
        moment = datetime.fromisoformat(at).astimezone(zone)
        if day != (day := f"{moment:%A} {moment.day} {moment:%B %Y} ({moment:%Z})"):
            lines += ["", day]
        lines.append(f"  {moment:%H:%M:%S}  {text}")
    return "\n".join("".join(c if c.isprintable() else " " for c in line) for line in lines)


def summary(story: Json, zone: tzinfo | None = None) -> str:
    """Where the delivery stands, and what people have done about it."""
    return f"{_standing(story, zone)} {_handling(story, zone)}".strip()


def _handling(story: Json, zone: tzinfo | None) -> str:
    if story["closed_at"]:
        return f"Closed at {_moment(story['closed_at'], zone)}."
    if story["acknowledged_at"]:
        return f"Acknowledged at {_moment(story['acknowledged_at'], zone)}, and not closed yet."
    if story["acknowledge_by"] and story["state"] != "discarded" and not story["erased"]:
        escalated = ", and it has been escalated" if story["escalation_count"] else ""
        return (
            f"Nobody has acknowledged it{escalated}. Its deadline: {_moment(story['acknowledge_by'], zone)}."
        )
    return ""


def _moment(at: str, zone: tzinfo | None) -> str:
    return f"{datetime.fromisoformat(at).astimezone(zone):%Y-%m-%d %H:%M:%S %Z}"


def _standing(story: Json, zone: tzinfo | None) -> str:
    match story["state"]:
        case "sent" if story["feedback"]:
            return (
                f"Sent: accepted by the provider, which later reported that {_FEEDBACK[story['feedback']]}."
            )
        case "sent" if any(event["type"] == "MarkedSent" for event in story["events"]):
            return "Sent: its outcome was unknown, and was later settled as accepted by the provider."
        case "sent":
            return "Sent: accepted by the provider, which has not said whether it reached the mailbox."
        case "deferred":
            due = _moment(story["next_attempt_at"], zone)
            return f"Deferred: it is not sent yet, and is due at {due}.{_now(story)}"
        case "failed" if story["reason"] == "lost":
            return f"Failed: {in_words('lost')}. It cannot be sent, so the visitor must send it again."
        case "failed":
            return f"Failed: {in_words(story['reason'])}. It is kept, and goes only if someone acts."
        case "quarantined" if any(event.get("past_allowance") for event in story["events"]):
            return f"Quarantined: {_PAST_ALLOWANCE}. It goes only if someone replays it, so read it now."
        case "quarantined" if story["reason"] == _UNJUDGED:
            return "Quarantined: the spam check could not judge it. It goes only if someone replays it."
        case "quarantined":
            return "Quarantined: it looks like spam. It goes only if someone replays it."
        case "discarded" if any(e["type"] == "Discarded" and e["in_doubt"] for e in story["events"]):
            return "Discarded: it is not tried again, but the provider may have taken an earlier attempt."
        case "discarded":
            return "Discarded: it was withdrawn, and will not be sent."
        case _:
            return f"Pending: it is safely stored, and not sent yet.{_now(story)}"


def entries(story: Json) -> list[tuple[str, str, str]]:
    """Each event and each wait worth a mention, in order: its time, its sentence, and its type or "Wait"."""
    forwards = {
        each["ref"] for each in (*story["events"], *story["linked_events"]) if each["type"] == "Forwarded"
    }
    times = accumulate((event["at"] or story["accepted_at"] for event in story["events"]), max)
    timed = [*zip(times, story["events"], strict=True), *_linked_in_order(story)]
    told = [
        (at, _about(event) + describe(event), event["type"])
        for at, event in timed
        if event["type"] != "Linked" or event["ref"] not in forwards
    ]
    told += [
        (wait["from"], f"Waited {length(wait['seconds'] * 1000)}: {wait['detail']}.", "Wait")
        for wait in story["waits"]
        if wait["seconds"] >= NOTICEABLE_S or wait["kind"] == "deferral"
    ]
    return sorted(told, key=lambda entry: entry[0])


def _linked_in_order(story: Json) -> Iterator[tuple[str, Json]]:
    """Whatever the clocks say, none comes before the link to its delivery or an earlier event of that one."""
    floors = {each["ref"]: each["at"] for each in story["events"] if each["type"] == "Linked"}
    for event in story["linked_events"]:
        whose = event.get("linked", story)["id"]
        floors[whose] = max(floors.get(whose, story["accepted_at"]), event["at"] or "")
        yield floors[whose], event


def _about(event: Json) -> str:
    if linked := event.get("linked"):
        return _LINKED.get(linked["cause"], f"The {linked['cause']} to {linked['queue']}") + ". "
    return ""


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
            return f"Sent: accepted by the provider as {event['provider_message_id']}.{again}{but}"
        case "Failed":
            reply = reply_in_words(event["status"], event["error_name"])
            return f"Failed ({event['reason']}): {in_words(event['reason'])}{f' ({reply})' if reply else ''}."
        case "Quarantined" if event["past_allowance"]:
            return f"Quarantined ({event['reason']}): {_PAST_ALLOWANCE}."
        case "Quarantined" if event["reason"] == _UNJUDGED:
            return f"Quarantined, since the spam check could not judge it ({_UNJUDGED})."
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
        case "Feedback":
            whom = f" ({', '.join(event['recipients'])})" if event["recipients"] else ""
            return f"The provider reported that {_FEEDBACK.get(event['feedback'], event['feedback'])}{whom}."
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


def _facts(story: Json) -> Iterator[str]:
    facts = {
        **({"Reference": story["reference"]} if story["reference"] else {}),
        "Queue": f"{story['queue']}, owned by {story['owner']}",
        "Recipients": ", ".join(story["recipients"]),
        "Rule": story["rule"],
        "Template": story["template_revision"],
        "Settings": story["settings_revision"],
        "Attempts": story["attempt_count"],
        **({"Case": story["case_id"]} if story["case_id"] else {}),
    }
    linked = [("Linked", "{id} ({cause}, {queue}, {state})".format(**each)) for each in story["linked"]]
    for label, value in [*facts.items(), *linked, *story["audit_fields"].items()]:
        yield f"  {label:<11} {value}"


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


def _now(story: Json) -> str:
    return "".join(f" Latest wait: {wait['detail']}." for wait in story["waits"][-1:])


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
