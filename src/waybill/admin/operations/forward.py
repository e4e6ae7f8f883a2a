"""Forwarding a sent form, as a new delivery of the same content: once to each queue, unless that copy is lost."""

from collections import defaultdict
from typing import NamedTuple

from waybill.admin.content_lookup import content_of
from waybill.admin.context import AdminContext
from waybill.admin.operations.action_request import Change, Skip
from waybill.admin.operations.current_recipients import are_alike
from waybill.admin.shard_commands import Destination
from waybill.audit import Filters
from waybill.audit.filters import UNDELIVERED
from waybill.domain.commands import Command
from waybill.domain.events import Forwarded, State
from waybill.journal import record_events
from waybill.schemas.clickhouse import Row, query


class Copy(NamedTuple):
    id: str
    first_queue: str
    queue: str
    is_alive: bool = True  # it has reached a mailbox, or still can
    is_linked: bool = True  # a crash can come between writing a copy and recording who forwarded it


def has_bounced(row: Row) -> bool:
    return row["feedback"] in UNDELIVERED


async def copies_of(context: AdminContext, ids: list[str]) -> dict[str, list[Row]]:
    """For each of these deliveries that was forwarded, its copies' rows of `deliveries`."""
    links = await context.store.rows("lookup", query("forward_links"), {"ids": ids}) if ids else []
    copies = defaultdict(list)
    async for row in context.audit.find(Filters(ids=tuple(link["ref"] for link in links))):
        copies[row["forwarded_from"]].append(row)
    return dict(copies)


class Forwarder:
    """For one preview, or one carrying out.

    The audit stops a second forward, and `RecentForwards` one that the audit does not show yet. Should the admin
    restart in between, both copies have one repeat key, and the worker sends only the first.
    """

    def __init__(self, context: AdminContext) -> None:
        self._context = context
        self._parents: dict[str, str] = {}
        self._copies: dict[str, list[Copy]] | None = None

    async def copies(self, row: Row) -> list[Copy]:
        """Every copy of its form, at whatever remove."""
        if self._copies is None:
            self._copies = await self._read_copies()
        form = self._form(row["id"])
        audited = self._copies.get(form, [])
        recent = {link.ref: link.queue for link in self._context.forwards.of(form)}
        copies = [copy._replace(is_linked=copy.is_linked or copy.id in recent) for copy in audited]
        known = {copy.id for copy in audited}
        return copies + [Copy(key, queue, queue) for key, queue in recent.items() if key not in known]

    async def refusal(self, row: Row, destination: Destination) -> Skip | None:
        if any(copy.is_linked for copy in await self._already_there(row, destination.queue)):
            return Skip.FORWARDED
        is_there = row["queue"] == destination.queue and are_alike(row["recipients"], destination.recipients)
        if is_there and not has_bounced(row):
            return Skip.SAME_QUEUE
        if row["erased"] or self._context.forwards.is_being_erased(row["id"]):
            return Skip.ERASED
        return None if await content_of(self._context, row) else Skip.EXPIRED

    async def forward(self, row: Row, change: Change, command: Command) -> Skip | None:
        assert change.destination
        async with self._context.forwards.lock:
            if skip := await self.refusal(row, change.destination):
                return skip
            if len(await self.copies(row)) != change.seen:
                return Skip.CHANGED
            unlinked = await self._already_there(row, change.destination.queue)
            copy_id = unlinked[0].id if unlinked else await self._write_copy(row, change.destination)
            if copy_id is None:
                return Skip.EXPIRED
            await self._link(row, copy_id, change.destination.queue, command)
        return None

    async def _already_there(self, row: Row, queue: str) -> list[Copy]:
        copies = await self.copies(row)
        return [copy for copy in copies if copy.is_alive and copy.queue == queue and copy.id != row["id"]]

    async def _write_copy(self, row: Row, to: Destination) -> str | None:
        context = self._context
        if (kept := await content_of(context, row)) is None:
            return None
        earlier = sum(copy.first_queue == to.queue for copy in await self.copies(row))
        pinner = context.writer.pinner
        copy = pinner.forward(
            kept.event, kept.content, to.queue, context.clock.now(), to.recipients, earlier, row["shard"]
        )
        await context.writer.append([copy])
        return copy.receipt.id

    async def _link(self, row: Row, copy_id: str, queue: str, command: Command) -> None:
        context, form = self._context, self._form(row["id"])
        link = Forwarded(
            delivery_id=row["id"],
            ref=copy_id,
            at=context.clock.now(),
            queue=queue,
            actor=command.actor,
            note=command.note,
        )
        await record_events(context.log, [link], row["shard"])
        context.forwards.add(form, link)

    async def _read_copies(self) -> dict[str, list[Copy]]:
        """All at once, since copies have no index."""
        rows = await self._context.store.rows("scan", query("copies"))
        self._parents = {row["delivery_id"]: row["forwarded_from"] for row in rows}
        copies = defaultdict(list)
        for row in rows:
            is_alive = row["state"] != State.DISCARDED and not has_bounced(row)
            copy = Copy(row["delivery_id"], row["first_queue"], row["queue"], is_alive, bool(row["linked"]))
            copies[self._form(copy.id)].append(copy)
        return copies

    def _form(self, delivery_id: str) -> str:
        """The first delivery of its form. Another producer could write copies of each other."""
        passed = set()
        while delivery_id in self._parents and delivery_id not in passed:
            passed.add(delivery_id)
            delivery_id = self._parents[delivery_id]
        return delivery_id
