"""`waybill find`, `export` and `report`: the deliveries that meet some filters."""

import json
import shutil
import sys
from enum import StrEnum
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from waybill.cli.app import DEFAULT_CONFIG, Config, Json, app
from waybill.cli.output_file import written
from waybill.cli.printing import plain, print_json, table
from waybill.cli.selecting import NO_MATCH, Which, with_filters
from waybill.errors import SettingsError

if TYPE_CHECKING:
    from waybill.cli.client import Admin

_HEADER = ("ID", "ACCEPTED", "QUEUE", "STATE", "REASON", "RULE")
_HIT_HEADER = ("ID", "ACCEPTED", "QUEUE", "STATE", "FROM", "WHERE", "WORDS")
_REPORT_HEADER = (
    *("QUEUE", "FROM", "OBJECTIVE", "IN TIME"),
    *("MET", "MISSED", "OPEN", "WITHHELD", "FORMS", "ACKNOWLEDGED", "CLOSED", "CAUSES OF MISSES"),
)


class Format(StrEnum):
    CSV = "csv"
    JSONL = "jsonl"
    PARQUET = "parquet"


class ReportFormat(StrEnum):
    CSV = "csv"


@app.command()
@with_filters
def find(
    which: Which,
    limit: Annotated[int | None, typer.Option(min=1, help="Only this many, the newest first.")] = None,
    config: Config = DEFAULT_CONFIG,
    as_json: Json = False,
) -> None:
    """List deliveries, oldest first, with times in the office's zone."""
    from waybill.cli.client import Admin

    admin = Admin(config)
    route, header, listed = ("search", _HIT_HEADER, _hit) if "text" in which else ("find", _HEADER, _listed)
    rows = admin.lines(
        route, {"which": admin.zoned(which), "limit": limit, "newest_first": limit is not None}
    )
    count = 0
    while page := list(islice(rows, 1_000)):
        if as_json:
            print(",\n" if count else "[", ",\n".join(map(json.dumps, page)), sep="", end="")
        else:
            print(table(header, [listed(row, admin.settings.office.timezone) for row in page]))
        count += len(page)
    if as_json:
        print("]" if count else "[]")
    if not count:
        print(NO_MATCH, file=sys.stderr)
    _offer_values(admin, which)


@app.command()
@with_filters
def export(
    which: Which,
    output: Annotated[
        Path | None, typer.Option("--output", "-o", metavar="FILE", help="Else standard output.")
    ] = None,
    file_format: Annotated[
        Format | None, typer.Option("--format", help="Else the file's ending, or csv.")
    ] = None,
    config: Config = DEFAULT_CONFIG,
    as_json: Json = False,
) -> None:
    """Write deliveries as CSV, JSON Lines or Parquet."""
    from waybill.cli.client import Admin

    chosen = _format_for(output, file_format or (Format.JSONL if as_json else None))
    if chosen == Format.PARQUET and not output and sys.stdout.isatty():
        raise SettingsError("Parquet is not text. Give --output FILE.")
    admin = Admin(config)
    _download(admin, "export", {"which": admin.zoned(which), "format": chosen}, output)
    _offer_values(admin, which)


@app.command()
@with_filters
def report(
    which: Which,
    period: Annotated[str, typer.Option(metavar="day|week|month|year")] = "month",
    by: Annotated[
        str, typer.Option(metavar="FIELD", help="For each value of an audit field, such as building.")
    ] = "",
    output: Annotated[Path | None, typer.Option("--output", "-o", metavar="FILE", help="As CSV.")] = None,
    file_format: Annotated[ReportFormat | None, typer.Option("--format", help="In place of a table.")] = None,
    totals: Annotated[bool, typer.Option("--totals", help="In JSON too. A table and CSV have them.")] = False,
    config: Config = DEFAULT_CONFIG,
    as_json: Json = False,
) -> None:
    """For each queue and period, the share of forms in time, and how soon they were acknowledged and closed."""
    from waybill.cli.client import Admin

    if as_json and (output or file_format):
        raise SettingsError("--json prints the report. Leave it out to write CSV.")
    if output and _format_for(output, Format(file_format) if file_format else None) != Format.CSV:
        raise SettingsError(f"The report is written as CSV. Give --output {output.with_suffix('.csv')}.")
    admin = Admin(config)
    asked = {"which": admin.zoned(which), "period": period, "totals": totals or not as_json} | (
        {"by": by} if by else {}
    )
    if output or file_format:
        _download(admin, "report", asked | {"format": "csv"}, output)
    else:
        lines = admin.call("report", asked)
        print_json(lines) if as_json else print(_report_table(lines, by) if lines else NO_MATCH)
        if by and lines and not any(line["group"] for line in lines):
            print(f"None of these forms has an audit field named {plain(by)}.", file=sys.stderr)
    _offer_values(admin, which)


def _report_table(lines: list[dict[str, Any]], by: str) -> str:
    """A total of one line would only repeat it."""
    from waybill.audit.wording import length, percent

    one_period = len({line["period"] for line in lines} - {""}) == 1
    return table(
        (*[plain(by).upper()] * bool(by), *_REPORT_HEADER),
        (
            (
                *["Total" if line["group"] is None else line["group"] or "(none)"] * bool(by),
                line["queue"] or "Total",
                line["period"] or "all",
                ", then ".join(length(seconds * 1_000) for seconds in _objectives(line)) or None,
                percent(line["met"], line["missed"]),
                *(line[name] for name in ("met", "missed", "undecided", "withheld", "forms")),
                _handled(line["acknowledged"], line["median_acknowledge_seconds"]),
                _handled(line["closed"], line["median_close_seconds"]),
                ", ".join(f"{cause} {count:,}" for cause, count in line["causes"].items()),
            )
            for line in lines
            if line["period"] or not one_period or (by and line["group"] is None)
        ),
    )


def _handled(forms: int, median_seconds: float | None) -> str:
    from waybill.audit.wording import length

    return "0" if median_seconds is None else f"{forms:,}, median {length(median_seconds * 1_000)}"


def _objectives(line: dict[str, Any]) -> list[float]:
    return [*line["earlier_objectives_seconds"], line["objective_seconds"]] if line["queue"] else []


def _download(admin: "Admin", path: str, asked: dict[str, Any], output: Path | None) -> None:
    with written(output) as file, admin.open(path, asked) as reply:
        if reply.getheader("X-Waybill-Rows") == "none":
            print(NO_MATCH, file=sys.stderr)
        shutil.copyfileobj(reply, file)


def _offer_values(admin: "Admin", which: Which) -> None:
    """A building that is spelt another way would otherwise be left out in silence."""
    for offer in admin.call("offers", {"which": which}) if "audit_fields" in which else ():
        values = "; ".join(f"{plain(value)} ({forms:,})" for value, forms in offer["values"].items())
        lead = "Left out, as spelt differently from" if offer["is_held"] else "No form has"
        known = "" if offer["is_held"] else ". The nearest values are"
        print(f"{lead} {plain(offer['field'])}={plain(offer['typed'])}{known}: {values}.", file=sys.stderr)


def _format_for(output: Path | None, asked: Format | None) -> Format:
    """A file must not be named as what it is not."""
    from waybill.config.sheet import WORKBOOKS

    ending = output.suffix.lower() if output else ""
    if output and ending in WORKBOOKS:
        raise SettingsError(
            f"Waybill writes no {ending} files. Give --output {output.with_suffix('.csv')}, "
            "which any spreadsheet opens."
        )
    named = next((each for each in Format if ending == f".{each}"), None)
    if named and asked and named != asked:
        raise SettingsError(f"{output} is named as {named}, but {asked} was asked for. Change one of them.")
    if ending not in ("", ".txt") and not (named or asked):
        raise SettingsError(
            f"Waybill writes no {ending} files. End the name in .csv, .jsonl or .parquet, or give --format."
        )
    return asked or named or Format.CSV


def _hit(row: dict[str, Any], office: str) -> tuple[object, ...]:
    return *_listed(row, office)[:4], row["sender"], ", ".join(row["audit_fields"].values()), row["excerpt"]


def _listed(row: dict[str, Any], office: str) -> tuple[object, ...]:
    from waybill.audit.wording import wall_clock

    reason = row["reason"] or row["feedback"]
    return row["id"], wall_clock(row["accepted_at"], office), row["queue"], row["state"], reason, row["rule"]
