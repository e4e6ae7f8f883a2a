"""`waybill keep`: a legal hold."""

from typing import Annotated, Any

import typer

from waybill.cli.app import DEFAULT_CONFIG, Config, DryRun, Json, Reason, app
from waybill.cli.printing import print_json, say
from waybill.cli.selecting import NO_MATCH, Which, with_filters


@app.command()
@with_filters
def keep(
    which: Which,
    reason: Reason,
    release: Annotated[bool, typer.Option("--release", help="End the hold.")] = False,
    dry_run: DryRun = False,
    config: Config = DEFAULT_CONFIG,
    as_json: Json = False,
) -> None:
    """Place a legal hold: neither retention nor an erasure deletes the content until it is released.

    It exits 1 if nothing matched, or if the content of every match has already gone.
    """
    from waybill.cli.client import Admin

    admin = Admin(config)
    order = {"which": admin.zoned(which), "reason": reason, "release": release, "dry_run": dry_run}
    result = admin.call("legal-holds", order)
    print_json(result) if as_json else say(_in_words(result))
    if not result["deliveries"] and not result["unchanged"]:
        raise typer.Exit(1)


def _in_words(result: dict[str, Any]) -> str:
    done, already = ("released", "Not under a hold") if result["release"] else ("held", "Already held")
    headings = {
        "deliveries": f"To be {done}" if result["dry_run"] else done.capitalize(),
        "unchanged": already,
        "gone": "Not held, since the content has expired or been erased",
        "erasures": "Erasures that had waited for the hold are now done. Their receipts",
    }
    return (
        "\n".join(
            "\n  ".join([f"{heading}: {len(result[key]):,}", *result[key]])
            for key, heading in headings.items()
            if result[key]
        )
        or NO_MATCH
    )
