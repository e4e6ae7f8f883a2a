"""`waybill events`: the raw audit trail."""

from contextlib import suppress
from typing import Annotated

import typer

from waybill.cli.app import DEFAULT_CONFIG, Config, Json, app


@app.command()
def events(
    follow: Annotated[bool, typer.Option("--follow", "-f", help="Go on printing new ones.")] = False,
    config: Config = DEFAULT_CONFIG,
    as_json: Json = False,
) -> None:
    """Print every event from Kafka, one JSON object to a line."""
    import json

    import msgspec

    from waybill.stream import read_events

    with suppress(KeyboardInterrupt):
        for shard, offset, event in read_events(config, follow=follow):
            fields = {"type": type(event).__name__, **msgspec.to_builtins(event)} if event else {"type": None}
            print(json.dumps({**fields, "record": [shard, offset]}), flush=follow)
