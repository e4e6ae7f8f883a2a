"""Reassigning what has been sent, which makes a new delivery of the same content."""

from waybill.admin.contents import Requests, stored_content
from waybill.admin.desk import Desk
from waybill.admin.skipping import Skip, is_addressed_alike
from waybill.domain.commands import Command
from waybill.domain.events import Forwarded
from waybill.journal import record_events
from waybill.schemas.clickhouse import Row, query

_CLOCKS_DIFFER_MS = 3_600_000


class Forwarder:
    """For one command. The audit stops a second forward, and the repeat key one that races with the first."""

    def __init__(self, desk: Desk, command: Command, requests: Requests, dry_run: bool) -> None:
        self._requests = requests
        self._desk = desk
        self._command = command
        self._dry_run = dry_run
        self._forwarded: set[str] | None = None

    async def forward(self, row: Row, command: Command) -> Skip | None:
        """`command` is addressed for this row."""
        desk = self._desk
        is_such_a_copy = row["forwarded_from"] and is_addressed_alike(row, command)
        if is_such_a_copy or row["id"] in await self._forwarded_before():
            return Skip.FORWARDED
        if (found := await stored_content(desk, self._requests, row)) is None:
            return Skip.EXPIRED
        if not self._dry_run:
            now = desk.clock.now()
            copy = desk.acceptance.pinner.forward(
                found.event, found.content, command.queue, now, command.recipients
            )
            await desk.acceptance.append([copy])
            link = Forwarded(
                delivery_id=row["id"],
                ref=copy.receipt.id,
                at=now,
                queue=command.queue,
                actor=command.actor,
                note=command.note,
            )
            await record_events(desk.log, [link], row["shard"])
        return None

    async def _forwarded_before(self) -> set[str]:
        """Asked once, since copies have no index. Whatever was forwarded longer ago has expired."""
        if self._forwarded is None:
            since = self._command.at - self._desk.settings.content_retention - _CLOCKS_DIFFER_MS
            parameters = {"queue": self._command.queue, "since": since}
            rows = await self._desk.store.rows("scan", query("forwarded_since"), parameters)
            self._forwarded = {row["original"] for row in rows}
        return self._forwarded
