"""Deleting uploads. Two forms can bring the same file, and it is stored once."""

from collections.abc import Iterable

from waybill.admin.context import AdminContext
from waybill.admin.deletion_checks import until_audit_is_current, with_repeats
from waybill.admin.legal_holds import holds
from waybill.domain.control import FileLinksExpired, LinksRevoked
from waybill.domain.events import FilesExpired
from waybill.journal import record_events
from waybill.schemas import topics
from waybill.schemas.clickhouse import query
from waybill.shard_state.open_work import kept_work


async def files_only_of(context: AdminContext, ids: set[str]) -> set[str]:
    """The files that these forms name, and no other does."""
    files = {sha256 for entry in await context.content.entries_of(ids) for sha256 in entry.files}
    if files:
        await context.archiver.catch_up()
    return files - await context.content.files_in_use(files, but_for=ids)


async def delete_files(context: AdminContext, files: Iterable[str], stored_before: int) -> set[str]:
    """Gives those that are gone. It spares one that a new form has brought again since that time."""
    return {sha256 for sha256 in files if await context.files.delete(sha256, stored_before=stored_before)}


async def revoke_links(context: AdminContext, ids: Iterable[str]) -> None:
    if fresh := [LinksRevoked(key) for key in ids if key not in context.control.state.revoked_links]:
        await context.control.publish(fresh)


async def expire_file_links(context: AdminContext, ids: set[str]) -> None:
    """A file that another form also names stays in the store, where a link in old mail would find it."""
    state = context.control.state
    if fresh := [FileLinksExpired(key) for key in ids - state.expired_file_links - state.revoked_links]:
        await context.control.publish(fresh)


async def record_expiry(context: AdminContext, files: set[str]) -> None:
    if files:
        await record_events(context.log, [FilesExpired(at=context.clock.now(), count=len(files))])


async def delete_unnamed_files(context: AdminContext) -> None:
    """Those whose form was never accepted. What an open delivery names is spared even if the content store
    has lost its form."""
    before = context.clock.now() - context.settings.content_retention
    old = {stored.sha256 async for stored in context.files.list() if stored.at < before}
    if old:
        await context.content.refresh()
        await context.archiver.catch_up()
        old -= await context.content.files_in_use(old)
    for shard in range(context.log.shards if old else 0):
        async for batch in kept_work(context.log, shard, topics.work_topics(context.control.state.queues)):
            old -= {file.sha256 for member in batch.members for file in member.content.files}
    await record_expiry(context, await delete_files(context, old, before))


class JunkFiles:
    """Frees the files of forms that were discarded from quarantine. No email has or links to them."""

    def __init__(self, context: AdminContext) -> None:
        self._context = context
        self._done: set[str] = set()

    async def free(self) -> None:
        context = self._context
        began = context.clock.now()
        since = began - context.settings.content_retention
        rows = await context.store.rows("scan", query("discarded_junk"), {"since": since})
        junk = {row["delivery_id"] for row in rows}
        if junk - self._done:
            await context.archiver.catch_up()
            async with context.deleting:
                await until_audit_is_current(context)
                files = await files_only_of(
                    context, await with_repeats(context, junk - (await holds(context)).keys())
                )
                files &= {stored.sha256 async for stored in context.files.list()} if files else set()
                await record_expiry(context, await delete_files(context, files, began))
        self._done = junk
