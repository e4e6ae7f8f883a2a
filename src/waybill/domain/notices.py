"""A form as a chat, a pager or a text message is told of it."""

import re
from collections.abc import Mapping, Sequence
from datetime import UTC, datetime
from typing import Any

from waybill.domain.content import Content, Field
from waybill.domain.events import DeliveryRequested
from waybill.domain.ids import time_of
from waybill.domain.notes import Item, Note

LAST_MS = 240_000_000_000_000  # any producer can write a request, and a date has four digits for its year

# What makes a phone or a chat see a link, a mention or one of an Adaptive Card's functions.
_ACTIVE = re.compile(
    r"(?<=\w)[.\u3002](?=[^\W\d]{2})|:(?=//)|@(?=(?:here|channel|everyone)\b)|\{(?=\{)|(?<=\])\(|<(?=[!@#]|/?at\b)",
    re.IGNORECASE,
)
_CONTROLS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")


def received_at(pinned: DeliveryRequested) -> int:
    """When the visitor sent the form, which a linked delivery may follow by hours."""
    return (time_of(pinned.case_id) or pinned.at) if pinned.case_id else pinned.at


def notice(
    pinned: DeliveryRequested,
    content: Content,
    subject: str,
    notes: Sequence[Note],
    files: Sequence[Item],
    ack_url: str,
) -> dict[str, Any]:
    """All that a webhook's template can see."""
    seconds = min(max(received_at(pinned), 0), LAST_MS) // 1000
    return {
        "id": pinned.delivery_id,
        "case_id": pinned.case,
        "cause": pinned.cause,
        "reference": pinned.reference,
        "received_at": datetime.fromtimestamp(seconds, UTC).isoformat(),
        "form": pinned.form,
        "queue": pinned.queue,
        "subject": subject,
        "notes": [note.words for note in notes],
        "fields": _by_name(content.fields),
        "files": [{"name": file.name, "url": file.url} for file in files],
        "ack_url": ack_url,
    }


def _by_name(fields: Sequence[Field]) -> dict[str, str]:
    values: dict[str, list[str]] = {}
    for field in fields:
        values.setdefault(field.name, []).append(field.value)
    return {name: ", ".join(each) for name, each in values.items()}


def inert(text: str) -> str:
    """Still readable, and nothing in it can be tapped or mentions anyone: `evil.com` becomes `evil[.]com`."""
    return _ACTIVE.sub(r"[\g<0>]", _CONTROLS.sub("", text))


def notice_text(notice: Mapping[str, Any], limit: int) -> str:
    """Inert lines of about `limit` characters in all. The longest answers are cut, so that a flat number stays."""
    files = [f"Files with this form: {len(notice['files'])}"] if notice["files"] else []
    last = [*files, f"Reference {notice['reference'] or notice['id']}"]
    lines = [inert(f"{name}: {value}"[:limit]) for name, value in notice["fields"].items() if value]
    room = limit - sum(len(line) + 1 for line in [*notice["notes"], *last])
    most = _longest_line(sorted(map(len, lines)), room)
    shown = "\n".join(line if len(line) <= most else f"{line[: most - 1]}…" for line in lines)
    return "\n".join([*notice["notes"], shown[: max(room, 0)], *last]).lstrip("\n")


def _longest_line(lengths: list[int], room: int) -> int:
    for shorter, length in enumerate(lengths):
        share = room // (len(lengths) - shorter) - 1
        if length > share:
            return max(share, 40)
        room -= length + 1
    return max(lengths, default=0)


SAMPLE: dict[str, Any] = {
    **dict.fromkeys(("id", "case_id", "cause", "reference", "form", "queue", "subject", "ack_url"), "sample"),
    "received_at": "2027-01-05T10:00:00+00:00",
    "notes": ["A note."],
    "fields": {"message": "Hello"},
    "files": [{"name": "photo.jpg", "url": ""}],
}
