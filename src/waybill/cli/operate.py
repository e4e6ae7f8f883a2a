"""Commands that change things: `pause`, `resume`, `replay`, `reassign`, `discard` and `erase`."""

import sys
import time
from datetime import UTC, datetime
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from waybill.cli.app import DEFAULT_CONFIG, Config, Json, app
from waybill.cli.printing import local_time, print_json, progress_bar, say
from waybill.cli.selecting import Which, with_filters
from waybill.errors import SettingsError, WaybillError

if TYPE_CHECKING:
    from waybill.cli.client import Admin

Queue = Annotated[str, typer.Argument(metavar="QUEUE")]
Reason = Annotated[str, typer.Option(metavar="TEXT", help="Why. The audit keeps it, so name no visitor.")]
DryRun = Annotated[bool, typer.Option("--dry-run", help="Say what it would do, and do nothing.")]
Yes = Annotated[bool, typer.Option("--yes", "-y", help="Do not ask first.")]

_STALLED_S = 60
_DONE = {
    "replay": "Replayed",
    "reassign": "Reassigned",
    "discard": "Discarded",
    "mark_sent": "Marked as sent",
    "send_again": "Released to be sent again",
}
_AS_WANTED = {
    "replay": {
        "already sent",
        "still waiting to be sent",
        "already on the current template",
        "nothing to change",
    },
    "reassign": {"already in that queue", "already forwarded there", "nothing to change"},
    "discard": {"already discarded"},
}
"""Reasons for doing nothing that are no failure, so that a command can safely be run twice."""


@app.command()
def pause(
    queue: Queue,
    reason: Reason,
    lasting: Annotated[
        str, typer.Option("--for", metavar="DURATION", help="Resume by itself after, say, 2h.")
    ] = "",
    config: Config = DEFAULT_CONFIG,
    as_json: Json = False,
) -> None:
    """Stop sending from a queue. Its forms are still accepted, and nothing is lost."""
    from waybill.cli.client import Admin, segment

    done = Admin(config).call(f"queues/{segment(queue)}/pause", {"reason": reason, "lasting": lasting})
    until = f" until {local_time(done['until'])}" if done["until"] else ""
    print_json(done) if as_json else print(f"{done['queue']} is paused{until}.")
    if not done["stopped"]:
        raise WaybillError("The pause stands, but not every worker has confirmed it. See `waybill status`.")


@app.command()
def resume(
    queue: Queue,
    rate: Annotated[
        float | None, typer.Option(metavar="N", help="Emails a second until it has caught up.")
    ] = None,
    config: Config = DEFAULT_CONFIG,
    as_json: Json = False,
) -> None:
    """Restart a paused queue."""
    from waybill.cli.client import Admin, segment

    if rate is not None and not 0 < rate < float("inf"):
        raise SettingsError("--rate must be above 0. Leave it out to resume at full speed.")
    done = Admin(config).call(f"queues/{segment(queue)}/resume", {"rate": rate or 0})
    pace = f", at {rate:g} emails a second until it has caught up" if done["rate"] else ""
    text = (
        f"{done['queue']} is sending again{pace}."
        if done["was_paused"]
        else f"{done['queue']} was not paused."
    )
    print_json(done) if as_json else print(text)


@app.command()
@with_filters
def replay(
    which: Which,
    reason: Reason = "",
    template: Annotated[
        str | None,
        typer.Option(metavar="current", help="Take today's template. It corrects waiting ones too."),
    ] = None,
    mark_sent: Annotated[
        bool, typer.Option("--mark-sent", help="Settle an unknown outcome as sent.")
    ] = False,
    send_again: Annotated[
        bool, typer.Option("--send-again", help="Send an unknown outcome again. It may arrive twice.")
    ] = False,
    dry_run: DryRun = False,
    yes: Yes = False,
    config: Config = DEFAULT_CONFIG,
    as_json: Json = False,
) -> None:
    """Revive dead letters and quarantined forms, or settle unknown outcomes."""
    if template not in (None, "current"):
        raise SettingsError("--template takes one word: current.")
    if mark_sent and (send_again or template):
        raise SettingsError("--mark-sent sends nothing, so it goes with neither --send-again nor --template.")
    action = "mark_sent" if mark_sent else "send_again" if send_again else "replay"
    _act(
        config,
        which,
        {"action": action, "reason": reason, "current_template": bool(template)},
        dry_run,
        yes,
        as_json,
    )


@app.command()
@with_filters
def reassign(
    which: Which,
    to: Annotated[str, typer.Option(metavar="QUEUE", help="The new owner.")],
    reason: Reason = "",
    dry_run: DryRun = False,
    yes: Yes = False,
    config: Config = DEFAULT_CONFIG,
    as_json: Json = False,
) -> None:
    """Hand deliveries to another queue. What review has received, or what bounced, is forwarded once."""
    _act(config, which, {"action": "reassign", "reason": reason, "to": to}, dry_run, yes, as_json)


@app.command()
@with_filters
def discard(
    which: Which,
    reason: Reason = "",
    dry_run: DryRun = False,
    yes: Yes = False,
    config: Config = DEFAULT_CONFIG,
    as_json: Json = False,
) -> None:
    """Withdraw deliveries that have not been sent."""
    _act(config, which, {"action": "discard", "reason": reason}, dry_run, yes, as_json)


@app.command()
def erase(
    email: Annotated[str, typer.Option(metavar="ADDRESS", help="The address that the person gave.")],
    reason: Reason,
    dry_run: DryRun = False,
    config: Config = DEFAULT_CONFIG,
    as_json: Json = False,
) -> None:
    """Erase one person's content and files, and withdraw what of theirs is waiting."""
    from waybill.cli.client import Admin

    receipt = Admin(config).call("erasures", {"email": email, "reason": reason, "dry_run": dry_run})
    print_json(receipt) if as_json else say(_receipt(receipt))


def _act(config: Path, which: Which, order: dict[str, Any], dry_run: bool, yes: bool, as_json: bool) -> None:
    from waybill.cli.client import Admin

    if not dry_run and not order["reason"].strip():
        raise SettingsError("Give --reason TEXT. The audit records it, and `why` shows it.")
    admin = Admin(config)
    order["which"] = admin.zoned(which)
    if which and not (dry_run or yes or "ids" in which):
        # A form that arrives while the question is open was not counted, so it is left alone.
        order["which"].setdefault("until", datetime.now(UTC).isoformat())
        _confirm(admin.call("actions", {**order, "dry_run": True}))
    ticket = admin.call("actions", {**order, "dry_run": dry_run})
    result: dict[str, Any] = (
        _await_workers(admin, ticket) if ticket["parts"] else {"done": True, "applied": 0, "refused": {}}
    )
    print_json(ticket | result) if as_json else say(_plan(ticket) if dry_run else _outcome(ticket, result))
    changed = ticket["targets"] if dry_run or not result["done"] else result["applied"]
    as_wanted = ticket["matched"] and {*ticket["skipped"], *result["refused"]} <= _AS_WANTED.get(
        order["action"], set()
    )
    raise typer.Exit(0 if changed or ticket["forwarded"] or as_wanted else 1)


def _confirm(plan: dict[str, Any]) -> None:
    if not plan["targets"] and not plan["forwarded"]:
        return
    print(_plan(plan), "Go on? [y/N] ", sep="\n", end="", file=sys.stderr, flush=True)
    if sys.stdin.readline().strip().lower() not in ("y", "yes"):
        raise WaybillError("Nothing was changed. To act without being asked, give --yes.")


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
    lines = [f"To be {_DONE[plan['action']].lower()}: {plan['targets']:,}."]
    lines += [f"To be forwarded: {plan['forwarded']:,}."] if plan["forwarded"] else []
    more = " ..." if plan["targets"] + plan["forwarded"] > len(plan["sample"]) else ""
    lines += [f"  {' '.join(plan['sample'])}{more}"] if plan["sample"] else []
    return "\n".join([*lines, *_left_alone(plan["skipped"])]) if plan["matched"] else "No delivery matches."


def _outcome(ticket: dict[str, Any], result: dict[str, Any]) -> str:
    lines = [f"{_DONE[ticket['action']]}: {result['applied']:,}."]
    lines += [f"Forwarded: {ticket['forwarded']:,}."] if ticket["forwarded"] else []
    if not result["done"]:
        lines.append(
            f"The workers have not yet applied this to all {ticket['targets']:,}. It is stored, and they will "
            "when they run. There is no need to repeat it."
        )
    lines += _left_alone(ticket["skipped"]) + _left_alone(result["refused"])
    return "\n".join(lines) if ticket["matched"] else "No delivery matches."


def _left_alone(counts: dict[str, int]) -> list[str]:
    flags = " (replay --mark-sent or --send-again)"
    return [
        f"Left alone: {count:,}, {why}{flags * why.startswith('outcome unknown')}."
        for why, count in counts.items()
    ]


def _receipt(receipt: dict[str, Any]) -> str:
    if not receipt["gone_by"]:
        return "Waybill holds no content from that address."
    states = ", ".join(f"{count:,} {state}" for state, count in receipt["states"].items())
    lines = [
        f"{'To be erased' if receipt['dry_run'] else 'Erased'}: the content of {len(receipt['deliveries']):,} "
        f"deliveries ({states}), and {receipt['files']:,} files. The audit trail holds no content, and stays whole.",
        *(f"  {delivery_id}" for delivery_id in receipt["deliveries"]),
        *(
            []
            if receipt["applied"]
            else ["No worker has withdrawn them yet. The next one will, before it sends."]
        ),
        f"The last byte leaves the log by {local_time(receipt['gone_by'])}. What would delay that:",
        *(f"  {delay}" for delay in receipt["delayed_by"]),
        "Beyond Waybill's reach:",
        *(f"  {copy}" for copy in receipt["beyond_reach"]),
    ]
    return "\n".join(lines)
