"""`waybill suppressed` and `unsuppress`: outside addresses that bounced for good or complained."""

from typing import Annotated

import typer

from waybill.cli.app import DEFAULT_CONFIG, Config, Json, Reason, app
from waybill.cli.printing import local_time, print_json, table


@app.command()
def suppressed(config: Config = DEFAULT_CONFIG, as_json: Json = False) -> None:
    """List the outside addresses that get no more mail. Each is shown as the delivery that came back."""
    from waybill.cli.client import Admin

    found = Admin(config).call("suppressions")
    rows = [(each["delivery_id"], each["reason"], local_time(each["since"])) for each in found]
    words = table(("DELIVERY", "REASON", "SINCE"), rows) if rows else "No address is suppressed."
    print_json(found) if as_json else print(words)


@app.command()
def unsuppress(
    which: Annotated[str, typer.Argument(metavar="ADDRESS|ID")],
    reason: Reason,
    config: Config = DEFAULT_CONFIG,
    as_json: Json = False,
) -> None:
    """Let a suppressed address have mail again."""
    from waybill.cli.client import Admin

    lifted = Admin(config).call("suppressions/lift", {"which": which, "reason": reason})
    words = f"No longer suppressed: {len(lifted):,}. `waybill replay` sends what was held back."
    print_json(lifted) if as_json else print(words)
