"""What Waybill itself says in an email. It is added outside the template, so every template gets it."""

import re
from collections.abc import Sequence
from html import escape
from typing import NamedTuple

from waybill.domain.attaching import FilePlan, Terms
from waybill.domain.content import Content, File
from waybill.domain.events import OVER_RATE_LIMIT, DeliveryRequested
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
_STYLE = (
    "font:15px/1.5 Arial,sans-serif;max-width:584px;background:#fef3c7;color:#000;padding:8px;margin:8px 0"
)
_find_body = re.compile(r"<body\b[^>]*>", re.IGNORECASE).search
_find_end = re.compile(r"</body\s*>", re.IGNORECASE).search


def spam_check(pinned: DeliveryRequested) -> str:
    """The one that it tripped, if any. A busy address says nothing about one form."""
    return "" if pinned.suspect == OVER_RATE_LIMIT else pinned.suspect


def subject_marks(pinned: DeliveryRequested, *, possible_repeat: bool) -> str:
    return (
        ("[Possible hazard] " if pinned.possible_hazard else "")
        + ("[Possible repeat] " if possible_repeat else "")
        + ("[Suspected spam] " if spam_check(pinned) else "")
        + ("Fwd: " if pinned.forwarded_from else "")
    )


def warnings(
    pinned: DeliveryRequested, content: Content, *, has_reply_to: bool, possible_repeat: bool
) -> list[Note]:
    notes = []
    if pinned.possible_hazard:
        kind = in_words(pinned.possible_hazard)
        notes.append(Note(f"Possible hazard ({kind}). Read this now: it may be an emergency."))
    if possible_repeat:
        notes.append(_POSSIBLE_REPEAT)
    if pinned.suspect == OVER_RATE_LIMIT:
        notes.append(_BUSY_ADDRESS)
    if not has_reply_to and (content.reply_to or unusable_address(content)):
        notes.append(_UNUSABLE_ADDRESS)
    return notes


def about_files(pinned: DeliveryRequested, content: Content, plan: FilePlan, terms: Terms) -> list[Note]:
    notes = []
    if plan.linked and terms.public_url and terms.keys:
        words = "These files could not be attached. Anyone with a link can download its file while the form is kept:"
        notes.append(Note(words, tuple(_item(file, _url(pinned, file, terms)) for file in plan.linked)))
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


def add_to_text(text: str, above: Sequence[Note], below: Sequence[Note], reference: str) -> str:
    if above or below:
        text = "\n\n".join([*map(_as_text, above), text.rstrip("\n"), *map(_as_text, below)]) + "\n"
    return text if reference in text else f"{text}\nThe visitor's reference is {reference}\n"


def add_to_html(html: str, above: Sequence[Note], below: Sequence[Note], reference: str) -> str:
    """A template may be a whole document, and some readers drop what is outside its body."""
    last = "" if reference in html else f"<p>The visitor's reference is {escape(reference)}</p>"
    start = found.end() if (found := _find_body(html)) else 0
    end = found.start() if start and (found := _find_end(html, start)) else len(html)
    return "".join(
        [html[:start], *map(_as_html, above), html[start:end], *map(_as_html, below), last, html[end:]]
    )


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
