"""Judges a run by the providers' own ledgers."""

import asyncio
import json
import re
from collections import Counter, defaultdict
from contextlib import suppress
from itertools import pairwise

from tests.chaos.feed import judge_feed
from tests.chaos.rig import DEADLINE_S
from tests.support.waiting import wait_until
from waybill.adapters.files import FileStore
from waybill.config.intake import FileSettings
from waybill.content.store import ContentStore

_NUMBER = re.compile(rb"chaos-(\d+)-form")
_SMTP_ID = re.compile(rb"X-Waybill-Delivery-Id: (\S+)")


def judge(rig, acknowledged):
    """Gives the figures, and the breaches by kind."""
    rows = {row["delivery_id"]: row for row in _lines(rig.site.run("export", "--format", "jsonl"))}
    events = _lines(rig.site.run("events"))
    first_of = {event["ref"]: event["delivery_id"] for event in events if event["type"] == "Duplicate"}
    delivery_of = {number: first_of.get(reference, reference) for number, reference in acknowledged.items()}
    steps = defaultdict(list)
    for event in sorted((event for event in events if "seq" in event), key=lambda event: event["seq"]):
        steps[event["delivery_id"]].append(event)

    received = [(email.raw, email.delivery_id, email.id) for email in (*rig.main.emails, *rig.resend.emails)]
    received += [
        (
            email.message.get_body(("plain",)).get_content().encode(),
            _SMTP_ID.search(email.raw)[1].decode(),
            None,
        )
        for email in rig.smtp.emails
        if _SMTP_ID.search(email.raw)  # an alert has none
    ]
    escalations = {key: row for key, row in rows.items() if row["cause"] == "escalation"}
    copies = Counter(int(_NUMBER.search(raw)[1]) for raw, key, _ in received if key not in escalations)
    escalated = Counter(int(_NUMBER.search(raw)[1]) for raw, key, _ in received if key in escalations)
    message_ids = {delivery_id: message_id for _, delivery_id, message_id in received}
    unknown = {key for key, row in rows.items() if row["reason"] == "outcome_unknown"}
    parked_as_lost = {key for key, row in rows.items() if row["reason"] == "lost"}
    excused = unknown | parked_as_lost
    cut_retries = parked_as_lost - set(delivery_of.values())  # written, but the visitor had no answer
    repairs = [event for event in events if event["type"] == "LogDamaged"]
    reissues = Counter(event["delivery_id"] for event in events if event["type"] == "Reissued")
    sent = {key for key, row in rows.items() if row["state"] == "sent"}
    fed, feed_breaches = judge_feed(rig.cluster)
    breaches = {
        **feed_breaches,
        **_escalation_breaches(rig, events),
        "escalation doubled": [
            number
            for number, total in escalated.items()
            if total > 1 and not reissues.keys() & escalations.keys()
        ],
        "escalation lost": list(escalations.keys() - message_ids.keys() - excused),
        "not in the content store": _not_stored(
            rig, {n: key for n, key in delivery_of.items() if key not in parked_as_lost}
        ),
        "lost": [n for n, key in delivery_of.items() if not copies[n] and key not in excused],
        "doubled": [number for number, total in copies.items() if total > 1 + reissues[delivery_of[number]]],
        "damage that replicas should have hidden": repairs if rig.brokers > 1 else [],
        "damage went unreported": [] if repairs or rig.brokers > 1 else ["log"],
        "lost with no damage": [] if repairs else list(parked_as_lost),
        "early": [key for provider in (rig.main, rig.resend) for key in _early(provider, steps, rig)],
        "not one delivery each": list(
            (rows.keys() - escalations.keys() - cut_retries) ^ set(delivery_of.values())
        ),
        "audit and ledger differ": [*(sent ^ (message_ids.keys() - unknown))]
        + [key for key in sent if message_ids.get(key) not in (None, rows[key]["provider_message_id"])],
        "steps missing or repeated": [
            key
            for key, own in steps.items()
            if [step["seq"] for step in own] != list(range(1, len(own) + 1)) and not _was_salvaged(own)
        ],
        "early by SMTP": [
            key for key, own in steps.items() if rows[key]["provider"] == "relay" and _began_early(own)
        ],
        "nothing failed over": [] if any(event["type"] == "FailedOver" for event in events) else ["main"],
        "unknown with no doubt": [key for key in unknown if _doubt(steps[key]) is None],
    }
    figures = {
        "acknowledged": len(acknowledged),
        "received": {
            "iresendly": len(rig.main.emails),
            "resend": len(rig.resend.emails),
            "smtp": len(rig.smtp.emails),
        },
        "escalations": len(escalations),
        "feed records": fed,
        "repeats linked": len(first_of),
        "failed over": sum(event["type"] == "FailedOver" for event in events),
        "deferrals": dict(Counter(_cause(event) for event in events if event["type"] == "Deferred")),
        "unknown outcomes": dict(Counter(_doubt(steps[key]) for key in unknown)),
        "repairs": len(repairs),
        "parked as lost": len(parked_as_lost),
        "unknown, but received": len(unknown & message_ids.keys()),
    }
    return figures, {kind: found for kind, found in breaches.items() if found}


def _escalation_breaches(rig, events):
    emergencies = {
        e["delivery_id"]: e["at"]
        for e in events
        if e["type"] == "DeliveryRequested" and e["queue"] == "emergency"
    }
    links = [event for event in events if event["type"] == "Linked" and event["cause"] == "escalation"]
    counts = Counter(link["delivery_id"] for link in links)
    return {
        "escalated twice, or with no deadline": [
            key for key, n in counts.items() if n > (key in emergencies)
        ],
        "never escalated": list(emergencies.keys() - counts.keys()) if rig.brokers > 1 else [],
        "escalated early": [
            link["ref"]
            for link in links
            if link["reason"] == "unacknowledged"
            and link["at"] < emergencies.get(link["delivery_id"], 0) + DEADLINE_S * 1_000
        ],
    }


def _not_stored(rig, delivery_of):
    missing = dict(delivery_of)

    def has_all():
        store = ContentStore(FileStore(FileSettings(), rig.data_dir, area="content"))
        kept = asyncio.run(store.read(missing.values()))
        for number, key in list(missing.items()):
            if key in kept and f"chaos-{number}-form" in {field.value for field in kept[key].content.fields}:
                del missing[number]
        return not missing

    with suppress(AssertionError):  # what is still missing is a breach
        wait_until(has_all, 700, interval=3)
    return list(missing)


def _lines(text):
    return [json.loads(line) for line in text.splitlines()]


def _cause(event):
    return "interrupted" if event["error_name"] == "interrupted" else event["reason"]


def _doubt(steps):
    """The only ways, within a day, for an outcome to be unknown."""
    *earlier, failed = steps
    if failed["error_name"] == "log_damaged":
        return "the log lost its request"
    if failed["provider"] == "relay" and not failed["status"]:
        return (
            "SMTP: worker died in mid-send" if failed["error_name"] == "interrupted" else "SMTP: reply lost"
        )
    if failed["status"] == 403 and any(step.get("in_doubt") for step in earlier):
        return "in doubt, then its key remembered a suspension"
    return None


def _was_salvaged(steps):
    """A repair leaves room for steps that the log may have lost."""
    return steps[-1].get("reason") == "lost" or steps[-1].get("error_name") == "log_damaged"


def _began_early(steps):
    return any(b["type"] == "Attempted" and b["at"] < a.get("next_attempt_at", 0) for a, b in pairwise(steps))


def _early(provider, steps, rig):
    """Attempts can fail to arrive but not the reverse, so the nth arrival under a key is at best the nth attempt."""
    name = "main" if provider is rig.main else "second"
    allowed = defaultdict(dict)
    for own in steps.values():
        due = 0
        for step in own:
            due = step.get("next_attempt_at", due)
            if step["type"] == "Attempted" and step["provider"] == name:
                times = allowed[step["request_key"]]
                times[step["at"]] = max(due, times.get(step["at"], 0))
    arrivals = defaultdict(list)
    for request in provider.requests:
        if request.method == "POST" and not request.key.startswith("alert-"):
            arrivals[request.key].append(request.at * 1000)
    for key, times in arrivals.items():
        earliest = [due for _, due in sorted(allowed[key].items())]
        if len(times) > len(earliest) or any(at < due for at, due in zip(times, earliest, strict=False)):
            yield key
