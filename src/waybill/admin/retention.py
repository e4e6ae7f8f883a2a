"""Deleting from the content store what has expired or was erased. The audit decides, and a legal hold wins."""

from collections.abc import AsyncIterator

from waybill.admin.content_lookup import is_past_retention, retention_of, rows_of, with_linked
from waybill.admin.context import AdminContext
from waybill.admin.deletion_checks import audit_knows_every_form, until_audit_is_current, with_repeats
from waybill.admin.file_deletion import (
    delete_files,
    expire_file_links,
    files_only_of,
    record_expiry,
    revoke_links,
)
from waybill.admin.legal_holds import holds
from waybill.config.retention import shortest_retention_ms
from waybill.content.segment import Entry, Summary
from waybill.domain.events import ContentExpired
from waybill.journal import record_events
from waybill.schemas.clickhouse import query

_FORMS_AT_ONCE = 20_000
_UPLOAD_TAKES_MS = 60_000
"""A form's files are stored before the form is, so a file this new may belong to one that is on its way."""


async def delete_forms(context: AdminContext, ids: set[str], stored_before: int) -> set[str]:
    """Gives the uploads that went with them. The forms go last, so that a crash leaves work that can be found."""
    gone = await delete_files(context, await files_only_of(context, ids), stored_before)
    sharing = [
        entry.id for entry in await context.content.entries_of(ids) if not gone.issuperset(entry.files)
    ]
    linked = await with_linked(context, sharing)
    forwards = {
        entry.id for entry in await context.content.entries_of(linked - ids)
    }  # each has its own retention
    await expire_file_links(context, linked - forwards)
    await context.content.delete(ids)
    return gone


async def delete_erased(context: AdminContext) -> None:
    """An erasure deletes for itself. This is for one that was cut short, or made in format 1, and for a form
    that a restore or a repair has put back."""
    if left := await context.content.entries_of(await _erased(context)):
        ids = {entry.id for entry in left}
        await revoke_links(context, ids)
        await delete_forms(context, ids, _settled_before(context))


async def erased_or_expired(context: AdminContext, entries: list[Entry]) -> set[str]:
    """Those of the forms that the next sweep would delete."""
    await until_audit_is_current(context)
    now, moved = context.clock.now(), await _moved(context)
    due = {entry.id for entry in entries if _is_due(context, entry, moved, now)}
    expired = (await _judge(context, due))[0] if due else set()
    return expired | (await _erased(context) & {entry.id for entry in entries})


async def _erased(context: AdminContext) -> set[str]:
    rows = await context.store.rows("scan", query("erased"))
    return await with_repeats(context, {row["delivery_id"] for row in rows})


async def _moved(context: AdminContext) -> dict[str, str]:
    """The present queue of each form that was reassigned."""
    return {row["delivery_id"]: row["queue"] for row in await context.store.rows("scan", query("reassigned"))}


def _is_due(context: AdminContext, entry: Entry, moved: dict[str, str], now: int) -> bool:
    return now - entry.at >= retention_of(context, moved.get(entry.id, entry.queue))


async def delete_expired(context: AdminContext) -> None:
    deleted, held = 0, set[str]()
    async for due in _due(context):
        async with context.deleting:
            await until_audit_is_current(context)
            expired, spared = await _judge(
                context, {entry.id for entry in await context.content.entries_of(due)}
            )
            await record_expiry(context, await delete_forms(context, expired, _settled_before(context)))
        deleted, held = deleted + len(expired), held | spared
    if deleted:
        await record_events(
            context.log, [ContentExpired(at=context.clock.now(), count=deleted, held=len(held))]
        )


def _settled_before(context: AdminContext) -> int:
    return context.clock.now() - min(_UPLOAD_TAKES_MS, shortest_retention_ms(context.settings))


async def _due(context: AdminContext) -> AsyncIterator[set[str]]:
    """The forms that are older than their queue's retention, a batch at a time."""
    now, moved = context.clock.now(), await _moved(context)

    def has_due(summary: Summary) -> bool:
        return any(now - at >= retention_of(context, queue) for queue, at in summary.oldest.items())

    # A summary knows only the queue that a form came to, which may keep it for longer than its present one.
    longest = max(retention_of(context, queue) for queue in {"", *context.control.state.queues})
    hastened = {key for key, queue in moved.items() if retention_of(context, queue) < longest}
    due = {
        entry.id
        for entry in await context.content.entries_of(hastened)
        if _is_due(context, entry, moved, now)
    }
    async for entries in context.content.entries(has_due):
        due.update(entry.id for entry in entries if _is_due(context, entry, moved, now))
        if len(due) >= _FORMS_AT_ONCE:
            yield due
            due = set()
    if due:
        yield due


async def _judge(context: AdminContext, due: set[str]) -> tuple[set[str], set[str]]:
    """Those that may be deleted, and those that only a legal hold keeps."""
    is_complete = await audit_knows_every_form(context)
    firsts = await context.audit.firsts(due)
    forms = {key for key, first in firsts.items() if key == first}
    linked = await context.audit.linked_to(forms)
    rows = await rows_of(context, forms.union(*linked.values()))
    finished = {
        key
        for key in forms & rows.keys()
        if rows.keys() >= {*linked[key]}
        and is_past_retention(context, rows[key], [rows[each] for each in linked[key]])
    }
    held = {key for key in finished if rows[key]["legal_hold"]}
    repeats = firsts.keys() - forms
    # A restore can leave forms that the log never had, and a worker may have found one unreadable.
    strays = due - rows.keys() if is_complete else set()
    held |= (await holds(context, strays)).keys()
    return (finished | repeats | strays) - held, held
