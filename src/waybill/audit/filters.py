"""Which deliveries a search, an export, a report or a bulk action is about."""

import re
from collections.abc import Iterable, Mapping, Sequence
from datetime import date, datetime, timedelta, tzinfo
from typing import Any
from zoneinfo import ZoneInfo

from msgspec import Struct
from msgspec.structs import replace

from waybill.audit.in_time_rules import Outcome
from waybill.audit.known_values import Field
from waybill.audit.wording import iso, milliseconds
from waybill.config.values import parse_duration
from waybill.domain.events import Reason, State
from waybill.domain.ids import short_reference
from waybill.domain.spelling import did_you_mean
from waybill.errors import SettingsError
from waybill.schemas.clickhouse import query

UNDELIVERED = ("bounced", "suppressed", "failed")
FEEDBACK = ("delivered", "delayed", "complained", *UNDELIVERED, "undelivered")
COUNTED = "counted"
"""Every outcome that the report counts, which leaves out linked deliveries and the send API's emails."""
OUTCOMES = (*Outcome, COUNTED)
MISS_CAUSES = (*Reason, State.QUARANTINED, *UNDELIVERED, "recipient_refused")
HANDLING = {
    "unacknowledged": "type = 'DeadlineSet'",
    "acknowledged": "type IN ('Acknowledged', 'Closed')",
    "closed": "type = 'Closed'",
    "to_review": query("in_review"),
}
"""What people have done about a form, each with the events that such a form must have one of."""

_EQUAL = ("queue", "state", "reason", "form", "template_revision")
_ON_VERDICT = ("outcome", "counted_in", "missed_for")
_HAS_FEEDBACK = "feedback IN {feedback:Array(String)}"
_AGO = re.compile(r"[\d.]+\s*[a-z]{1,2}", re.IGNORECASE)
_PINNED = ("queue", "template_revision")
_ONLY_WAITS = (Reason.PAUSED, Reason.DRAINING, Reason.QUEUED, Reason.NO_WORKER)
STATE_REASONS = [reason for reason in Reason if reason not in _ONLY_WAITS]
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
    reference: str = ""  # the visitor's short one
    possible_hazard: bool = False
    audit_fields: Mapping[str, str] = {}  # names and values are compared as people type them
    since: str = ""  # of acceptance: a year, month or date, an ISO 8601 time, or 24h for that long ago
    until: str = ""  # the same; a year, month or date is included whole
    zone: str = "UTC"  # of dates and times that name none
    outcome: str = ""  # these three are as the report judges it
    counted_in: str = ""
    missed_for: str = ""
    handling: str = ""  # one of `HANDLING`

    @property
    def on_verdict(self) -> bool:
        return any(getattr(self, name).strip() for name in _ON_VERDICT)


class Clauses(Struct, frozen=True):
    """Filters as SQL. `lead` is on events: each selected delivery has one that meets it."""

    conditions: list[str]
    lead: str
    parameters: dict[str, Any]
    by_request: bool  # the lead alone decides, since no filter depends on what happened after acceptance


def check(filters: Filters, now: int) -> None:
    """Raises `SettingsError` for a value that can never match."""
    as_sql(filters, now, [], [])


def narrowed(filters: Filters, now: int, days: tuple[date, date] | None) -> Filters:
    """To the part of their period that is within those days, with ends that do not move with the clock."""
    asked = _period(filters, now)
    typed = {name: getattr(filters, name).strip() for name in asked}
    ends = {name: iso(asked[name]) if _AGO.fullmatch(end) else end for name, end in typed.items()}
    if days:
        first, last = map(str, days)
        whole = _period(replace(filters, since=first, until=last), now)
        ends["since"] = first if whole["since"] >= asked["since"] else ends["since"]
        ends["until"] = last if whole["until"] <= asked["until"] else ends["until"]
    return replace(filters, since=ends["since"], until=ends["until"])


def as_sql(filters: Filters, now: int, rules: list[str], fields: Sequence[Field]) -> Clauses:
    """`rules` and `fields` are the audit's own spellings of the filters' `rule` and `audit_fields`."""
    values = {
        name: value
        for name in (*_EQUAL, *_ON_VERDICT, "feedback", "handling")
        if (value := getattr(filters, name).strip().lower())
    }
    if not all(name.strip() and value.strip() for name, value in filters.audit_fields.items()):
        raise SettingsError("A field filter needs a name and a value, as in building=Elm.")
    if values.get("reason") in _ONLY_WAITS:
        raise SettingsError(
            f"{values['reason']!r} explains a wait, and is never the reason for a state. "
            "Look for the state pending; `why` and `report` give the waits."
        )
    _check("state", values, State)
    _check("feedback", values, FEEDBACK)
    _check("handling", values, HANDLING, "a stage of handling")
    _check("outcome", values, OUTCOMES, "an outcome")
    _check("missed_for", values, MISS_CAUSES, "a cause of a miss")
    if values.get("state") != State.QUARANTINED:  # there, the reason is the name of a spam check
        _check("reason", values, STATE_REASONS)
    parameters: dict[str, Any] = {**values, **_period(filters, now)}
    conditions = _equal(values, _EQUAL)
    if word := values.get("feedback"):
        parameters["feedback"] = [*UNDELIVERED] if word == "undelivered" else [word]
        conditions.append(_HAS_FEEDBACK)
    if word := values.get("handling"):
        parameters["now"] = now
        conditions.append(query(f"is_{word}"))
    conditions.append("toUnixTimestamp64Milli(accepted_at) BETWEEN {since:Int64} AND {until:Int64}")
    leads = [query("in_period")]
    spelt = ["possible_hazard != ''"] if filters.possible_hazard else []
    if filters.reference.strip():
        parameters["reference"] = short_reference(filters.reference) or filters.reference
        spelt.append("reference = {reference:String}")
    if filters.rule.strip():
        parameters["rules"] = rules
        spelt.append("rule IN {rules:Array(String)}")
    for index, field in enumerate(fields):
        ways = []
        for way, (name, spellings) in enumerate(field):
            key = f"{index}_{way}"
            parameters |= {f"field{key}": name, f"values{key}": spellings}
            ways.append(f"audit_fields[{{field{key}:String}}] IN {{values{key}:Array(String)}}")
        spelt.append(f"({' OR '.join(ways) or 'false'})")
        parameters[f"any{index}"] = [value for _, spellings in field for value in spellings]
        leads.append(f"hasAny(mapValues(audit_fields), {{any{index}:Array(String)}})")  # for its index
    leads += [*_equal(values, ["form"]), *spelt]
    by_request = values.keys() <= {"form", "outcome", "missed_for"}
    return Clauses([*conditions, *spelt], _lead(values, leads), parameters, by_request)


def _lead(values: Mapping[str, str], on_request: list[str]) -> str:
    """The rarest kind of event that the filters imply."""
    if "handling" in values:
        return HANDLING[values["handling"]]
    if values.get("state") in _LEADS:
        return " AND ".join([_LEADS[values["state"]], *_equal(values, ["queue"])])
    if "feedback" in values:
        return f"type = 'Feedback' AND {_HAS_FEEDBACK}"
    lead = " AND ".join(on_request)
    if "counted_in" in values:
        return (
            f"(({lead} AND queue = {{counted_in:String}}) OR type IN ('Reassigned', 'Forwarded', 'Linked'))"
        )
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


def _check(name: str, values: Mapping[str, str], known: Iterable[str], what: str = "") -> None:
    choices = [str(choice) for choice in known]
    if name in values and values[name] not in choices:
        hint = did_you_mean(values[name], choices).strip() or f"Use one of {', '.join(choices)}."
        raise SettingsError(f"{values[name]!r} is not {what or f'a {name}'}. {hint}")


def _period(filters: Filters, now: int) -> dict[str, int]:
    zone, since, until = zone_of(filters), filters.since.strip(), filters.until.strip()
    start = _moment("since", since, now, zone) if since else -(2**62)
    end = _moment("until", until, now, zone) if until else 2**62
    if start > end:
        raise SettingsError(f"`since` ({since}) is later than `until` ({until}), so nothing can match.")
    return {"since": start, "until": end}


def _moment(name: str, typed: str, now: int, zone: tzinfo) -> int:
    try:
        if _AGO.fullmatch(typed):
            return max(now - parse_duration(typed), 0)
        moment, following = _stretch(typed.upper(), zone)
        if name == "until" and following:
            return milliseconds(following) - 1
        return milliseconds(moment)
    except (ValueError, OverflowError) as error:
        cause = "" if typed.upper() in str(error).upper() else f" ({error})"
        raise SettingsError(
            f"`{name}` is {typed!r}, which is not a time{cause}. "
            "Write it like 2027-01, 2027-01-31, 2027-01-31T09:30, or 24h for that long ago."
        ) from None


def _stretch(typed: str, zone: tzinfo) -> tuple[datetime, datetime | None]:
    """Its start and, for a year, month, ISO week or day, the start of the next."""
    if found := re.fullmatch(r"(\d{4})(?:-(\d\d?))?", typed):
        year, first, last = int(found[1]), int(found[2] or 1), int(found[2] or 12)
        start = datetime(year, first, 1, tzinfo=zone)
        return start, start.replace(year=year + last // 12, month=last % 12 + 1)
    start = datetime.fromisoformat(typed)
    start = start.replace(tzinfo=start.tzinfo or zone)
    if len(typed) > len("2027-01-31"):
        return start, None
    return start, start + timedelta(days=7 if re.fullmatch(r"\d{4}-?W\d\d", typed) else 1)
