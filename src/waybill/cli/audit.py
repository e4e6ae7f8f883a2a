"""`waybill sql` and `rebuild`: the audit store as a whole."""

import sys
from typing import Annotated

import typer

from waybill.cli.app import DEFAULT_CONFIG, Config, Json, app
from waybill.cli.printing import plain, print_json, progress_bar, table


@app.command()
def sql(
    query: Annotated[
        str, typer.Argument(help="A SELECT on a view such as `deliveries`, or - for standard input.")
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
