"""Reads the filters of a list or the report from a request, and lists the choices for each."""

from typing import NamedTuple

import msgspec

from waybill.admin.console.page_request import PageRequest
from waybill.admin.selection import Selection
from waybill.audit import Filters
from waybill.audit.filters import FEEDBACK, HANDLING, MISS_CAUSES, OUTCOMES, STATE_REASONS
from waybill.domain.events import State
from waybill.errors import SettingsError

LISTS: dict[str, dict[str, str]] = {
    "deliveries": {},
    "review": {"handling": "to_review"},
    "quarantine": {"state": State.QUARANTINED},
    "dead-letters": {"state": State.FAILED},
}
"""Each list's name, and the filters that make it."""

_FILTERS = (
    *("queue", "state", "reason", "rule", "form", "feedback", "template_revision", "since", "until"),
    *("reference", "possible_hazard", "outcome", "counted_in", "missed_for", "handling"),
)
_FIELD = "field."


class SavedSearch(NamedTuple):
    words: str


def filters_in(request: PageRequest) -> dict[str, str]:
    """`search` is the handle of a `SavedSearch`."""
    fields = [name for name in (*request.http.query_params, *request.form) if name.startswith(_FIELD)]
    return {name: value for name in (*_FILTERS, *fields, "search") if (value := request.param(name).strip())}


def selection_of(request: PageRequest, asked: dict[str, str]) -> Selection:
    """Days are the office's, so that every list, export and report agrees, wherever it is read."""
    fields = {name.removeprefix(_FIELD): value for name, value in asked.items() if name.startswith(_FIELD)}
    filters = msgspec.convert(
        {name: asked[name] for name in _FILTERS if name in asked}
        | {"possible_hazard": asked.get("possible_hazard", "0") != "0"}
        | {"audit_fields": fields, "zone": request.context.settings.office.timezone},
        Filters,
    )
    if "search" not in asked:
        return Selection(filters)
    words = request.session.load(asked["search"], SavedSearch).words
    return Selection(filters, text=words, actor=request.require_reader())


def chosen_in(request: PageRequest) -> Selection:
    """The ticked rows of a posted list, or all that match its filters."""
    if request.param("scope") == "all":
        return selection_of(request, filters_in(request))
    if not (ids := tuple(map(str, request.form.getlist("id")))):
        raise SettingsError("Tick at least one row, or choose all that match.")
    return Selection(Filters(ids=ids))


async def field_values(request: PageRequest) -> dict[str, list[str]]:
    """Such as the buildings that forms have named."""
    return {name: await request.context.audit.field_values(name) for name in choices(request)["fields"]}


def choices(request: PageRequest) -> dict[str, list[str]]:
    settings = request.context.settings
    return {
        "queue": sorted({*settings.queues, *request.context.control.state.queues}),
        "targets": sorted(filter(settings.takes_forms, settings.queues)),
        "handling": [*HANDLING],
        "state": [*State],
        "reason": [*STATE_REASONS],
        "feedback": [*FEEDBACK],
        "outcome": [*OUTCOMES],
        "missed_for": [*MISS_CAUSES],
        "form": sorted(settings.forms),
        "fields": sorted({field for form in settings.forms.values() for field in form.audit_fields}),
    }
