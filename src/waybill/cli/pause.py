"""`waybill pause` and `resume`."""

from typing import Annotated

import typer

from waybill.cli.app import DEFAULT_CONFIG, Config, Json, Reason, app
from waybill.cli.printing import local_time, print_json, say
from waybill.errors import SettingsError, WaybillError

Queue = Annotated[str, typer.Argument(metavar="QUEUE")]


@app.command()
def pause(
    queue: Queue,
    reason: Reason,
    lasting: Annotated[
        str, typer.Option("--for", metavar="DURATION", help="Resume by itself after, say, 2h.")
    ] = "",
    replace: Annotated[bool, typer.Option("--replace", help="Replace a pause that already stands.")] = False,
    config: Config = DEFAULT_CONFIG,
    as_json: Json = False,
) -> None:
    """Stop sending from a queue. Its forms are still accepted, and nothing is lost."""
    from waybill.admin.wording import already_paused
    from waybill.cli.client import Admin, segment

    order = {"reason": reason, "lasting": lasting, "replace": replace}
    done = Admin(config).call(f"queues/{segment(queue)}/pause", order)
    until = f" until {local_time(done['until'])}" if done["until"] else ""
    lines = [f"{done['queue']} is paused{until}."]
    if done["already_paused"]:
        lines.append(
            f"{already_paused(done['queue'], done['actor'], done['reason'])} To change it, give --replace."
        )
    print_json(done) if as_json else say("\n".join(lines))
    if not done["stopped"]:
        raise WaybillError("The pause stands, but not every worker has confirmed it. See `waybill status`.")


@app.command()
def resume(
    queue: Queue,
    rate: Annotated[
        float | None, typer.Option(metavar="N", help="Emails a second until it has caught up.")
    ] = None,
    config: Config = DEFAULT_CONFIG,
    as_json: Json = False,
) -> None:
    """Restart a paused queue."""
    from waybill.admin.wording import resumed
    from waybill.cli.client import Admin, segment

    if rate is not None and not 0 < rate < float("inf"):
        raise SettingsError("--rate must be above 0. Leave it out to resume at full speed.")
    done = Admin(config).call(f"queues/{segment(queue)}/resume", {"rate": rate or 0})
    print_json(done) if as_json else print(resumed(done["queue"], done["was_paused"], done["rate"]))
