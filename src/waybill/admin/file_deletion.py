"""Deleting forms' files before their time. Two forms can bring the same file, and it is stored once."""

from collections.abc import Collection
from contextlib import aclosing

from waybill.admin.contents import Requests, all_content
from waybill.admin.desk import Desk
from waybill.audit import Filters
from waybill.domain.events import FilesExpired
from waybill.journal import record_events
from waybill.schemas.clickhouse import query


async def named_by_others(desk: Desk, files: set[str], given_up: Collection[str]) -> set[str]:
    """Those of the files that a kept form names, other than an erased one or one of these deliveries."""
    if not files:
        return set()
    naming = {
        (kept.event.delivery_id, file.sha256)
        async for kept in all_content(desk)
        for file in kept.content.files
        if file.sha256 in files
    }
    firsts = await desk.audit.firsts({key for key, _ in naming})
    rows = desk.audit.find(Filters(ids=tuple(firsts.values())))
    erased = {*given_up, *[row["id"] async for row in rows if row["erased"]]}
    return {sha256 for key, sha256 in naming if firsts.get(key, key) not in erased}


class JunkFiles:
    """Frees the files of forms that were discarded from quarantine. No email has or links to them."""

    def __init__(self, desk: Desk) -> None:
        self._desk = desk
        self._done: set[str] = set()

    async def free(self) -> None:
        desk = self._desk
        began = desk.clock.now()
        since = began - desk.settings.content_retention
        rows = await desk.store.rows("scan", query("discarded_junk"), {"since": since})
        junk = {row["delivery_id"] for row in rows}
        if files := await self._files_of(junk - self._done):
            files &= {stored.sha256 async for stored in desk.files.list()}
        files -= await named_by_others(desk, files, junk)
        freed = [sha256 for sha256 in files if await desk.files.delete(sha256, stored_before=began)]
        if freed:
            await record_events(desk.log, [FilesExpired(at=desk.clock.now(), count=len(freed))])
        self._done = junk

    async def _files_of(self, ids: set[str]) -> set[str]:
        files: set[str] = set()
        async with aclosing(Requests(self._desk.log)) as requests:
            async for row in self._desk.audit.find(Filters(ids=tuple(ids))):
                if kept := await requests.find(row):
                    files.update(file.sha256 for file in kept.content.files)
        return files
