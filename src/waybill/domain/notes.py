"""What Waybill itself says in an email. It is added outside the template, so every template gets it."""

import re
from collections.abc import Sequence
from html import escape
from typing import NamedTuple

from stringzilla import contains

from waybill.domain.attaching import FilePlan, Terms
from waybill.domain.content import Content, File
from waybill.domain.events import OVER_RATE_LIMIT, Cause, DeliveryRequested
from waybill.domain.file_types import shown_name
from waybill.domain.form_reading import unusable_address
from waybill.domain.hazards.kinds import in_words
from waybill.domain.headers import one_line
from waybill.domain.links import FileLink, file_url


class Item(NamedTuple):
    name: str
    size: str = ""
    url: str = ""


class Note(NamedTuple):
    words: str
    items: tuple[Item, ...] = ()


_POSSIBLE_REPEAT = Note(
    "You may have had this email already. It is an emergency, and the provider never said whether it took "
    "the first copy, so it has been sent once more."
)
_BUSY_ADDRESS = Note(
    "Many forms came from the same network address just before this one. That can be a shared connection, "
    "such as a building's."
)
_UNUSABLE_ADDRESS = Note(
    "The email address in this form is not usable, so a reply to this email will not reach the visitor. "
    "Check it for a typing mistake, or reach them another way."
)
_WHY_IT_CAME = {
    Cause.ESCALATION.value: Note(
        "This report has been escalated to you. Those who should have had it first did not acknowledge it in "
        "time, or it did not reach them. Please deal with it now."
    ),
    Cause.COPY.value: Note("This is a copy. The report was also sent to the team that deals with it."),
}
_ACKNOWLEDGE = "Acknowledge or close this report"
_BUTTON_STYLE = (
    "font:bold 15px Arial,sans-serif;background:#1d4ed8;color:#fff;padding:12px;display:inline-block"
)
_STYLE = (
    "font:15px/1.5 Arial,sans-serif;max-width:584px;background:#fef3c7;color:#000;padding:8px;margin:8px 0"
)
_find_body = re.compile(r"<body\b[^>]*>", re.IGNORECASE).search
_find_end = re.compile(r"</(?i:body)\s*>").search
_TAIL_LENGTH = 256  # where a body ends, so that a long template need not be read through


def spam_check(pinned: DeliveryRequested) -> str:
    """The one that it tripped, if any. A busy address says nothing about one form."""
    return "" if pinned.suspect == OVER_RATE_LIMIT else pinned.suspect


def forwarded_from(pinned: DeliveryRequested) -> str:
    """Every linked delivery names its parent. In format 1 only forwards were linked, and had no cause."""
    return pinned.forwarded_from if pinned.cause in ("", Cause.FORWARD) else ""


def subject_marks(pinned: DeliveryRequested, *, possible_repeat: bool) -> str:
    return (
        ("ESCALATED: " if pinned.cause == Cause.ESCALATION else "")
        + ("[Possible hazard] " if pinned.possible_hazard else "")
        + ("[Possible repeat] " if possible_repeat else "")
        + ("[Suspected spam] " if spam_check(pinned) else "")
        + ("Fwd: " if forwarded_from(pinned) else "")
    )


def warnings(pinned: DeliveryRequested, *, possible_repeat: bool) -> list[Note]:
    notes = [_WHY_IT_CAME[pinned.cause]] if pinned.cause in _WHY_IT_CAME else []
    if pinned.possible_hazard:
        kind = in_words(pinned.possible_hazard)
        notes.append(Note(f"Possible hazard ({kind}). Read this now: it may be an emergency."))
    if possible_repeat:
        notes.append(_POSSIBLE_REPEAT)
    if pinned.suspect == OVER_RATE_LIMIT:
        notes.append(_BUSY_ADDRESS)
    return notes


def without_reply_to(content: Content) -> list[Note]:
    """The visitor may simply have given no address."""
    return [_UNUSABLE_ADDRESS] if content.reply_to or unusable_address(content) else []


def linked_files(pinned: DeliveryRequested, files: Sequence[File], terms: Terms) -> tuple[Item, ...]:
    return tuple(_item(file, _url(pinned, file, terms) if terms.has_links else "") for file in files)


def about_files(pinned: DeliveryRequested, content: Content, plan: FilePlan, terms: Terms) -> list[Note]:
    notes = []
    if plan.linked and terms.has_links:
        words = "These files could not be attached. Anyone with a link can download its file while the form is kept:"
        notes.append(Note(words, linked_files(pinned, plan.linked, terms)))
    elif plan.linked:
        words = (
            f"These files could not be attached. They are in the Waybill console, under {pinned.delivery_id}:"
        )
        notes.append(Note(words, tuple(map(_item, plan.linked))))
    if plan.withheld:
        words = "These files were withheld, because they are programs or scripts and could do harm:"
        notes.append(Note(words, tuple(map(_item, plan.withheld))))
    if content.not_received:
        words = "The visitor chose these files, but they were not received. Ask for them if you need them:"
        notes.append(Note(words, tuple(Item(one_line(each, 300)) for each in content.not_received)))
    return notes


def add_to_text(text: str, above: Sequence[Note], below: Sequence[Note], reference: str, ack_url: str) -> str:
    if above or below:
        text = "\n\n".join([*map(_as_text, above), text.rstrip("\n"), *map(_as_text, below)]) + "\n"
    if reference and not contains(text, reference):
        text = f"{text}\nThe visitor's reference is {reference}\n"
    return f"{text}\n{_ACKNOWLEDGE}:\n{ack_url}\n" if ack_url else text


def add_to_html(html: str, above: Sequence[Note], below: Sequence[Note], reference: str, ack_url: str) -> str:
    """A template may be a whole document, and some readers drop what is outside its body."""
    last = "".join(map(_as_html, below)) if below else ""
    if reference and not contains(html, reference):
        last += f"<p>The visitor's reference is {escape(reference)}</p>"
    if ack_url:
        last += f'<p><a href="{escape(ack_url)}" style="{_BUTTON_STYLE}">{_ACKNOWLEDGE}</a></p>'
    end = found.start() if (found := _find_end(html, len(html) - _TAIL_LENGTH)) else len(html)
    if not above:
        return f"{html[:end]}{last}{html[end:]}"
    start = found.end() if (found := _find_body(html, 0, end)) else 0
    return "".join([html[:start], *map(_as_html, above), html[start:end], last, html[end:]])


def _url(pinned: DeliveryRequested, file: File, terms: Terms) -> str:
    return file_url(terms.public_url, terms.keys, FileLink(pinned.delivery_id, pinned.at, file))


def _item(file: File, url: str = "") -> Item:
    size = f" ({file.size / 1e6:.1f} MB)" if file.size >= 100_000 else f" ({-(-file.size // 1000)} kB)"
    return Item(shown_name(file), size, url)


def _as_text(note: Note) -> str:
    items = [f"- {item.name}{item.size}" + (item.url and f"\n  {item.url}") for item in note.items]
    return "\n".join([note.words, *items])


def _as_html(note: Note) -> str:
    items = "".join(f"<br>{_named(item)}{item.size}" for item in note.items)
    return f'<div dir="ltr" style="{_STYLE}">{escape(note.words)}{items}</div>'


def _named(item: Item) -> str:
    name = f'<span dir="auto">{escape(item.name)}</span>'
    return f'<a href="{escape(item.url)}">{name}</a>' if item.url else name
