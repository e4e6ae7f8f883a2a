"""The table of transitions, what follows from it, and the page that draws it."""

from collections import defaultdict
from pathlib import Path
from typing import get_args

import pytest

from waybill.domain.commands import CASE_ACTIONS, Action
from waybill.domain.events import Event, Step
from waybill.domain.lifecycle import FINAL, TRANSITIONS, Phase, allows

PAGE = Path(__file__).parents[2] / "docs" / "architecture.md"


def diagram():
    steps = defaultdict(dict)
    for row in TRANSITIONS:
        for before in row.before:
            steps[before, row.after][row.step.__name__] = None
    arrows = [f"    {a} --> {b}: {', '.join(steps[a, b])}" for a in Phase for b in Phase if (a, b) in steps]
    return "\n".join(
        ["```mermaid", "stateDiagram-v2", "    [*] --> waiting: DeliveryRequested", *arrows, "```"]
    )


def test_the_page_draws_the_table():
    assert diagram() in PAGE.read_text(), f"Put this in {PAGE.name}:\n{diagram()}"


def test_every_step_and_every_action_on_a_delivery_has_a_row():
    assert {row.step for row in TRANSITIONS} == {kind for kind in get_args(Event) if issubclass(kind, Step)}
    assert {row.by for row in TRANSITIONS} - {None} == set(Action) - set(CASE_ACTIONS)


def test_only_sent_and_discarded_are_final():
    assert {"sent", "discarded"} == FINAL


@pytest.mark.parametrize(
    ("state", "reason", "erased", "allowed"),
    [
        ("deferred", "rate_limited", False, "replay reassign discard erase"),
        ("quarantined", "honeypot", False, "replay reassign discard expire erase"),
        ("failed", "rejected", False, "replay reassign discard erase"),
        ("failed", "lost", False, "discard erase"),
        ("failed", "outcome_unknown", False, "mark_sent send_again erase"),
        ("failed", "outcome_unknown", True, "discard mark_sent erase"),
        ("sent", "", False, "erase"),
    ],
)
def test_what_an_operator_may_do(state, reason, erased, allowed):
    assert {action for action in Action if allows(action, state, reason, erased=erased)} == set(
        allowed.split()
    )
