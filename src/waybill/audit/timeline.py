"""`why`'s JSON as plain text, for someone who has never heard of Kafka. It imports nothing heavy."""

from collections.abc import Iterator
from datetime import datetime, tzinfo
from itertools import accumulate

from waybill.audit.event_sentences import FEEDBACK, PAST_ALLOWANCE, UNJUDGED, Json, describe
from waybill.audit.wording import in_words, length

NOTICEABLE_S = 0.25  # an ordinary turn in the queue, or an attempt, that is shorter gets no line
_LINKED = {"receipt": "For the receipt", "closing": "For the closing note"}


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
    if story["acknowledge_by"] and not story["erased"]:
        escalated = ", and it has been escalated" if story["escalation_count"] else ""
        return (
            f"Nobody has acknowledged it{escalated}. Its deadline: {_moment(story['acknowledge_by'], zone)}."
        )
    return ""


def _moment(at: str, zone: tzinfo | None) -> str:
    return f"{datetime.fromisoformat(at).astimezone(zone):%Y-%m-%d %H:%M:%S %Z}"


def _standing(story: Json, zone: tzinfo | None) -> str:
    match story["state"]:
        case "sent" if story["feedback"] == "suppressed":  # by Waybill or by the provider
            return "Sent: accepted by the provider, but withheld from an address that is suppressed."
        case "sent" if story["feedback"]:
            return f"Sent: accepted by the provider, which later reported that {FEEDBACK[story['feedback']]}."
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
            return f"Quarantined: {PAST_ALLOWANCE}. It goes only if someone replays it, so read it now."
        case "quarantined" if story["reason"] == UNJUDGED:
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
        (at, _told(event), event["type"])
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
    floors: dict[str, str] = {each["ref"]: each["at"] for each in story["events"] if each["type"] == "Linked"}
    for event in story["linked_events"]:
        whose = event.get("linked", story)["id"]
        floors[whose] = max(floors.get(whose) or story["accepted_at"], event["at"] or "")
        yield floors[whose], event


def _told(event: Json) -> str:
    sentence = describe(event)
    if not (linked := event.get("linked")):
        return sentence
    whose = _LINKED.get(linked["cause"], f"In the {linked['queue']} queue")
    return f"{whose}, {sentence[0].lower()}{sentence[1:]}"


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
    linked = [
        ("Linked", "{id}: {cause}, in the {queue} queue, {state}".format(**each)) for each in story["linked"]
    ]
    for label, value in [*facts.items(), *linked, *story["audit_fields"].items()]:
        yield f"  {label:<11} {value}"


def _now(story: Json) -> str:
    return "".join(f" Latest wait: {wait['detail']}." for wait in story["waits"][-1:])
