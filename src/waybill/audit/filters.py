"""Which deliveries a search, an export, a report or a bulk action is about."""

import re
from collections.abc import Iterable, Mapping
from datetime import datetime, timedelta, tzinfo
from typing import Any
from zoneinfo import ZoneInfo

from msgspec import Struct

from waybill.audit.wording import milliseconds
from waybill.config.values import parse_duration
from waybill.domain.events import Reason, State
from waybill.domain.spelling import did_you_mean
from waybill.errors import SettingsError

FEEDBACK = ("delivered", "delayed", "bounced", "complained", "suppressed", "failed")

_EQUAL = ("queue", "state", "reason", "rule", "form", "feedback", "template_revision")
_PINNED = ("queue", "template_revision")
_LEADS: dict[str, str] = {
    State.FAILED: "type = 'Failed'",
    State.QUARANTINED: "type = 'Quarantined'",
    State.DISCARDED: "type = 'Discarded'",
}


class Filters(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """As a person typed them. A delivery must meet all that are given."""

    ids: tuple[str, ...] | None = (
        None  # an empty list matches nothing; a repeat's stands for its first delivery
    )
    queue: str = ""
    state: str = ""
    reason: str = ""  # of the present state
    rule: str = ""
    form: str = ""
    feedback: str = ""
    template_revision: str = ""
    audit_fields: Mapping[str, str] = {}  # compared without regard to case or outer spaces
    since: str = ""  # of acceptance: a date, an ISO 8601 time, or a duration such as 24h before now
    until: str = ""  # the same; a date includes its whole day
    zone: str = "UTC"  # of dates and times that name none


class Clauses(Struct, frozen=True):
    """Filters as SQL. `lead` is on events: each selected delivery has one that meets it."""

    conditions: list[str]
    lead: str
    parameters: dict[str, Any]


def as_sql(filters: Filters, now: int) -> Clauses:
    """Raises `SettingsError` for a value that can never match."""
    values = {name: value for name in _EQUAL if (value := getattr(filters, name).strip())}
    values |= {name: values[name].lower() for name in values.keys() - {"rule"}}
    _check("state", values, State)
    _check("feedback", values, FEEDBACK)
    if values.get("state") != State.QUARANTINED:  # there, the reason is the name of a spam check
        _check("reason", values, Reason)
    parameters: dict[str, Any] = {**values, **_period(filters, now)}
    conditions = _equal(values, _EQUAL)
    conditions.append("toUnixTimestamp64Milli(accepted_at) BETWEEN {since:Int64} AND {until:Int64}")
    leads = ["type = 'DeliveryRequested' AND at BETWEEN {since:Int64} AND {until:Int64}"]
    leads += _equal(values, ("rule", "form"))
    for index, (name, value) in enumerate(filters.audit_fields.items()):
        if not name.strip() or not value.strip():  # it would match every delivery that lacks the field
            raise SettingsError("A field filter needs a name and a value, as in building=Elm.")
        parameters |= {f"field{index}": name.strip(), f"value{index}": value.strip()}
        held = f"lowerUTF8(trimBoth(audit_fields[{{field{index}:String}}]))"
        leads.append(f"{held} = lowerUTF8({{value{index}:String}})")
        conditions.append(leads[-1])
    return Clauses(conditions, _lead(values, leads), parameters)


def _lead(values: Mapping[str, str], on_request: list[str]) -> str:
    """The rarest kind of event that the filters imply."""
    if values.get("state") in _LEADS:
        return " AND ".join([_LEADS[values["state"]], *_equal(values, ["queue"])])
    if "feedback" in values:
        return "type = 'Feedback' AND feedback = {feedback:String}"
    lead = " AND ".join(on_request)
    if pinned := _equal(values, _PINNED):
        return " AND ".join([f"({lead} OR type IN ('Replayed', 'Reassigned'))", *pinned])
    return lead


def _equal(values: Mapping[str, str], names: Iterable[str]) -> list[str]:
    return [f"{name} = {{{name}:String}}" for name in names if name in values]


def zone_of(filters: Filters) -> ZoneInfo:
    try:
        return ZoneInfo(filters.zone.strip())
    except (KeyError, ValueError, OSError):
        raise SettingsError(f"{filters.zone!r} is not a time zone. Name one like Europe/Paris.") from None


def _check(name: str, values: Mapping[str, str], known: Iterable[str]) -> None:
    choices = [str(choice) for choice in known]
    if name in values and values[name] not in choices:
        hint = did_you_mean(values[name], choices).strip() or f"Use one of {', '.join(choices)}."
        raise SettingsError(f"{values[name]!r} is not a {name}. {hint}")


def _period(filters: Filters, now: int) -> dict[str, int]:
    zone, since, until = zone_of(filters), filters.since.strip(), filters.until.strip()
    start = _moment("since", since, now, zone) if since else -(2**62)
    end = _moment("until", until, now, zone) if until else 2**62
    if start > end:
        raise SettingsError(f"`since` ({since}) is later than `until` ({until}), so nothing can match.")
    return {"since": start, "until": end}


def _moment(name: str, typed: str, now: int, zone: tzinfo) -> int:
    try:
        if re.fullmatch(r"[\d.]+\s*[a-z]{1,2}", typed, re.IGNORECASE):
            return max(now - parse_duration(typed), 0)
        moment = datetime.fromisoformat(typed.upper())
        if name == "until" and len(typed) <= len("2027-01-31"):
            moment += timedelta(days=1, milliseconds=-1)
        return milliseconds(moment.replace(tzinfo=moment.tzinfo or zone))
    except (ValueError, OverflowError) as error:
        cause = "" if typed.upper() in str(error).upper() else f" ({error})"
        raise SettingsError(
            f"`{name}` is {typed!r}, which is not a time{cause}. "
            "Write it like 2027-01-31, 2027-01-31T09:30, or 24h for that long ago."
        ) from None
