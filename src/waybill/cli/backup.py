"""`waybill backup`, `restore` and `move`: the stored data as a whole."""

from datetime import UTC, datetime
from pathlib import Path
from typing import Annotated

import typer

from waybill.cli.app import DEFAULT_CONFIG, Config, Json, app
from waybill.cli.printing import print_json


@app.command()
def backup(
    file: Annotated[Path, typer.Argument(help="The zip file to write.")],
    config: Config = DEFAULT_CONFIG,
    as_json: Json = False,
) -> None:
    """Save the embedded log, uploads and tokens. Stop `waybill up` first."""
    from waybill.cli.wiring.backup import run_backup
    from waybill.config.load import load_settings

    manifest, size = run_backup(load_settings(config), file), file.stat().st_size
    if as_json:
        print_json({"file": str(file), "bytes": size, "at": _moment(manifest.at)})
    else:
        print(f"Wrote {file} ({size / 1e6:,.1f} MB). It holds what visitors wrote, so keep it private.")


@app.command()
def restore(
    file: Annotated[Path, typer.Argument(help="A file that `waybill backup` wrote.")],
    replace: Annotated[
        bool, typer.Option("--replace", help="Set aside the log that data_dir holds.")
    ] = False,
    config: Config = DEFAULT_CONFIG,
    as_json: Json = False,
) -> None:
    """Put a backup in place. Work that was open in it is parked, not sent again."""
    from waybill.cli.wiring.backup import run_restore
    from waybill.config.load import load_settings

    settings = load_settings(config)
    manifest, aside = run_restore(settings, file, replace)
    if as_json:
        print_json({"at": _moment(manifest.at), "replaced": aside and str(aside)})
        return
    print(f"Restored the backup of {_moment(manifest.at)} to {settings.data_dir}.")
    print("Work that was open in it may have gone since, so it will be parked. After `waybill up`, list it")
    print("with `waybill find --reason outcome_unknown`.")
    if settings.clickhouse.url:
        print("Then run `waybill rebuild`: the ClickHouse server still holds events from after the backup.")
    if aside:
        print(f"The log that was there is in {aside}. Delete it when you no longer need it.")


@app.command()
def mark_restored(config: Config = DEFAULT_CONFIG) -> None:
    """After putting a cluster back from a snapshot, and before any worker starts: park what was open in it."""
    from waybill.cli.wiring.backup import run_mark_restored
    from waybill.config.load import load_settings

    run_mark_restored(load_settings(config))
    print("Every form accepted before now that is still open will be parked as outcome_unknown, not sent.")


@app.command()
def move(
    to: Annotated[Path, typer.Option(metavar="FILE", help="Settings whose [kafka] names an empty log.")],
    config: Config = DEFAULT_CONFIG,
    as_json: Json = False,
) -> None:
    """Move a drained log to a cluster, with its audit trail and dead letters."""
    from waybill.cli.wiring.move import run_move
    from waybill.config.load import load_settings

    moved = run_move(load_settings(config), load_settings(to))
    if as_json:
        print_json(moved._asdict())
    else:
        print(f"Moved the audit trail. Retained forms: {moved.requests:,}. Parked: {moved.parked:,}.")
        print(f"From now on, run every role and every program that submits forms with {to}.")
        print("The old log still holds what visitors wrote. Delete it once the new one works.")


def _moment(at: int) -> str:
    return f"{datetime.fromtimestamp(at / 1_000, UTC):%Y-%m-%dT%H:%M:%SZ}"
