"""What follows from the audit with nobody asking: settling, expiring and finishing erasures."""

import asyncio
from collections.abc import Iterable
from typing import NoReturn

import structlog

from waybill.admin.contents import all_content
from waybill.admin.desk import Desk
from waybill.admin.file_deletion import JunkFiles
from waybill.admin.quarantine import may_expire
from waybill.admin.shard_commands import Order, progress
from waybill.admin.status import Status
from waybill.admin.status_poller import StatusPoller
from waybill.audit import Filters
from waybill.audit.wording import iso
from waybill.domain.commands import MAX_TARGETS, Action
from waybill.domain.events import FilesExpired, State
from waybill.journal import record_events
from waybill.schemas.clickhouse import Row, query

_ACTOR = "waybill"
_LOST_MS = 3_600_000

logger = structlog.get_logger()


class Maintenance:
    def __init__(self, desk: Desk, watch: StatusPoller) -> None:
        self._desk = desk
        self._watch = watch
        self._junk = JunkFiles(desk)
        self._orders: list[Order] = []
        self._gone: set[str] = set()  # erased and finished, so never looked at again
        self._tried: set[tuple[str, str]] = set()
        self._tidied_at: int | None = None

    async def run(self) -> NoReturn:
        while True:
            await asyncio.sleep(self._desk.settings.alerts.interval / 1_000)
            status = self._watch.latest
            if status and not status.kafka_fault and not status.audit_fault:
                await self._round(status)

    async def _round(self, status: Status) -> None:
        """Each chore fails alone, and is tried again in the next round."""
        job, idle = self._watch.faults.job, False
        with job("commands"):
            idle = not await self._is_busy(status)
        if idle:
            with job("settling"):
                await self._settle_unknown_outcomes(status)
            with job("erasure"):
                if any(q.dead_letters or q.unknown_outcomes or q.deferred for q in status.queues):
                    await self._finish_erasures()
            with job("quarantine"):
                await self._expire_quarantine(status)
        with job("junk_files"):
            await self._junk.free()
        with job("files"):
            await self._expire_files()

    async def _is_busy(self, status: Status) -> bool:
        """With the workers down, the same command would otherwise pile up. One that running workers have
        not answered in an hour is lost, and must not stop every later one."""
        desk = self._desk
        self._orders = [
            order
            for order in self._orders
            if not (await progress(desk, order.command.command_id, order.parts)).done
        ]
        if (
            self._orders
            and not status.unowned_shards
            and desk.clock.now() - self._orders[0].command.at > _LOST_MS
        ):
            logger.warning("command_unanswered", command=self._orders[0].command.command_id)
            self._orders, self._tried = [], set()
        return bool(self._orders)

    async def _settle_unknown_outcomes(self, status: Status) -> None:
        if any(queue.unknown_outcomes for queue in status.queues):
            rows = await self._desk.store.rows("scan", query("unknown_with_feedback"), {"limit": MAX_TARGETS})
            await self._order(
                Action.MARK_SENT, "the provider's feedback or the audit shows that it took the email", rows
            )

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

    async def _expire_quarantine(self, status: Status) -> None:
        """The time runs from when it was quarantined, which may be long after it came."""
        desk, rows = self._desk, []
        before = iso(desk.clock.now() - desk.settings.content_retention)
        for queue in (each.queue for each in status.queues if each.quarantine_expires_in_seconds == 0):
            async for row in desk.audit.find(Filters(state=State.QUARANTINED, queue=queue, until=before)):
                if row["updated_at"] < before and may_expire(desk, queue, row["reason"]):
                    rows.append(row)
                if len(rows) >= MAX_TARGETS:
                    break
        await self._order(Action.EXPIRE, "it was in quarantine for longer than content_retention", rows)

    async def _expire_files(self) -> None:
        desk, elapsed = self._desk, self._desk.clock.elapsed()
        if self._tidied_at is not None and elapsed - self._tidied_at < desk.settings.kafka.segment_age:
            return
        before = desk.clock.now() - desk.settings.content_retention
        old = {stored.sha256 async for stored in desk.files.list() if stored.at < before}
        if old:
            async for kept in all_content(desk, open_only=True):
                old.difference_update(file.sha256 for file in kept.content.files)
        for sha256 in old:
            await desk.files.delete(sha256, stored_before=before)
        if old:
            await record_events(desk.log, [FilesExpired(at=desk.clock.now(), count=len(old))])
        self._tidied_at = elapsed

    async def _order(self, action: Action, note: str, rows: Iterable[Row]) -> None:
        order = Order(self._desk, action, _ACTOR, note)
        for row in rows:
            await order.add(row["delivery_id"], row["shard"])
        await order.send()
        self._orders += [order] if order.parts else []
