"""The rules for whether a form was in time. Pure: no store, no clock.

A delivery is judged by the first thing that went wrong, so nothing that is done later can undo a miss.
"""

from collections.abc import Mapping, Sequence
from enum import StrEnum
from itertools import pairwise
from typing import NamedTuple

from msgspec import Struct

Objectives = Mapping[tuple[str, str], int]
"""In milliseconds, by settings revision and queue. The present ones are under the revision ""."""

_OPENING = ("DeliveryRequested", "Replayed", "Reassigned")
_REMARKS = ("Forwarded", "Feedback")


class Outcome(StrEnum):
    MET = "met"
    MISSED = "missed"
    UNDECIDED = "undecided"
    WITHHELD = "withheld"
    FORWARD = "forward"  # not a form of its own: it counts with its original
    LINKED = "linked"  # a copy, an escalation or a receipt, which does not count
    API = "api"  # an email from the send API, which is no form


class Fact(Struct, frozen=True, gc=False):
    """An event that bears on the verdict."""

    delivery_id: str
    type: str
    at: int
    queue: str
    ref: str
    send_at: int
    settings_revision: str
    quarantined: bool
    fault: str  # why it failed, or did not reach a mailbox


class Verdict(NamedTuple):
    outcome: str
    queue: str  # which it counts in: for a miss, the one that owned it then
    objective_ms: int
    cause: str = ""  # of a miss; empty for a late one until its waits have been read
    missed_at: int = 0
    missed_by: str = ""  # the form's own id, or a forward's


def judge(form: str, facts: Mapping[str, Sequence[Fact]], objectives: Objectives, now: int) -> Verdict:
    """`facts` has each delivery's steps in order and then its remarks. A forward's miss is its form's."""
    verdicts = [_judge_one(facts[each], objectives, now) for each in _with_forwards(form, facts)]
    misses = [verdict for verdict in verdicts if verdict.outcome == Outcome.MISSED]
    return min(misses, key=lambda miss: miss.missed_at, default=verdicts[0])


def _with_forwards(form: str, facts: Mapping[str, Sequence[Fact]]) -> list[str]:
    found = [form]
    for each in found:
        found += {fact.ref for fact in facts[each] if fact.type == "Forwarded" and fact.ref in facts} - {
            *found
        }
    return found


def _judge_one(facts: Sequence[Fact], objectives: Objectives, now: int) -> Verdict:
    steps = [fact for fact in facts if fact.type not in _REMARKS]
    first = steps[0]
    for step, following in pairwise([*steps, None]):
        assert step is not None
        objective = _objective(first, step.queue, objectives)
        deadline = max(first.at, first.send_at) + objective
        if step.fault:
            return Verdict(Outcome.MISSED, step.queue, objective, step.fault, step.at, first.delivery_id)
        if _is_open(step) and (following.at if following else now) > deadline:
            return Verdict(
                Outcome.MISSED, step.queue, objective, "", max(deadline, step.at), first.delivery_id
            )
    last = steps[-1]
    if bounce := next((fact for fact in facts if fact.fault), None):
        return Verdict(Outcome.MISSED, last.queue, objective, bounce.fault, bounce.at, first.delivery_id)
    unsent = Outcome.UNDECIDED if _is_open(last) else Outcome.WITHHELD
    return Verdict(Outcome.MET if last.type == "Sent" else unsent, last.queue, objective)


def _is_open(step: Fact) -> bool:
    return step.type in _OPENING and not step.quarantined


def _objective(first: Fact, queue: str, objectives: Objectives) -> int:
    """From the settings that accepted it. In a queue that they lacked, it keeps the one that it had.

    Only another producer's form, which names no settings that the audit has, takes the present one.
    """
    revision = first.settings_revision
    known = ((revision, queue), (revision, first.queue), ("", queue))
    return next((objectives[key] for key in known if key in objectives), 0)
