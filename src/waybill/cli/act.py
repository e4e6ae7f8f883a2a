"""The commands that act on chosen deliveries: `replay`, `reassign`, `discard`, `acknowledge` and the like."""

from enum import StrEnum
from typing import Annotated

import typer

from waybill.cli.action_runner import run_action
from waybill.cli.app import DEFAULT_CONFIG, Config, DryRun, Json, Reason, app
from waybill.cli.selecting import Which, with_filters
from waybill.errors import SettingsError

Yes = Annotated[bool, typer.Option("--yes", "-y", help="Do not ask first.")]


class Recipients(StrEnum):
    CURRENT = "current"
    PINNED = "pinned"


class Unusual(StrEnum):
    QUARANTINED = "quarantined"
    HANDLED = "handled"


Include = Annotated[
    list[Unusual] | None,
    typer.Option(
        metavar="quarantined|handled",
        help="Filters also match quarantined forms, or mail that has reached its owner.",
    ),
]


@app.command()
@with_filters
def replay(
    which: Which,
    reason: Reason = "",
    template: Annotated[
        str | None,
        typer.Option(metavar="current", help="Take today's template. It corrects waiting ones too."),
    ] = None,
    recipients: Annotated[
        Recipients | None,
        typer.Option(help="If the settings' recipients have changed: today's, or those that it already has."),
    ] = None,
    include: Include = None,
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
    """Send dead letters and quarantined forms, or settle unknown outcomes."""
    if template not in (None, "current"):
        raise SettingsError("--template takes one word: current.")
    if mark_sent and (send_again or template or recipients):
        raise SettingsError(
            "--mark-sent sends nothing, so it takes no --send-again, --template or --recipients."
        )
    action = "mark_sent" if mark_sent else "send_again" if send_again else "replay"
    order = {
        "action": action,
        "reason": reason,
        "current_template": bool(template),
        "recipients": recipients,
        "include": include or [],
    }
    run_action(config, which, order, dry_run, yes, as_json)


@app.command()
@with_filters
def reassign(
    which: Which,
    to: Annotated[str, typer.Option(metavar="QUEUE", help="The new owner.")],
    reason: Reason = "",
    include: Include = None,
    dry_run: DryRun = False,
    yes: Yes = False,
    config: Config = DEFAULT_CONFIG,
    as_json: Json = False,
) -> None:
    """Hand deliveries to another queue. One that has been sent is forwarded, once."""
    order = {"action": "reassign", "reason": reason, "to": to, "include": include or []}
    run_action(config, which, order, dry_run, yes, as_json)


def _add_plain(action: str, summary: str) -> None:
    """For an action with no options of its own."""

    @app.command(action, help=summary)
    @with_filters
    def command(
        which: Which,
        reason: Reason = "",
        dry_run: DryRun = False,
        yes: Yes = False,
        config: Config = DEFAULT_CONFIG,
        as_json: Json = False,
    ) -> None:
        run_action(config, which, {"action": action, "reason": reason}, dry_run, yes, as_json)


_add_plain("discard", "Withdraw deliveries that have not been sent.")
_add_plain("acknowledge", "Record that someone is dealing with a report, so that it does not escalate.")
_add_plain("close", "Record that a report has been dealt with.")
_add_plain("reopen", "Undo an acknowledgement or a closing.")
_add_plain("disown", 'Say "Not ours" of a report, which sends it to review.')
