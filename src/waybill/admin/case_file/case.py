"""All that a case file says of one form. Its page and its JSON are both made from this."""

from datetime import datetime
from typing import Any
from zoneinfo import ZoneInfo

from msgspec import Struct

from waybill.admin.case_file.emails import SentEmail
from waybill.audit.timeline import entries, summary
from waybill.audit.wording import rule_in_words
from waybill.domain.content import Field
from waybill.schemas.clickhouse import Row


class Upload(Struct, kw_only=True):
    filename: str
    size: int
    sha256: str
    path: str  # in the zip, or empty if the file is no longer kept


class Happening(Struct, kw_only=True):
    at: str
    office_time: str
    delivery_id: str
    type: str
    text: str


class Case(Struct, kw_only=True):
    id: str
    reference: str | None
    form: str
    received_at: str
    acknowledged_at: str | None
    closed_at: str | None
    summary: str
    rule: str
    rule_in_words: str
    rule_definition: dict[str, Any] | None = None
    content_missing: str = ""  # why there are no fields, files or emails
    legal_hold: Row | None = None
    fields: tuple[Field, ...] = ()
    files: list[Upload] = []
    files_not_received: tuple[str, ...] = ()
    emails: list[SentEmail] = []
    history: list[Happening]
    deliveries: list[Row]  # each as `why --json` gives it


def case_of(stories: list[Row], office: ZoneInfo) -> Case:
    """From the audit alone, and so without content."""
    first = stories[0]
    return Case(
        **{name: first[name] for name in ("id", "reference", "form", "acknowledged_at", "closed_at", "rule")},
        received_at=first["accepted_at"],
        summary=summary(first, office),
        rule_in_words=rule_in_words(first["rule"]),
        history=_history(stories, office),
        deliveries=stories,
    )


def _history(stories: list[Row], office: ZoneInfo) -> list[Happening]:
    """Each delivery tells its own events and waits in full, so none need tell another's."""
    told = [
        Happening(at=at, office_time=office_time(at, office), delivery_id=story["id"], type=kind, text=text)
        for story in stories
        for at, text, kind in entries(story | {"linked_events": []})
    ]
    return sorted(told, key=lambda happening: happening.at)


def office_time(at: str, office: ZoneInfo) -> str:
    return f"{datetime.fromisoformat(at).astimezone(office):%Y-%m-%d %H:%M:%S %Z}"


def rule_definition(rule: str, settings: dict[str, Any]) -> dict[str, Any] | None:
    """As the settings gave it then. A form that went by its category has none."""
    name = rule.partition(";")[0]
    return next((each for each in settings.get("rules", ()) if f"rule:{each['name']}" == name), None)
