"""`waybill find`, `export` and `report`: the deliveries that meet some filters."""

import json
import shutil
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from enum import StrEnum
from itertools import islice
from pathlib import Path
from typing import Annotated, Any, BinaryIO

import typer

from waybill.cli.app import DEFAULT_CONFIG, Config, Json, app
from waybill.cli.printing import local_time, print_json, table
from waybill.cli.selecting import NO_MATCH, Which, with_filters
from waybill.errors import SettingsError, WaybillError

_HEADER = ("ID", "ACCEPTED", "QUEUE", "STATE", "REASON", "RULE")


class Format(StrEnum):
    CSV = "csv"
    JSONL = "jsonl"
    PARQUET = "parquet"


@app.command()
@with_filters
def find(
    which: Which,
    limit: Annotated[int | None, typer.Option(min=1, help="Only this many, the newest first.")] = None,
    config: Config = DEFAULT_CONFIG,
    as_json: Json = False,
) -> None:
    """List deliveries, oldest first."""
    from waybill.cli.client import Admin

    admin = Admin(config)
    rows = admin.lines(
        "find", {"which": admin.zoned(which), "limit": limit, "newest_first": limit is not None}
    )
    count = 0
    while page := list(islice(rows, 1_000)):
        if as_json:
            print(",\n" if count else "[", ",\n".join(map(json.dumps, page)), sep="", end="")
        else:
            print(table(_HEADER, map(_listed, page)))
        count += len(page)
    if as_json:
        print("]" if count else "[]")
    if not count:
        print(NO_MATCH, file=sys.stderr)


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
    with (
        _written(output) as file,
        admin.open("export", {"which": admin.zoned(which), "format": chosen}) as reply,
    ):
        if reply.getheader("X-Waybill-Rows") == "none":
            print(NO_MATCH, file=sys.stderr)
        shutil.copyfileobj(reply, file)


@app.command()
@with_filters
def report(
    which: Which,
    period: Annotated[str, typer.Option(metavar="day|week|month|year")] = "month",
    config: Config = DEFAULT_CONFIG,
    as_json: Json = False,
) -> None:
    """For each queue and period, the share sent within its objective, and why the rest was not."""
    from waybill.audit.wording import length
    from waybill.cli.client import Admin

    admin = Admin(config)
    lines = admin.call("report", {"which": admin.zoned(which), "period": period})
    rows = [
        (
            line["queue"],
            line["period"],
            length(line["objective_seconds"] * 1_000),
            None if line["share_met"] is None else f"{int(line['share_met'] * 1_000) / 10:g}%",
            *(line[name] for name in ("met", "missed", "undecided")),
            ", ".join(f"{cause} {count:,}" for cause, count in line["causes"].items()),
        )
        for line in lines
    ]
    header = ("QUEUE", "FROM", "OBJECTIVE", "IN TIME", "MET", "MISSED", "OPEN", "CAUSES OF MISSES")
    print_json(lines) if as_json else print(table(header, rows) if rows else NO_MATCH)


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


def _listed(row: dict[str, Any]) -> tuple[object, ...]:
    reason = row["reason"] or row["feedback"]
    return row["id"], local_time(row["accepted_at"]), row["queue"], row["state"], reason, row["rule"]


@contextmanager
def _written(output: Path | None) -> Iterator[BinaryIO]:
    if output is None:
        yield sys.stdout.buffer
        return
    try:
        if output.is_symlink() or (output.exists() and not output.is_file()):
            with output.open("wb") as file:  # a pipe, a device or a link must not be replaced
                yield file
        else:
            with _whole(output) as file:
                yield file
    except OSError as error:
        raise WaybillError(f"Cannot write {output}: {error.strerror}.") from None


@contextmanager
def _whole(output: Path) -> Iterator[BinaryIO]:
    """The file gets its name at the end, so that one cut short never looks whole."""
    partial = Path(f"{output}.part")
    try:
        with partial.open("wb") as file:
            yield file
        partial.replace(output)
    finally:
        partial.unlink(missing_ok=True)
