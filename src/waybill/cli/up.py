"""`waybill up`, `reload` and `run`: every role at once, or one."""

from enum import StrEnum
from typing import Annotated, assert_never

import typer

from waybill.cli.app import DEFAULT_CONFIG, Config, app
from waybill.errors import SettingsError


class Role(StrEnum):
    INTAKE = "intake"
    WORKER = "worker"
    PROJECTOR = "projector"
    ADMIN = "admin"


@app.command()
def up(
    workers: Annotated[
        int, typer.Option(min=0, max=256, help="With 0, forms are accepted but not sent.")
    ] = 1,
    config: Config = DEFAULT_CONFIG,
) -> None:
    """Run every role, and the embedded services, until Ctrl-C."""
    from waybill.cli.wiring.up import run_up

    run_up(config, workers)


@app.command()
def reload(config: Config = DEFAULT_CONFIG) -> None:
    """Apply edited settings, templates, sheets and key files to the running `up`."""
    from waybill.cli.check import load_checked
    from waybill.cli.wiring.up import ask_to_reload

    ask_to_reload(load_checked(config)[0].data_dir)
    print("The settings are valid, and Waybill is reloading them.")


@app.command()
def run(
    role: Annotated[Role, typer.Argument(metavar="intake|worker|projector|admin")],
    health: Annotated[
        str,
        typer.Option(metavar="HOST:PORT", help="Where a worker or projector serves /healthz and /readyz."),
    ] = "",
    config: Config = DEFAULT_CONFIG,
) -> None:
    """Run one role. SIGTERM stops it cleanly, and SIGHUP reloads its settings."""
    if health and role in (Role.INTAKE, Role.ADMIN):
        raise SettingsError(
            f"The {role} role serves /healthz and /readyz at {role}.listen. Leave out --health."
        )
    from waybill.config.load import load_settings
    from waybill.upkeep.folder import keep_private

    keep_private(load_settings(config).data_dir)
    match role:
        case Role.INTAKE:
            from waybill.cli.wiring.intake import run_intake

            run_intake(config)
        case Role.WORKER:
            from waybill.cli.wiring.worker import run_worker

            run_worker(config, health)
        case Role.PROJECTOR:
            from waybill.cli.wiring.projector import run_projector

            run_projector(config, health)
        case Role.ADMIN:
            from waybill.cli.wiring.admin import run_admin

            run_admin(config)
        case _:
            assert_never(role)
