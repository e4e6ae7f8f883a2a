"""`waybill erase`."""

import sys
from typing import Annotated, Any

import typer

from waybill.cli.act import Yes
from waybill.cli.app import DEFAULT_CONFIG, Config, DryRun, Json, Reason, app
from waybill.cli.printing import confirm, local_time, print_json, say


@app.command()
def erase(
    email: Annotated[str, typer.Option(metavar="ADDRESS", help="The address that the person gave.")],
    reason: Reason,
    dry_run: DryRun = False,
    yes: Yes = False,
    config: Config = DEFAULT_CONFIG,
    as_json: Json = False,
) -> None:
    """Erase one person's content and files, and withdraw what of theirs is waiting. On a terminal it asks."""
    from waybill.cli.client import Admin

    admin, order = Admin(config), {"email": email, "reason": reason, "dry_run": dry_run}
    if sys.stdin.isatty() and not (dry_run or yes):
        preview = admin.call("erasures", order | {"dry_run": True})
        if preview["deliveries"]:
            confirm(_receipt(preview))
        order["deliveries"] = preview["deliveries"]
    receipt = admin.call("erasures", order)
    print_json(receipt) if as_json else say(_receipt(receipt))


def _receipt(receipt: dict[str, Any]) -> str:
    from waybill.admin.wording import may_still_go

    if not receipt["gone_by"]:
        return "Waybill holds no content from that address."
    states = ", ".join(f"{count:,} {state}" for state, count in receipt["states"].items())
    erased = (
        f"{'To be erased' if receipt['dry_run'] else 'Erased'}: the content of {len(receipt['deliveries']):,} "
        f"deliveries ({states}), and {receipt['files']:,} files. The audit trail holds no content, and stays whole."
    )
    lines = [
        *may_still_go(receipt),
        erased if receipt["deliveries"] else "There is nothing new to erase.",
        *(f"  {delivery_id}" for delivery_id in receipt["deliveries"]),
        *([f"Already erased: {len(receipt['erased_before']):,}."] if receipt["erased_before"] else []),
        *(
            []
            if receipt["applied"]
            else ["The workers have not withdrawn them all yet. They will, before they make another attempt."]
        ),
        f"The last byte leaves the log by {local_time(receipt['gone_by'])}. What would delay that:",
        *(f"  {delay}" for delay in receipt["delayed_by"]),
        "Beyond Waybill's reach:",
        *(f"  {copy}" for copy in receipt["beyond_reach"]),
    ]
    return "\n".join(lines)
