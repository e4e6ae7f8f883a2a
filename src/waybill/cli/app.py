"""The command group, and the options that commands share.

Every module beside this one is imported to print `--help`, so each imports what it needs inside its
commands.
"""

from pathlib import Path
from typing import Annotated, Any

import typer
from typer.core import TyperGroup

TASKS = {
    "Set up": "demo init check route sandbox token doctor drill topics",
    "Run": "up run reload status submit",
    "Look into deliveries": "find why show revision report export case sql events",
    "Deal with reports": "acknowledge close reopen disown reassign",
    "Put things right": "pause resume replay discard suppressed unsuppress",
    "Privacy": "erase erasures keep",
    "Back up and move": "backup restore mark-restored move rebuild",
}


class _ByTask(TyperGroup):
    def format_commands(self, ctx: Any, formatter: Any) -> None:
        for task, names in TASKS.items():
            with formatter.section(task):
                formatter.write_dl(
                    [(f"{name:13}", self.commands[name].get_short_help_str(200)) for name in names.split()]
                )


app = typer.Typer(
    name="waybill",
    cls=_ByTask,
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
