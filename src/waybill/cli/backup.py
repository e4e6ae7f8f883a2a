"""`waybill backup`, `restore` and `move`: the stored data as a whole."""

from datetime import UTC, datetime
from pathlib import Path
from typing import Annotated

import typer

from waybill.cli.app import DEFAULT_CONFIG, Config, Json, app
from waybill.cli.printing import print_json

TakeOver = Annotated[
    bool,
    typer.Option("--take-over", help="Take the bucket from the installation that was backed up, for good."),
]


@app.command()
def backup(
    file: Annotated[
        str,
        typer.Argument(
            help="A zip file or s3://bucket/name.zip. Given a folder, it names the file by the time."
        ),
    ],
    keep: Annotated[
        int | None,
        typer.Option(min=1, help="Then delete all but this many of the backups that it named there."),
    ] = None,
    config: Config = DEFAULT_CONFIG,
    as_json: Json = False,
) -> None:
    """Save the embedded log, content, uploads and tokens. Waybill may be running."""
    from waybill.cli.wiring.backup import run_backup
    from waybill.config.load import load_settings

    made = run_backup(load_settings(config), file, keep)
    if as_json:
        print_json({"file": made.file, "bytes": made.size, "at": _moment(made.at), "deleted": made.deleted})
        return
    print(f"Wrote {made.file} ({made.size / 1e6:,.1f} MB). It holds what visitors wrote, so keep it private.")
    for deleted in made.deleted:
        print(f"Deleted {deleted}.")


@app.command()
def restore(
    file: Annotated[str, typer.Argument(help="A file, or an s3:// address, that `waybill backup` wrote.")],
    replace: Annotated[
        bool, typer.Option("--replace", help="Set aside the log that data_dir holds.")
    ] = False,
    take_over: TakeOver = False,
    config: Config = DEFAULT_CONFIG,
    as_json: Json = False,
) -> None:
    """Put a backup in place. Mail that was waiting in it may have gone since, so a person must decide."""
    from waybill.cli.wiring.backup import run_restore
    from waybill.config.load import load_settings

    settings = load_settings(config)
    manifest, aside, held = run_restore(settings, file, replace, take_over)
    if as_json:
        print_json({"at": _moment(manifest.at), "replaced": aside and str(aside), "held": held})
        return
    print(f"Restored the backup of {_moment(manifest.at)} to {settings.data_dir}.")
    print("Work that was open in it may have gone since, so it will be parked. After `waybill up`, list it")
    print("with `waybill find --reason outcome_unknown`.")
    if held is None:
        print("No earlier audit could be read, so place again any legal hold that was made after the backup.")
    elif held:
        print(f"The legal holds that were in force are kept. Deliveries held: {len(held):,}.")
    if settings.clickhouse.url:
        print("Then run `waybill rebuild`: the ClickHouse server still holds events from after the backup.")
    if aside:
        print(f"The log that was there is in {aside}. Delete it when you no longer need it.")


@app.command()
def mark_restored(take_over: TakeOver = False, config: Config = DEFAULT_CONFIG) -> None:
    """Tell Waybill that you restored its cluster, so that it sends nothing twice. Run it before any worker starts."""
    from waybill.cli.wiring.backup import run_mark_restored
    from waybill.config.load import load_settings

    run_mark_restored(load_settings(config), take_over)
    print("Every form accepted before now that is still open will be parked as outcome_unknown, not sent.")


@app.command()
def move(
    to: Annotated[Path, typer.Option(metavar="FILE", help="Settings whose [kafka] names an empty log.")],
    config: Config = DEFAULT_CONFIG,
    as_json: Json = False,
) -> None:
    """Copy Kafka's data to another cluster. Waybill must be stopped, with no mail waiting."""
    from waybill.cli.wiring.move import run_move
    from waybill.config.load import load_settings

    moved = run_move(load_settings(config), load_settings(to))
    if as_json:
        print_json(moved._asdict())
    else:
        print(f"Moved the audit trail and the kept content. Parked deliveries: {moved.parked:,}.")
        print(f"From now on, run every role and every program that submits forms with {to}.")
        print("The old log still holds what visitors wrote. Delete it once the new one works.")
        print(
            "If the content and uploads have moved to a bucket or another data_dir, delete the old ones too."
        )


def _moment(at: int) -> str:
    return f"{datetime.fromtimestamp(at / 1_000, UTC):%Y-%m-%dT%H:%M:%SZ}"
