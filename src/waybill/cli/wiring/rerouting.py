"""`waybill route --kept`: what the settings file, as it is now, would have done to the kept forms."""

from pathlib import Path
from typing import Any

from waybill.cli.client import Admin
from waybill.cli.printing import print_json, table
from waybill.config.proposal import proposal_of


def show_rerouting(config: Path, as_json: bool) -> None:
    admin = Admin(config)
    *changed, last = admin.lines("rerouting", proposal_of(admin.all_settings()))
    if as_json:
        print_json({**last, "changed": changed})
        return
    if changed:
        print(table(("ID", "WAS", "RULE", "WOULD BE", "RULE", "NOTE"), map(_row, changed)))
    print(f"{len(changed):,} of {last['kept']:,} kept forms would be routed otherwise. Nothing was changed.")


def _row(change: dict[str, Any]) -> tuple[str, ...]:
    was, now = change["was"], change["now"]
    return change["id"], was["queue"], was["rule"], now["queue"], now["rule"], _note(was, now)


def _note(was: dict[str, Any], now: dict[str, Any]) -> str:
    if now["hazard"]:
        return f"hazard: {now['hazard']}"
    if now["possible_hazard"] != was["possible_hazard"]:
        return f"possible hazard: {now['possible_hazard'] or 'none'}"
    return f"to {', '.join(now['to'])}" if now["to"] != was["to"] else ""
