"""The command group, and the options that commands share.

Every module beside this one is imported to print `--help`, so each imports what it needs inside its
commands.
"""

from pathlib import Path
from typing import Annotated

import typer

app = typer.Typer(
    name="waybill",
    help="Contact forms to email: nothing lost, nothing sent twice, every wait explained.",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
)


def _print_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        print(f"waybill {version('waybill-delivery')}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    pass


DEFAULT_CONFIG = Path("waybill.toml")
Config = Annotated[
    Path, typer.Option("--config", envvar="WAYBILL_CONFIG", metavar="FILE", help="The settings file.")
]
Json = Annotated[bool, typer.Option("--json", help="Print JSON.")]
Reason = Annotated[str, typer.Option(metavar="TEXT", help="Why. The audit keeps it, so name no visitor.")]
DryRun = Annotated[bool, typer.Option("--dry-run", help="Say what it would do, and do nothing.")]
