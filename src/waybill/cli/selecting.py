"""The filters that `find`, `export`, `report` and the actions share."""

import inspect
from collections.abc import Callable
from functools import wraps
from typing import Annotated, Any

import typer

from waybill.errors import SettingsError

Which = dict[str, Any]
"""The API's `which`."""

NO_MATCH = "No delivery matches."

_TEXT_FILTERS = {
    "queue": ("--queue", "NAME", "In this queue."),
    "state": ("--state", "STATE", "pending, deferred, sent, failed, quarantined or discarded."),
    "state_reason": ("--cause", "REASON", "The reason for that state, such as rejected or outcome_unknown."),
    "rule": ("--rule", "RULE", "Routed by this rule, such as category:repair."),
    "form": ("--form", "NAME", "From this form."),
    "feedback": (
        "--feedback",
        "WORD",
        "The provider's feedback, such as delivered. undelivered means bounced, suppressed or failed.",
    ),
    "handling": ("--handling", "WORD", "unacknowledged, acknowledged, closed or to_review."),
    "template_revision": ("--revision", "ID", "Uses this template revision."),
    "outcome": (
        "--outcome",
        "WORD",
        "In the report: met, missed, undecided, withheld, counted, forward, linked or api.",
    ),
    "counted_in": ("--counted-in", "QUEUE", "Counted under this queue in the report, wherever it is now."),
    "missed_for": ("--missed-for", "CAUSE", "A miss in the report, with this cause."),
    "email": ("--email", "ADDRESS", "From this visitor, while their content is kept."),
    "text": (
        "--text",
        "WORDS",
        "Its content has all these words. Part of a reference works too.",
    ),
    "since": (
        "--since",
        "WHEN",
        "Accepted since then, in the office's zone: 2027-01, 2027-01-31T09:30, or 24h for that long ago.",
    ),
    "until": ("--until", "WHEN", "Accepted until then. A day, month or year is included to its end."),
}


def with_filters(command: Callable[..., None]) -> Callable[..., None]:
    """Replaces a command's `which` with the ids and the filters' options.

    `--reason` is a filter too, except on a command that has its own: an action's, for the audit.
    """
    own = [p for p in inspect.signature(command).parameters.values() if p.name != "which"]
    reason_is_free = all(parameter.name != "reason" for parameter in own)
    added = {
        "ids": Annotated[
            list[str] | None, typer.Argument(metavar="ID", help="Deliveries' ids, or visitors' references.")
        ],
        **{
            name: Annotated[
                str | None,
                typer.Option(
                    flag, *["--reason"] * (flag == "--cause" and reason_is_free), metavar=metavar, help=text
                ),
            ]
            for name, (flag, metavar, text) in _TEXT_FILTERS.items()
        },
        "possible_hazard": Annotated[
            bool | None,
            typer.Option(
                "--possible-hazard", help="Marked as a possible hazard, and not sent as an emergency."
            ),
        ],
        "field": Annotated[
            list[str] | None, typer.Option(metavar="NAME=VALUE", help="One of a form's audit_fields.")
        ],
    }

    @wraps(command)
    def filtered(**given: Any) -> None:
        command(which=_which({name: given.pop(name) for name in added}), **given)

    keyword = inspect.Parameter.KEYWORD_ONLY
    parameters = [
        inspect.Parameter(name, keyword, default=None, annotation=kind) for name, kind in added.items()
    ]
    parameters += [parameter.replace(kind=keyword) for parameter in own]
    filtered.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    filtered.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return filtered


def _which(given: dict[str, Any]) -> Which:
    # An unset shell variable must not widen what an action touches.
    if blank := [
        _TEXT_FILTERS[name][0]
        for name in _TEXT_FILTERS
        if given[name] is not None and not given[name].strip()
    ]:
        raise SettingsError(f"{blank[0]} is empty. Give it a value, or leave it out.")
    fields = given.pop("field") or []
    if bare := [field for field in fields if "=" not in field]:
        raise SettingsError(f"--field {bare[0]} has no value. Write it like --field building=Elm.")
    given["audit_fields"] = dict(field.split("=", 1) for field in fields)
    if len(given["audit_fields"]) < len(fields):
        raise SettingsError("--field names one field twice. A delivery must meet every filter, so give one.")
    given["reason"] = given.pop("state_reason")
    return {name: value for name, value in given.items() if value}
