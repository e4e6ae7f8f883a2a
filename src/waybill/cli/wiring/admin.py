"""The admin role. With the embedded ClickHouse, which one process alone may open, it runs the projector too."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import aclosing, asynccontextmanager
from functools import partial
from pathlib import Path
from typing import NamedTuple

from waybill.adapters.clickhouse import ClickHouse
from waybill.adapters.clickhouse_engines import load_chdb_without_arrow
from waybill.adapters.clock import SystemClock
from waybill.adapters.files import FileStore
from waybill.adapters.kafka import KafkaLog
from waybill.adapters.server import serving
from waybill.adapters.uploads import ownership_of
from waybill.admin.app import admin_app
from waybill.admin.context import AdminContext
from waybill.admin.maintenance import Maintenance
from waybill.admin.retention import erased_or_expired
from waybill.admin.status_poller import StatusPoller
from waybill.admin.tokens import Tokens, main_token
from waybill.audit import Audit
from waybill.cli.wiring.process import on_signals, run_role, until_stopped
from waybill.cli.wiring.projector import project
from waybill.cli.wiring.publishing import load_role_pinner
from waybill.consumers.projector.loop import Projector
from waybill.content.archiver import Archiver
from waybill.content.ownership import OwnedBlobs
from waybill.content.store import ContentStore
from waybill.control import Control
from waybill.domain.control import ControlState
from waybill.producers.pinning import Pinner
from waybill.producers.request_writer import RequestWriter
from waybill.upkeep.folder import CONTENT


class RunningAdmin(NamedTuple):
    context: AdminContext
    tokens: Tokens
    port: int
    tasks: list[asyncio.Task[None]]  # each ends only with an error that no wait will cure

    async def reload(self, pinner: Pinner) -> None:
        writer, token = self.context.writer.reloaded(pinner), main_token(pinner.settings, make=True)
        self.context.writer, self.tokens.main = writer, token


@asynccontextmanager
async def open_admin(pinner: Pinner) -> AsyncIterator[RunningAdmin]:
    """Listens at once, whether or not Kafka and ClickHouse are up."""
    settings, clock = pinner.settings, SystemClock()
    tokens = Tokens(settings.data_dir, main_token(settings, make=True))
    async with (
        aclosing(KafkaLog(settings.kafka, settings.data_dir)) as log,
        aclosing(ClickHouse(settings.clickhouse, settings.data_dir)) as store,
    ):
        control, files = Control(log), FileStore(settings.files, settings.data_dir)
        writer = RequestWriter(pinner, log, clock, control=control)

        async def opened_state() -> ControlState:
            return control.state if writer.ready else await context.control_state()

        segments = FileStore(settings.files, settings.data_dir, area=CONTENT)
        content = ContentStore(OwnedBlobs(segments, ownership_of(settings), opened_state))
        context: AdminContext = AdminContext(
            log=log,
            control=control,
            clock=clock,
            writer=writer,
            store=store,
            audit=Audit(store, log, clock),
            files=files,
            content=content,
            archiver=Archiver(
                content, log, control, clock, lambda entries: erased_or_expired(context, entries)
            ),
        )
        poller = StatusPoller(context)
        async with serving(admin_app(context, poller, tokens), settings.admin.listen, "admin.listen") as port:
            tasks: list[asyncio.Task[None]] = [
                asyncio.create_task(poller.run()),
                asyncio.create_task(Maintenance(context, poller).run()),
            ]
            if not settings.clickhouse.url:
                projector = poller.projector = Projector(log, store, clock)
                tasks.append(asyncio.create_task(project(projector, writer.open)))
            if settings.feed.topic:
                from waybill.cli.wiring.feed import open_feed

                feed = open_feed(settings.feed, log, writer.open, partial(poller.faults.relay, "feed"))
                tasks.append(asyncio.create_task(feed.run()))
            try:
                yield RunningAdmin(context, tokens, port, tasks)
            finally:
                for task in tasks:
                    task.cancel()


def run_admin(config: Path) -> None:
    first = load_role_pinner(config)
    if not first.settings.clickhouse.url:
        load_chdb_without_arrow()

    async def main() -> None:
        async with open_admin(first) as admin:
            stopped = asyncio.Event()
            on_signals(stop=stopped.set, reload=lambda: admin.reload(load_role_pinner(config)))
            await until_stopped(stopped, *admin.tasks)

    run_role(main, "admin")
