"""`waybill demo`: the whole pipeline, in a scratch folder."""

from typing import Annotated

import typer

from waybill.cli.app import DEFAULT_CONFIG, Config, Json, app


@app.command()
def demo(
    then_exit: Annotated[bool, typer.Option("--exit", help="Stop once the timelines are printed.")] = False,
    config: Config = DEFAULT_CONFIG,
    as_json: Json = False,
) -> None:
    """Send sample forms through Kafka and a sandbox: one is throttled, and a gas report escalates."""
    from waybill.cli.wiring.demo import run_demo

    run_demo(stay=not then_exit, as_json=as_json)
