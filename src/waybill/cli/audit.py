"""Commands that ask the audit: `why`, `show`, `revision`, `find`, `export`, `report`, `sql` and `rebuild`."""

import json
import shutil
import sys
from enum import StrEnum
from itertools import islice
from pathlib import Path
from typing import Annotated

import typer

from waybill.cli.app import DEFAULT_CONFIG, Config, Json, app
from waybill.cli.printing import local_time, plain, print_json, progress_bar, say, table
from waybill.cli.selecting import Which, with_filters
from waybill.errors import SettingsError, WaybillError

Reference = Annotated[
    list[str], typer.Argument(metavar="ID", help="The reference that the visitor was given.")
]
_NOTHING = "No delivery matches."


class Format(StrEnum):
    CSV = "csv"
    JSONL = "jsonl"
    PARQUET = "parquet"


@app.command()
def why(reference: Reference, config: Config = DEFAULT_CONFIG, as_json: Json = False) -> None:
    """Who owned a delivery, and why it waited."""
    from waybill.audit.timeline import timeline
    from waybill.cli.client import Admin, segment

    story = Admin(config).call(f"deliveries/{segment(' '.join(reference))}")
    print_json(story) if as_json else print(timeline(story))


@app.command()
def show(reference: Reference, config: Config = DEFAULT_CONFIG, as_json: Json = False) -> None:
    """A delivery's email, while its content is kept. The reading is recorded."""
    from waybill.cli.client import Admin, segment

    read = Admin(config).call(f"deliveries/{segment(' '.join(reference))}/content")
    if as_json:
        print_json(read)
    elif read["fault"]:
        say(
            "\n".join(
                [read["fault"], "", *(f"{field['name']}: {field['value']}" for field in read["fields"])]
            )
        )
    else:
        say(
            f"To: {', '.join(read['to'])}\nReply-To: {read['reply_to']}\nSubject: {read['subject']}\n\n{read['text']}"
        )


@app.command()
def revision(
    revision_id: Annotated[str, typer.Argument(metavar="ID")],
    config: Config = DEFAULT_CONFIG,
    as_json: Json = False,
) -> None:
    """Open a template or settings revision that `why` names."""
    from waybill.cli.client import Admin, segment

    found = Admin(config).call(f"revisions/{segment(revision_id)}")
    if as_json:
        print_json(found)
    elif found["kind"] == "settings":
        print(json.dumps(json.loads(found["settings"]), indent=2))
    else:
        say(
            "\n\n".join(f"--- {found['name']}: {part}\n{found[part]}" for part in ("subject", "text", "html"))
        )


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
            lines = [
                (
                    r["id"],
                    local_time(r["accepted_at"]),
                    r["queue"],
                    r["state"],
                    r["reason"] or r["feedback"],
                    r["rule"],
                )
                for r in page
            ]
            print(table(("ID", "ACCEPTED", "QUEUE", "STATE", "REASON", "RULE"), lines))
        count += len(page)
    if as_json:
        print("]" if count else "[]")
    if not count:
        print(_NOTHING, file=sys.stderr)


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

    ending = output.suffix.lower().lstrip(".") if output else ""
    chosen = file_format or ("jsonl" if as_json else ending if ending in list(Format) else "csv")
    if chosen == Format.PARQUET and not output and sys.stdout.isatty():
        raise SettingsError("Parquet is not text. Give --output FILE.")
    admin = Admin(config)
    if not list(admin.lines("find", {"which": admin.zoned(which), "limit": 1})):
        print(_NOTHING, file=sys.stderr)
    with admin.open("export", {"which": admin.zoned(which), "format": chosen}) as reply:
        if output is None:
            shutil.copyfileobj(reply, sys.stdout.buffer)
            return
        partial = output.with_name(f"{output.name}.part")  # so that a file cut short never looks whole
        try:
            with partial.open("wb") as file:
                shutil.copyfileobj(reply, file)
            partial.replace(output)
        except (FileNotFoundError, PermissionError, IsADirectoryError) as error:
            raise WaybillError(f"Cannot write {output}: {error.strerror}.") from None
        finally:
            partial.unlink(missing_ok=True)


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
    print_json(lines) if as_json else print(table(header, rows) if rows else _NOTHING)


@app.command()
def sql(
    query: Annotated[
        str, typer.Argument(help="On the views `deliveries` and `delivery_events`; - reads it.")
    ],
    config: Config = DEFAULT_CONFIG,
    as_json: Json = False,
) -> None:
    """Run a read-only query on the audit."""
    from waybill.cli.client import Admin

    rows = Admin(config).call("sql", {"query": sys.stdin.read() if query == "-" else query})
    if as_json:
        print_json(rows)
    else:
        print(table([*map(plain, rows[0])], ([*row.values()] for row in rows)) if rows else "No rows.")


@app.command()
def rebuild(config: Config = DEFAULT_CONFIG, as_json: Json = False) -> None:
    """Make the audit again from Kafka. Delivery goes on, and nothing is sent because of it."""
    from waybill.cli.client import Admin

    step = {"done": 0, "total": 0}
    with progress_bar("Rebuilding") as advance:
        for step in Admin(config).lines("rebuild", {}):
            advance(step["done"], step["total"])
    print_json(step) if as_json else print(f"Rebuilt from {step['total']:,} records.")
