"""What a list shows of each form's content: who sent it, and its first or matching words."""

import re

from msgspec import Struct

from waybill.admin.console.page_request import PageRequest
from waybill.admin.content_lookup import Kept, stored_contents
from waybill.admin.content_viewing import read_many
from waybill.admin.search import sender_of
from waybill.domain.content import Content
from waybill.schemas.clickhouse import Row

_FIRST_CHARACTERS = 220
_is_message_name = re.compile("message|comment|descri|details|[ei]nquiry|question", re.IGNORECASE).search


class Preview(Struct):
    name: str
    address: str
    words: list[tuple[str, bool]]  # each piece, and whether it is a match


async def read_once(request: PageRequest, rows: list[Row]) -> dict[str, Kept]:
    """A sign-in's first sight of a form goes on record. Coming back to the list adds nothing."""
    actor, seen = request.require_reader(), request.session.forms_read
    again = await stored_contents(request.context, [row for row in rows if row["id"] in seen])
    first = await read_many(request.context, [row for row in rows if row["id"] not in seen], actor)
    seen.update(first)
    return again | first


async def first_lines(request: PageRequest, rows: list[Row]) -> dict[str, Preview]:
    kept = await read_once(request, rows)
    return {
        key: _preview(sender_of(each.content), [(_opening(each.content), False)])
        for key, each in kept.items()
    }


def matching_lines(hits: list[Row]) -> dict[str, Preview]:
    """The search is what is on record."""
    return {hit["id"]: _preview(hit["sender"], hit["pieces"]) for hit in hits}


def _preview(sender: str, words: list[tuple[str, bool]]) -> Preview:
    name, _, address = sender.removesuffix(">").rpartition(" <")
    return Preview(name, address, words) if name else Preview(sender, "", words)


def message_of(content: Content) -> str:
    """The field that is named like one. Failing that, the longest."""
    if content.message:
        return f"{content.subject}\n\n{content.message.text}"
    sender = (content.reply_name, content.reply_to)
    fields = [field for field in content.fields if field.value and field.value not in sender]
    named = [field for field in fields if _is_message_name(field.name)]
    return max((field.value for field in named or fields), key=len, default="")


def _opening(content: Content) -> str:
    message = " ".join(message_of(content).split())
    return message if len(message) <= _FIRST_CHARACTERS else f"{message[:_FIRST_CHARACTERS]}…"
