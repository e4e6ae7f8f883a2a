"""What a filtered action sends to the API, around the question that it asks."""

from types import SimpleNamespace

import pytest
from msgspec import to_builtins
from typer.testing import CliRunner

from waybill.admin.operations.request import Ticket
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
