"""What a filtered action sends to the API, around the question that it asks."""

import os
import sys
from contextlib import suppress
from types import SimpleNamespace

import pytest
from msgspec import to_builtins
from typer.testing import CliRunner

from waybill.admin.operations.action_request import Ticket
from waybill.admin.operations.erase import Receipt, Unstoppable
from waybill.cli import app, client, register_commands
from waybill.cli.erase import erase
from waybill.errors import WaybillError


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


@pytest.mark.parametrize(("answer", "erased"), [(b"n\n", []), (b"y\n", [["HERS"]])])
def test_on_a_terminal_an_erasure_warns_first_and_confirms_just_what_it_showed(
    monkeypatch, capsys, answer, erased
):
    sent, going = [], [Unstoppable("HERS", ("desk@example.com",), "shared")]

    def call(path, body):
        sent.append(body)
        receipt = Receipt(
            dry_run=body["dry_run"], may_still_go=going, deliveries=["HERS"], gone_by="2027-01-05"
        )
        return to_builtins(receipt)

    monkeypatch.setattr(client, "Admin", lambda config: SimpleNamespace(call=call))
    keyboard, terminal = os.openpty()
    with open(keyboard, "wb", 0) as typing, open(terminal) as stdin, suppress(WaybillError):
        monkeypatch.setattr(sys, "stdin", stdin)
        typing.write(answer)
        erase("ann@example.org", "asked")
    assert capsys.readouterr().err.startswith("HERS may still be sent, to desk@example.com")
    assert [body["deliveries"] for body in sent if not body["dry_run"]] == erased
