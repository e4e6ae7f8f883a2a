"""`waybill route`: where a form would go, and what the email would say."""

import json
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from waybill.cli.app import DEFAULT_CONFIG, Config, Json, app
from waybill.errors import SettingsError, WaybillError

if TYPE_CHECKING:
    from waybill.domain.form_fields import Fields


@app.command()
def route(
    fields: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="NAME=VALUE...", help="Fields, one JSON object, or - for JSON on standard input."
        ),
    ] = None,
    form: Annotated[str | None, typer.Option(metavar="NAME", help="The default is the first form.")] = None,
    at: Annotated[
        str | None, typer.Option(metavar="TIME", help="Like 02:00 or 2027-01-05T02:00, in the office's zone.")
    ] = None,
    html: Annotated[Path | None, typer.Option(metavar="FILE", help="Write the email's HTML here.")] = None,
    kept: Annotated[
        bool,
        typer.Option(
            "--kept", help="Instead, list the kept forms that these settings would route otherwise."
        ),
    ] = False,
    config: Config = DEFAULT_CONFIG,
    as_json: Json = False,
) -> None:
    """Show the rule, queue and email for a sample form. Sends nothing."""
    if kept and (fields or form or at or html):
        raise SettingsError(
            "--kept takes each form as it came, so give it no fields, --form, --at or --html."
        )
    if kept:
        from waybill.cli.wiring.rerouting import show_rerouting

        show_rerouting(config, as_json)
    elif fields:
        _show_sample(fields, form, at, html, config, as_json)
    else:
        raise SettingsError('Give some fields, like message="The tap drips", or --kept.')


def _show_sample(
    fields: list[str], form: str | None, at: str | None, html: Path | None, config: Path, as_json: bool
) -> None:
    from datetime import UTC, datetime

    from waybill.cli.wiring.publishing import load_pinner, parse_time
    from waybill.config.taxonomy import why_review
    from waybill.domain.submission import Submission
    from waybill.rendering import Renderer

    pinner = load_pinner(config)
    settings = pinner.settings
    when = parse_time(at, "--at", settings.office) if at else datetime.now(UTC)
    sample = Submission(_sample(fields))
    request = pinner.pin(form or next(iter(settings.forms)), sample, int(when.timestamp() * 1_000)).request
    event = request.event
    email = Renderer(pinner.templates[settings.queues[event.queue].template]).render(event, request.content)
    if html:
        _write_page(html, email.html)
    facts = {
        "rule": event.rule,
        "hazard": event.hazard,
        "possible_hazard": event.possible_hazard,
        "queue": event.queue,
        "owner": event.owner,
        "state": "quarantined" if event.quarantined else "pending",
        "template_revision": event.template_revision,
        "to": email.to,
        "reply_to": email.reply_to,
        "subject": email.subject,
    }
    if as_json:
        print(json.dumps({**facts, "text": email.text, "html": email.html}))
        return
    if reason := why_review(settings, event.form, event.rule):
        facts["rule"] = f"{event.rule}. {reason}"
    for name, value in facts.items():
        shown = value if isinstance(value, str) else ", ".join(value)
        if shown or not name.endswith("hazard"):
            print(f"{name.replace('_', ' ').capitalize():18} {shown}")
    print(f"\n{email.text}")


def _sample(arguments: list[str]) -> "Fields":
    from waybill.domain.form_fields import parse_json

    if arguments == ["-"]:
        return parse_json(sys.stdin.read().removeprefix("\ufeff"))
    if len(arguments) == 1 and arguments[0].lstrip().startswith("{"):
        return parse_json(arguments[0])
    if bare := [argument for argument in arguments if "=" not in argument]:
        raise SettingsError(f'{bare[0]!r} is not a field. Write each like message="No hot water".')
    return [argument.partition("=")[::2] for argument in arguments]


def _write_page(path: Path, html: str) -> None:
    try:
        path.write_text(f'<!doctype html><meta charset="utf-8">\n{html}', encoding="utf-8")
    except OSError as error:
        raise WaybillError(f"Cannot write {path}: {error.strerror}.") from None
