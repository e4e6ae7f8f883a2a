"""`waybill token`: named tokens for the admin listener. Run it where `admin` keeps its data."""

from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from waybill.cli.app import DEFAULT_CONFIG, Config, Json, app
from waybill.cli.printing import print_json, table

if TYPE_CHECKING:
    from waybill.admin.tokens import Tokens

tokens = typer.Typer(help="Make, list and revoke named tokens.", no_args_is_help=True)
app.add_typer(tokens, name="token")

Name = Annotated[str, typer.Argument(help="The audit shows it as the actor.")]


class Role(StrEnum):
    AUDITOR = "auditor"
    VIEWER = "viewer"
    OPERATOR = "operator"


@tokens.command()
def create(
    name: Name,
    role: Annotated[
        Role,
        typer.Option(help="An auditor sees the audit, a viewer also content, and an operator may also act."),
    ] = Role.VIEWER,
    config: Config = DEFAULT_CONFIG,
    as_json: Json = False,
) -> None:
    """Make a token, and print it this once."""
    token = _tokens(config).create(name, role.value)
    print_json({"name": name, "role": role, "token": token}) if as_json else print(token)


@tokens.command("list")
def list_tokens(config: Config = DEFAULT_CONFIG, as_json: Json = False) -> None:
    """Show the names and roles."""
    named = [{"name": known.name, "role": known.role} for known in _tokens(config).named()]
    rows = [[*entry.values()] for entry in named]
    print_json(named) if as_json else print(
        table(("NAME", "ROLE"), rows) if rows else "There are no named tokens."
    )


@tokens.command()
def revoke(name: Name, config: Config = DEFAULT_CONFIG) -> None:
    """End a token, and any sign-in that used it."""
    _tokens(config).revoke(name)
    print(f"The token {name} no longer works.")


def _tokens(config: Path) -> "Tokens":
    from waybill.admin.tokens import Tokens
    from waybill.config.load import load_settings

    return Tokens(load_settings(config).data_dir)
