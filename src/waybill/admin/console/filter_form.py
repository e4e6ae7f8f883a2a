"""Reads the filters of a list or the report from a request, and lists the choices for each."""

import msgspec

from waybill.admin.console.page_request import PageRequest
from waybill.admin.contents import Sender
from waybill.admin.selection import Selection
from waybill.audit import Filters
from waybill.audit.filters import FEEDBACK, MISS_CAUSES, OUTCOMES, STATE_REASONS
from waybill.domain.events import State

_FILTERS = (
    *("queue", "state", "reason", "rule", "form", "feedback", "template_revision", "since", "until"),
    *("reference", "possible_hazard", "outcome", "counted_in", "missed_for"),
)
_FIELD = "field."


def filters_in(request: PageRequest) -> dict[str, str]:
    """The filters in a request. `person` is the handle of an address, which never goes in a URL."""
    fields = [name for name in (*request.http.query_params, *request.form) if name.startswith(_FIELD)]
    return {name: value for name in (*_FILTERS, *fields, "person") if (value := request.param(name).strip())}


def selection_of(request: PageRequest, asked: dict[str, str]) -> Selection:
    """Days are the office's, so that every list, export and report agrees, wherever it is read."""
    fields = {name.removeprefix(_FIELD): value for name, value in asked.items() if name.startswith(_FIELD)}
    filters = msgspec.convert(
        {name: asked[name] for name in _FILTERS if name in asked}
        | {"possible_hazard": asked.get("possible_hazard", "0") != "0"}
        | {"audit_fields": fields, "zone": request.desk.settings.office.timezone},
        Filters,
    )
    return Selection(
        filters, request.session.load(asked["person"], Sender).typed if "person" in asked else ""
    )


def choices(request: PageRequest) -> dict[str, list[str]]:
    settings = request.desk.settings
    return {
        "queue": sorted({*settings.queues, *request.desk.control.state.queues}),
        "targets": sorted(settings.queues),
        "state": [*State],
        "reason": [*STATE_REASONS],
        "feedback": [*FEEDBACK],
        "outcome": [*OUTCOMES],
        "missed_for": [*MISS_CAUSES],
        "form": sorted(settings.forms),
        "fields": sorted({field for form in settings.forms.values() for field in form.audit_fields}),
    }
