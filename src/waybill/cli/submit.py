"""`waybill submit`: a delivery for each row of a file."""

import json
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from waybill.cli.app import DEFAULT_CONFIG, Config, Json, app
from waybill.cli.printing import progress_bar
from waybill.errors import SettingsError, SubmissionError, UnavailableError

if TYPE_CHECKING:
    from waybill.producers.import_file import ImportFile
    from waybill.producers.importing import Import, Tally

_LISTED_FAULTS = 1_000


@app.command()
def submit(
    file: Annotated[Path, typer.Argument(help="CSV with a header row, or JSON Lines.")],
    form: Annotated[str, typer.Option(metavar="NAME", help="The form that the rows fill in.")],
    send_at: Annotated[
        str | None,
        typer.Option(metavar="TIME", help="Like 2h, 09:00 or 2027-01-05T09:00, in the office's zone."),
    ] = None,
    label: Annotated[
        str, typer.Option(metavar="TEXT", help="A row is a repeat only of one with the same label.")
    ] = "",
    encoding: Annotated[str, typer.Option(metavar="NAME", help="Such as windows-1252.")] = "utf-8",
    header_line: Annotated[
        int | None,
        typer.Option(metavar="N", min=1, help="The line that names the columns, if it is unclear."),
    ] = None,
    resend_unsure: Annotated[
        bool, typer.Option("--resend-unsure", help="Submit rows that an old, interrupted run may have sent.")
    ] = False,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Print the rows as read; send none.")] = False,
    config: Config = DEFAULT_CONFIG,
    as_json: Json = False,
) -> None:
    """Submit each row of a file. Running it again sends no row twice."""
    from dataclasses import asdict

    from waybill.adapters.clock import SystemClock
    from waybill.cli.wiring.publishing import load_pinner, parse_time
    from waybill.config.taxonomy import routing_of
    from waybill.producers.import_file import ImportFile
    from waybill.producers.importing import Import
    from waybill.producers.pinning import send_time

    faults: list[dict[str, object]] = []

    def report(line: int, fault: str) -> None:
        print(f"{file}, line {line}: {fault}", file=sys.stderr)
        if len(faults) < _LISTED_FAULTS:
            faults.append({"line": line, "error": fault})

    pinner, clock = load_pinner(config), SystemClock()
    when = parse_time(send_at, "--send-at", pinner.settings.office) if send_at else None
    try:
        pinner.check_form(form)
        if when and not send_time(when, clock.now()):
            print(f"{when:%Y-%m-%d %H:%M %Z} has passed, so the rows go at once.", file=sys.stderr)
    except SubmissionError as error:
        raise SettingsError(str(error)) from None
    routing = routing_of(pinner.settings, form)
    rows = ImportFile(file, encoding, routing.category_field, routing.categories, header_line or 0)
    if rows.header and rows.header.line > 1:
        print(f"The header is line {rows.header.line}. What is above it is skipped.", file=sys.stderr)
    job = Import(pinner, clock, form, report, label, when, resend_unsure)
    if dry_run:
        _show(job, rows, as_json)
    else:
        _run(job, rows)
        print(json.dumps({**asdict(job.tally), "errors": faults}) if as_json else _summary(job.tally))
    raise typer.Exit(1 if job.tally.refused else 0)


def _show(job: "Import", rows: "ImportFile", as_json: bool) -> None:
    """A row to a line: as JSON Lines with `as_json`."""
    for line, pinned in job.pinned(rows):
        event, fields = pinned.request.event, [(f.name, f.value) for f in pinned.request.content.fields]
        if as_json:
            print(json.dumps({"line": line, "queue": event.queue, "rule": event.rule, "fields": fields}))
        else:
            print(f"{event.queue} ({event.rule}):", *(f"{name!r}={value!r}" for name, value in fields))


def _run(job: "Import", rows: "ImportFile") -> None:
    import asyncio

    from waybill.cli.wiring.publishing import run_import

    try:
        with progress_bar("Submitting") as show:
            asyncio.run(run_import(job, rows, lambda line: show(line, rows.lines)))
    except (UnavailableError, KeyboardInterrupt) as error:
        raise UnavailableError(
            f"{str(error) or 'Interrupted.'} Rows submitted: {job.tally.submitted:,}. "
            "Run the same command again to go on; no row will be sent twice."
        ) from None


def _summary(tally: "Tally") -> str:
    skipped = {
        "Skipped as identical to an earlier row: {:,}.": tally.identical,
        "Skipped as submitted before: {:,}. To send them anew, give a new --label.": tally.earlier,
        "Refused: {:,}. Correct them and run it again; the others will not be sent twice.": tally.refused,
    }
    notes = [text.format(count) for text, count in skipped.items() if count]
    return "\n".join([f"Rows submitted: {tally.submitted:,}.", *notes])
