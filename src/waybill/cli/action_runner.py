"""Runs an action from the command line: preview, confirm, wait for the workers, and say what happened."""

import time
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

import typer

from waybill.cli.printing import confirm, print_json, progress_bar, say
from waybill.cli.selecting import NO_MATCH, Which
from waybill.errors import SettingsError

if TYPE_CHECKING:
    from waybill.cli.client import Admin

_STALLED_S = 60
_ADVICE = {
    "needs_choice": "replay --mark-sent or --send-again",
    "recipients_changed": "give --recipients current, or --recipients pinned",
    "quarantined": "give its id, or --include quarantined",
    "handled": "give its id, or --include handled",
}


def run_action(
    config: Path, which: Which, order: dict[str, Any], dry_run: bool, yes: bool, as_json: bool
) -> None:
    from waybill.cli.client import Admin

    if not dry_run and not order["reason"].strip():
        raise SettingsError("Give --reason TEXT. The audit records it, and `why` shows it.")
    admin = Admin(config)
    order["which"] = admin.zoned(which)
    must_ask = which and not (dry_run or yes or "ids" in which)
    ticket = _confirmed(admin, order) if must_ask else admin.call("actions", {**order, "dry_run": dry_run})
    result: dict[str, Any] = (
        _await_workers(admin, ticket) if ticket["parts"] else {"done": True, "applied": 0, "refused": {}}
    )
    print_json(ticket | result) if as_json else say(_plan(ticket) if dry_run else _outcome(ticket, result))
    changed = ticket["targets"] if dry_run or not result["done"] else result["applied"]
    left_for = {*ticket["skipped"], *result["refused"]}
    as_wanted = ticket["matched"] and left_for <= set(ticket["as_wanted"])
    raise typer.Exit(0 if changed or ticket["forwarded"] or as_wanted else 1)


def _confirmed(admin: "Admin", order: dict[str, Any]) -> Any:
    """With nothing to ask about nothing is sent, since a second look could find what nobody agreed to."""
    plan = admin.call("actions", {**order, "dry_run": True})
    if not plan["targets"] and not plan["forwarded"]:
        return plan | {"dry_run": False}
    confirm(_plan(plan))
    return admin.call("actions", {**order, "counted_at": plan["counted_at"]})


def _await_workers(admin: "Admin", ticket: dict[str, Any]) -> dict[str, Any]:
    """Gives up when there is no worker to wait for, or nothing has happened for a minute."""
    path, applied, moved_at = f"commands/{ticket['command_id']}?parts={ticket['parts']}", 0, time.monotonic()
    with progress_bar("Applying") as advance:
        while not (result := admin.call(path))["done"]:
            advance(result["applied"], ticket["targets"])
            if result["applied"] != applied:
                applied, moved_at = result["applied"], time.monotonic()
            idle = time.monotonic() - moved_at
            if idle > _STALLED_S or (idle > 2 and admin.call("status")["unowned_shards"]):
                break
            time.sleep(0.2)
    return dict(result)


def _plan(plan: dict[str, Any]) -> str:
    from waybill.admin.wording import cautions

    lines = _totals(plan, plan["targets"], lambda done: f"To be {done.lower()}")
    more = " ..." if plan["targets"] + plan["forwarded"] > len(plan["sample"]) else ""
    lines += [f"  {' '.join(plan['sample'])}{more}"] if plan["sample"] else []
    lines += [*_recipients(plan), *cautions(plan), *_left_alone(plan, plan["skipped"])]
    return "\n".join(lines) if plan["matched"] else NO_MATCH


def _outcome(ticket: dict[str, Any], result: dict[str, Any]) -> str:
    from waybill.admin.wording import detours

    lines = _totals(ticket, result["applied"], str)
    if result["applied"] or ticket["forwarded"] or not result["done"]:
        lines += _recipients(ticket, counted=not result["refused"]) + detours(ticket)
    if not result["done"]:
        lines.append(
            f"The workers have not yet applied this to all {ticket['targets']:,}. It is stored, and they will "
            "when they run. There is no need to repeat it."
        )
    lines += _left_alone(ticket, ticket["skipped"]) + _left_alone(ticket, result["refused"])
    return "\n".join(lines) if ticket["matched"] else NO_MATCH


def _totals(ticket: dict[str, Any], count: int, label: Callable[[str], str]) -> list[str]:
    own = [f"{label(ticket['done_as'])}: {count:,}."]
    forwarded = [f"{label('Forwarded')}: {ticket['forwarded']:,}."] if ticket["forwarded"] else []
    return own + forwarded if ticket["targets"] or not forwarded else forwarded


def _recipients(ticket: dict[str, Any], *, counted: bool = True) -> list[str]:
    """The counts are from before the workers had their say."""
    if counted:
        return [f"Addressed to {to}: {count:,}." for to, count in ticket["recipients"].items()]
    return (
        [f"Those that go are addressed to {' or '.join(ticket['recipients'])}."]
        if ticket["recipients"]
        else []
    )


def _left_alone(ticket: dict[str, Any], counts: dict[str, int]) -> list[str]:
    from waybill.admin.wording import LEFT_ALONE

    advice = _ADVICE | ({"sent": _ADVICE["handled"]} if ticket["action"] == "reassign" else {})
    lines = []
    for why, count in counts.items():
        lines.append(
            f"Left alone: {count:,}, {LEFT_ALONE[why]}{f' ({advice[why]})' if why in advice else ''}."
        )
        lines += map(_readdressed, ticket["recipients_changed"] if why == "recipients_changed" else ())
    return lines


def _readdressed(change: dict[str, Any]) -> str:
    current = change["current"] or "nobody, since the queue has left the settings"
    return f"  {change['count']:,} pinned to {change['pinned']}; current: {current}."
