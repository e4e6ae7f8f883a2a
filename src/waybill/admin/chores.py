"""What follows from the audit with nobody asking: settling, expiring and finishing erasures."""

import asyncio
from collections.abc import Iterable
from typing import NoReturn

import structlog

from waybill.admin.contents import all_content
from waybill.admin.desk import Desk
from waybill.admin.orders import Order, progress
from waybill.admin.status import Status
from waybill.admin.watch import Watch
from waybill.audit import Filters
from waybill.audit.wording import iso
from waybill.domain.commands import MAX_TARGETS, Action
from waybill.domain.events import FilesExpired, State
from waybill.errors import WaybillError
from waybill.journal import record_events
from waybill.schemas.clickhouse import Row, query

_ACTOR = "waybill"

logger = structlog.get_logger()


class Chores:
    def __init__(self, desk: Desk, watch: Watch) -> None:
        self._desk = desk
        self._watch = watch
        self._orders: list[Order] = []
        self._gone: set[str] = set()  # erased and finished, so never looked at again
        self._tried: set[tuple[str, str]] = set()
        self._tidied_at: int | None = None

    async def run(self) -> NoReturn:
        while True:
            await asyncio.sleep(self._desk.settings.alerts.interval / 1_000)
            status = self._watch.latest
            if status and not status.kafka_fault and not status.audit_fault:
                try:
                    await self._round(status)
                except WaybillError as error:
                    logger.warning("chores_put_off", cause=str(error))

    async def _round(self, status: Status) -> None:
        desk = self._desk
        elapsed = desk.clock.elapsed()
        tidying = self._tidied_at is None or elapsed - self._tidied_at >= desk.settings.kafka.segment_age
        if not await self._is_busy():
            if any(queue.unknown_outcomes for queue in status.queues):
                rows = await desk.store.rows("scan", query("unknown_with_feedback"), {"limit": MAX_TARGETS})
                await self._order(
                    Action.MARK_SENT, "the provider's feedback shows that it took the email", rows
                )
            if any(queue.dead_letters or queue.unknown_outcomes or queue.deferred for queue in status.queues):
                await self._finish_erasures()
            if tidying and any(queue.quarantined for queue in status.queues):
                tidying = not await self._expire_quarantine()
        if tidying:
            await self._expire_files()
            self._tidied_at = elapsed

    async def _is_busy(self) -> bool:
        """With the workers down, the same command would otherwise pile up."""
        self._orders = [
            order
            for order in self._orders
            if not (await progress(self._desk, order.command.command_id, order.parts)).done
        ]
        return bool(self._orders)

    async def _finish_erasures(self) -> None:
        """What was in flight or in doubt when it was erased is tried again whenever it has moved on."""
        erased = {row["delivery_id"] for row in await self._desk.store.rows("scan", query("erased"))}
        kept: list[Row] = []
        async for row in self._desk.audit.find(Filters(ids=tuple(erased - self._gone))):
            if row["state"] in (State.SENT, State.DISCARDED):
                self._gone.add(row["id"])
            elif row["erased"]:
                kept.append(row)
        moved = [row for row in kept if (row["id"], row["updated_at"]) not in self._tried]
        await self._order(Action.ERASE, "completing an erasure", moved)
        self._tried = {(row["id"], row["updated_at"]) for row in kept}

    async def _expire_quarantine(self) -> bool:
        """True if there may be more. The time runs from when it was quarantined, which may be long after it came."""
        before = iso(self._desk.clock.now() - self._desk.settings.content_retention)
        found = self._desk.audit.find(Filters(state=State.QUARANTINED, until=before), limit=MAX_TARGETS)
        rows = [row async for row in found if row["updated_at"] < before]
        await self._order(Action.EXPIRE, "it was in quarantine for longer than content_retention", rows)
        return len(rows) == MAX_TARGETS

    async def _expire_files(self) -> None:
        desk = self._desk
        before = desk.clock.now() - desk.settings.content_retention
        old = {stored.sha256 async for stored in desk.files.list() if stored.at < before}
        if old:
            async for kept in all_content(desk, open_only=True):
                old.difference_update(file.sha256 for file in kept.content.files)
        for sha256 in old:
            await desk.files.delete(sha256, stored_before=before)
        if old:
            await record_events(desk.log, [FilesExpired(at=desk.clock.now(), count=len(old))])

    async def _order(self, action: Action, note: str, rows: Iterable[Row]) -> None:
        order = Order(self._desk, action, _ACTOR, note)
        for row in rows:
            await order.add(row["delivery_id"], row["shard"])
        await order.send()
        self._orders += [order] if order.parts else []
