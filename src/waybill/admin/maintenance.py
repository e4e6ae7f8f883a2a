"""The admin role's background jobs: storing and expiring content, finishing erasures, and settling outcomes."""

import asyncio
from collections.abc import Iterable
from typing import NoReturn

import structlog

from waybill.admin.content_lookup import retention_of
from waybill.admin.context import AdminContext
from waybill.admin.file_deletion import JunkFiles, delete_unnamed_files
from waybill.admin.operations.erase import erase_released
from waybill.admin.quarantine import may_expire
from waybill.admin.retention import delete_erased, delete_expired
from waybill.admin.shard_commands import CommandWriter, progress
from waybill.admin.status import Status
from waybill.admin.status_poller import StatusPoller
from waybill.audit import Filters
from waybill.audit.wording import iso
from waybill.config.retention import shortest_retention_ms
from waybill.domain.commands import MAX_TARGETS, Action
from waybill.domain.events import State
from waybill.domain.lifecycle import FINAL
from waybill.schemas.clickhouse import Row, query

_ACTOR = "waybill"
_LOST_MS = 3_600_000
_ROUNDS_PER_SAVE = 4
_SWEEP_EVERY_MS = 600_000
_SHORTEST_INTERVAL_MS = 250

logger = structlog.get_logger()


class Maintenance:
    def __init__(self, context: AdminContext, poller: StatusPoller) -> None:
        self._context = context
        self._poller = poller
        self._junk = JunkFiles(context)
        self._orders: list[CommandWriter] = []
        self._gone: set[str] = set()  # erased and finished, so never looked at again
        self._tried: set[tuple[str, str]] = set()
        self._last_done: dict[str, int] = {}

    async def run(self) -> None:
        """Content has a loop of its own, since copying a large backlog takes minutes."""
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(self._rounds())
            tasks.create_task(self._content_rounds())

    async def _rounds(self) -> NoReturn:
        while True:
            await asyncio.sleep(self._context.settings.alerts.interval / 1_000)
            status = self._poller.latest
            if status and not status.kafka_fault and not status.audit_fault:
                await self._round(status)

    async def _content_rounds(self) -> NoReturn:
        context, job = self._context, self._poller.faults.job
        while True:
            await asyncio.sleep(
                min(_ROUNDS_PER_SAVE * context.settings.alerts.interval, self._sweep_ms) / 1_000
            )
            if (status := self._poller.latest) is None or status.kafka_fault:
                continue
            with job("content_store"):
                await context.content.refresh()
                await context.archiver.save()
                await context.content.compact()
            if not status.audit_fault and self._is_due("retention", self._sweep_ms):
                with job("retention"):
                    async with context.deleting:
                        await erase_released(context)
                        await delete_erased(context)
                    await delete_expired(context)

    @property
    def _sweep_ms(self) -> int:
        settings = self._context.settings
        every = min(_SWEEP_EVERY_MS, settings.kafka.segment_age // 2, shortest_retention_ms(settings) // 10)
        return max(every, _SHORTEST_INTERVAL_MS)

    def _is_due(self, job: str, every_ms: int) -> bool:
        """One that failed is due again at once."""
        now, last = self._context.clock.elapsed(), self._last_done.get(job)
        if is_due := last is None or now - last >= every_ms or job in self._poller.faults.causes:
            self._last_done[job] = now
        return is_due

    async def _round(self, status: Status) -> None:
        """Each job fails alone, and is tried again in the next round."""
        job, idle = self._poller.faults.job, False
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
        if self._is_due("files", self._context.settings.kafka.segment_age):
            with job("files"):
                await delete_unnamed_files(self._context)

    async def _is_busy(self, status: Status) -> bool:
        """With the workers down, the same command would otherwise pile up. One that running workers have
        not answered in an hour is lost, and must not stop every later one."""
        context = self._context
        self._orders = [
            order
            for order in self._orders
            if not (await progress(context, order.command.command_id, order.parts)).done
        ]
        if (
            self._orders
            and not status.unowned_shards
            and context.clock.now() - self._orders[0].command.at > _LOST_MS
        ):
            logger.warning("command_unanswered", command=self._orders[0].command.command_id)
            self._orders, self._tried = [], set()
        return bool(self._orders)

    async def _settle_unknown_outcomes(self, status: Status) -> None:
        if any(queue.unknown_outcomes for queue in status.queues):
            rows = await self._context.store.rows(
                "scan", query("unknown_with_feedback"), {"limit": MAX_TARGETS}
            )
            await self._order(
                Action.MARK_SENT, "the provider's feedback or the audit shows that it took the email", rows
            )

    async def _finish_erasures(self) -> None:
        """What was in flight or in doubt when it was erased is tried again whenever it has moved on."""
        erased = {row["delivery_id"] for row in await self._context.store.rows("scan", query("erased"))}
        kept: list[Row] = []
        async for row in self._context.audit.find(Filters(ids=tuple(erased - self._gone))):
            if row["state"] in FINAL:
                self._gone.add(row["id"])
            elif row["erased"]:
                kept.append(row)
        moved = [row for row in kept if (row["id"], row["updated_at"]) not in self._tried]
        await self._order(Action.ERASE, "completing an erasure", moved)
        self._tried = {(row["id"], row["updated_at"]) for row in kept}

    async def _expire_quarantine(self, status: Status) -> None:
        """The time runs from when it was quarantined, which may be long after it came."""
        context, rows = self._context, []
        for queue in (each.queue for each in status.queues if each.quarantine_expires_in_seconds == 0):
            before = iso(context.clock.now() - retention_of(context, queue))
            async for row in context.audit.find(Filters(state=State.QUARANTINED, queue=queue, until=before)):
                if row["updated_at"] < before and may_expire(context, queue, row["reason"]):
                    rows.append(row)
                if len(rows) >= MAX_TARGETS:
                    break
        await self._order(Action.EXPIRE, "it was in quarantine for longer than content_retention", rows)

    async def _order(self, action: Action, note: str, rows: Iterable[Row]) -> None:
        order = CommandWriter(self._context, action, _ACTOR, note)
        for row in rows:
            await order.add(row["delivery_id"], row["shard"])
        await order.send()
        self._orders += [order] if order.parts else []
