"""Lays out the top row of the timeline: each delivery of a case, and what people did about it."""

from itertools import pairwise

from msgspec import Struct

from waybill.admin.console.templating import seconds_between
from waybill.schemas.clickhouse import Row

_CAUSES = {
    "forward": ("Forwarded", "info"),
    "copy": ("Copied", "plain"),
    "escalation": ("Escalated", "warn"),
    "receipt": ("Receipt", "plain"),
    "closing": ("Closing note", "plain"),
}
_EVENTS = {
    "Acknowledged": ("Acknowledged", "good"),
    "Closed": ("Closed", "good"),
    "Reopened": ("Reopened", "warn"),
    "Disowned": ("Not ours", "warn"),
    "EscalationEnded": ("Nobody else was told", "bad"),
}


class CaseStep(Struct):
    at: str
    title: str
    tone: str
    delivery: Row | None = None
    actor: str = ""
    seconds_before: float = 0  # since the step before


def case_steps(first: Row) -> list[CaseStep]:
    """From the story of a case's first delivery. A response comes before the delivery that it causes."""
    later = [
        CaseStep(event["at"], *_EVENTS[event["type"]], actor=event.get("actor", ""))
        for event in first["events"]
        if event["type"] in _EVENTS
    ]
    later += [CaseStep(link["at"], *_CAUSES[link["cause"]], link) for link in first["linked"]]
    steps = [
        CaseStep(first["accepted_at"], "Received", "info", first),
        *sorted(later, key=lambda step: step.at),
    ]
    for before, step in pairwise(steps):
        step.seconds_before = seconds_between(before.at, step.at)
    return steps
