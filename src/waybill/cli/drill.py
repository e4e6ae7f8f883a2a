"""`waybill drill`: a rehearsal of throttling, with no real mail."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from waybill.cli.app import DEFAULT_CONFIG, Config, Json, app
from waybill.cli.printing import print_json

if TYPE_CHECKING:
    from waybill.upkeep.verdicts import Verdict


@app.command()
def drill(
    fixture: Annotated[
        Path | None, typer.Option(metavar="FILE", help="CSV or JSON Lines, in place of the sample forms.")
    ] = None,
    form: Annotated[str | None, typer.Option(metavar="NAME", help="By default, the first form.")] = None,
    config: Config = DEFAULT_CONFIG,
    as_json: Json = False,
) -> None:
    """Rehearse five kinds of 429 on your own settings and templates. Sends no mail."""
    from waybill.cli.wiring.drill import run_drill
    from waybill.config.load import load_settings

    verdicts = run_drill(load_settings(config), form, fixture)
    passed = not any(verdict.breaches for verdict in verdicts)
    if as_json:
        print_json({"ok": passed, "forms": [verdict._asdict() for verdict in verdicts]})
    else:
        _show(verdicts, passed)
    raise typer.Exit(0 if passed else 1)


def _show(verdicts: list["Verdict"], passed: bool) -> None:
    width = max(len("Queue"), *(len(verdict.queue) for verdict in verdicts))
    row = f"{{:10}}  {{:{width}}}  {{:13}}  {{:>8}}  {{:>10}}  {{:>8}}".format
    print(row("Key", "Queue", "Retry-After", "Deferred", "Came back", "Accepted"))
    for each in verdicts:
        times = ("-" if ms is None else f"{ms / 1_000:.2f} s" for ms in (each.delay_ms, each.waited_ms))
        print(row(each.key, each.queue, each.throttle or "-", *times, each.accepted))
        for breach in each.breaches:
            print(f"  BREACH  {breach}")
    if passed:
        print(
            "\nPassed. Each form was submitted twice and sent once, each 429 moved next_attempt_at forward,"
        )
        print("and nothing was claimed early. No mail was sent.")
    else:
        print("\nFailed. No mail was sent.")
