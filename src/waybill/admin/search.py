"""Searching what visitors wrote. The audit records who searched, and never the words."""

import sys
from collections.abc import AsyncIterator

from msgspec.structs import replace

from waybill.admin.content_lookup import is_retained, retained, rows_of, stored_contents, with_linked
from waybill.admin.context import AdminContext
from waybill.audit import Filters
from waybill.content.words import Query, excerpt
from waybill.domain.content import Content
from waybill.domain.events import ContentSearched
from waybill.journal import record_events
from waybill.schemas.clickhouse import Row

_FIRST_PAGE = 64
_LARGEST_PAGE = 1_000


async def search(context: AdminContext, words: str, actor: str) -> list[str]:
    """The ids of the kept forms that match, newest first."""
    await record_search(context, words, actor)
    return await retained(context, [key async for ids in _stored(context, words) for key in ids])


async def record_search(context: AdminContext, words: str, actor: str) -> None:
    Query(words)  # one that is refused is not recorded
    await context.control_state()
    await record_events(context.log, [ContentSearched(at=context.clock.now(), actor=actor)])


async def hits(
    context: AdminContext,
    words: str,
    filters: Filters,
    *,
    limit: int | None,
    newest_first: bool,
    after: str = "",
    linked: bool = True,
) -> AsyncIterator[Row]:
    """For a search that is on record: rows of `deliveries`, each with its `sender`, an `excerpt`, and that
    excerpt in `pieces` that say whether they match. For the next page, pass the last id as `after`.

    It asks the audit about a few forms at a time, so that the first hits for a common word come quickly.
    """
    shown = {after}
    left = limit or sys.maxsize
    is_unfiltered = filters == Filters(zone=filters.zone)
    async for page in _pages(_stored(context, words, newest_first), after, newest_first):
        forms = {key: row for key, row in (await rows_of(context, page)).items() if is_retained(context, row)}
        wanted = (await with_linked(context, forms) if linked else set(forms)) - shown
        found = {key: forms[key] for key in wanted & forms.keys()} if is_unfiltered else {}
        unread = wanted - found.keys() if filters.ids is None else wanted & set(filters.ids)
        which = replace(filters, ids=tuple(unread))
        async for row in context.audit.find(which, limit=left, newest_first=newest_first, after=after):
            found[row["id"]] = row
        ids = [key for key in sorted(found, reverse=newest_first) if _follows(key, after, newest_first)]
        rows = [found[key] for key in ids[:left]]
        kept = await stored_contents(context, rows)
        for row in rows:
            if row["id"] in kept:
                yield _hit(row, kept[row["id"]].content, words)
        shown |= wanted
        if not (left := left - len(kept)):
            return


async def _pages(found: AsyncIterator[list[str]], after: str, newest_first: bool) -> AsyncIterator[list[str]]:
    """Only the last is short, since asking the audit about a few forms costs as much as about a page of them."""
    size = _FIRST_PAGE
    page: list[str] = []
    async for ids in found:
        for key in ids:
            if _follows(key, after, newest_first):
                page.append(key)
            if len(page) == size:
                yield page
                page, size = [], min(4 * size, _LARGEST_PAGE)
    if page:
        yield page


def _follows(key: str, after: str, newest_first: bool) -> bool:
    return not after or (key < after if newest_first else key > after)


def _hit(row: Row, content: Content, words: str) -> Row:
    pieces = excerpt(content, words)
    return row | {
        "sender": sender_of(content),
        "excerpt": "".join(text for text, _ in pieces),
        "pieces": pieces,
    }


def sender_of(content: Content) -> str:
    """For an email that a program wrote, it is those to whom it wrote."""
    if content.message:
        return ", ".join(content.message.to)
    name, address = content.reply_name, content.reply_to
    return f"{name} <{address}>" if name and address else name or address


async def _stored(context: AdminContext, words: str, newest_first: bool = False) -> AsyncIterator[list[str]]:
    """A short word is taken for part of a reference only if no form has it as a word."""
    query, is_found = Query(words), False
    await context.archiver.catch_up()
    async for ids in context.content.search_in_order(query, newest_first=newest_first):
        is_found |= bool(ids)
        yield ids
    if query.is_short_word and not is_found:
        yield sorted(await context.content.search(Query(words, short_reference=True)), reverse=newest_first)
