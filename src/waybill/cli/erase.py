"""`waybill erase`, and `waybill erasures`, which opens its receipts again."""

import sys
from typing import Annotated, Any
from urllib.parse import quote

import typer

from waybill.cli.act import Yes
from waybill.cli.app import DEFAULT_CONFIG, Config, DryRun, Json, Reason, app
from waybill.cli.printing import confirm, local_time, print_json, say, table
from waybill.errors import SettingsError


@app.command()
def erase(
    reason: Reason,
    ids: Annotated[
        list[str] | None, typer.Argument(metavar="ID", help="The forms' ids or references.")
    ] = None,
    email: Annotated[
        str | None, typer.Option(metavar="ADDRESS", help="The address that the person gave.")
    ] = None,
    dry_run: DryRun = False,
    yes: Yes = False,
    config: Config = DEFAULT_CONFIG,
    as_json: Json = False,
) -> None:
    """Erase the content and files of one person, or of some forms, and withdraw any that are waiting.

    On a terminal it asks first.
    """
    from waybill.cli.client import Admin

    if email is not None and not email.strip():
        raise SettingsError("--email is empty. Give it an address, or leave it out.")
    admin, order = (
        Admin(config),
        {"email": email or "", "ids": ids or [], "reason": reason, "dry_run": dry_run},
    )
    if sys.stdin.isatty() and not (dry_run or yes):
        preview = admin.call("erasures", order | {"dry_run": True})
        if preview["deliveries"] or preview["held"]:
            confirm(_receipt(preview))
        order["deliveries"] = preview["deliveries"]
    receipt = admin.call("erasures", order)
    print_json(receipt) if as_json else say(_receipt(receipt))


@app.command()
def erasures(
    receipt_id: Annotated[
        str, typer.Argument(metavar="RECEIPT", help="A receipt's id.", show_default=False)
    ] = "",
    config: Config = DEFAULT_CONFIG,
    as_json: Json = False,
) -> None:
    """List the receipts of erasures, newest first, or show one again."""
    from waybill.cli.client import Admin

    found = Admin(config).call(f"erasures/{quote(receipt_id, safe='')}" if receipt_id else "erasures")
    if as_json:
        print_json(found)
    elif receipt_id:
        say(_receipt(found))
    elif found:
        print(table(("RECEIPT", "WHEN", "BY", "ERASED", "HELD", "REASON"), map(_listed, found)))
    else:
        print("Nothing has been erased.")


def _listed(receipt: dict[str, Any]) -> tuple[object, ...]:
    counts = (f"{len(receipt[key]):,}" for key in ("deliveries", "held"))
    return receipt["receipt_id"], local_time(receipt["at"]), receipt["actor"], *counts, receipt["reason"]


def _receipt(receipt: dict[str, Any]) -> str:
    from waybill.admin.wording import may_still_go

    lines = [
        *may_still_go(receipt),
        *_erased(receipt),
        *_section("Not erased yet, since a legal hold keeps them:", receipt["held"]),
        *(
            [f"The last byte leaves Waybill's disks by {local_time(by)}."]
            if (by := receipt["gone_by"])
            else []
        ),
        *_section("What delays the erasure:", receipt["delayed_by"]),
        *_section("Beyond Waybill's reach:", receipt["beyond_reach"]),
        *_section(
            "Other forms mention the address. Read each with `waybill show`, and erase by id any that should go:",
            receipt["mentions"],
        ),
    ]
    if receipt["receipt_id"]:
        issued = f"{local_time(receipt['at'])}, by {receipt['actor']}: {receipt['reason']}"
        lines.append(f"Receipt {receipt['receipt_id']}, {issued}")
    return "\n".join(lines)


def _erased(receipt: dict[str, Any]) -> list[str]:
    if not receipt["gone_by"]:
        return [] if receipt["held"] else ["Waybill holds no content from that address."]
    states = ", ".join(f"{count:,} {state}" for state, count in receipt["states"].items())
    count, files = len(receipt["deliveries"]), receipt["files"]
    erased = (
        f"{'To be erased' if receipt['dry_run'] else 'Erased'}: the content of {count:,} "
        f"{'delivery' if count == 1 else 'deliveries'} ({states}), and {files:,} file{'s' * (files != 1)}. "
        "The audit trail holds no content, and stays whole."
    )
    waiting = "The workers have not withdrawn them all yet. They will, before they make another attempt."
    return [
        *(_section(erased, receipt["deliveries"]) or ["There is nothing new to erase."]),
        *([f"Already erased: {len(receipt['erased_before']):,}."] if receipt["erased_before"] else []),
        *([] if receipt["applied"] else [waiting]),
    ]


def _section(heading: str, items: list[str]) -> list[str]:
    return [heading, *(f"  {item}" for item in items)] if items else []
