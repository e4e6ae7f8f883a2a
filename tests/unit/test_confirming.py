"""What a filtered action sends to the API, around the question that it asks."""

from types import SimpleNamespace

import pytest
from msgspec import to_builtins
from typer.testing import CliRunner

from waybill.admin.actions import Ticket
from waybill.audit.filters import Filters, as_of
from waybill.cli import app, client, register_commands


@pytest.mark.parametrize(
    ("targets", "answer", "carried_out"), [(0, "", []), (1, "n\n", []), (1, "y\n", ["then"])]
)
def test_only_what_was_counted_and_agreed_to_is_carried_out(monkeypatch, targets, answer, carried_out):
    sent = []

    def call(path, body):
        sent.append(body)
        return to_builtins(Ticket(action="discard", dry_run=True, counted_at="then", targets=targets))

    monkeypatch.setattr(client, "Admin", lambda config: SimpleNamespace(call=call, zoned=dict))
    register_commands()
    CliRunner().invoke(app, ["discard", "--state", "failed", "--reason", "spam"], input=answer)
    plan, *rest = sent
    assert (plan["dry_run"], [body.get("counted_at") for body in rest]) == (True, carried_out)


@pytest.mark.parametrize(
    ("typed", "since", "until"),
    [
        ({}, "", "2027-01-05T12:00:00.000Z"),
        ({"until": "2027-01"}, "", "2027-01-05T12:00:00.000Z"),
        ({"since": "2h", "until": "1h"}, "2027-01-05T10:00:00.000Z", "2027-01-05T11:00:00.000Z"),
    ],
)
def test_a_confirmed_action_selects_the_period_that_was_counted(typed, since, until):
    a_day_later = 1_799_236_800_000
    chosen = as_of(Filters(**typed), "2027-01-05T12:00:00.000Z", a_day_later)
    assert (chosen.since, chosen.until) == (since, until)
