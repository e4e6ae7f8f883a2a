"""The intake role."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import aclosing, asynccontextmanager
from operator import attrgetter
from pathlib import Path
from typing import NamedTuple

import structlog

from waybill.adapters.clock import SystemClock
from waybill.adapters.email_look_ups import AdminLookUps
from waybill.adapters.kafka import KafkaLog
from waybill.adapters.server import serving
from waybill.adapters.spam_check import HttpVerifier
from waybill.adapters.uploads import OwnedUploads
from waybill.cli.wiring.process import on_signals, run_role
from waybill.cli.wiring.publishing import load_role_pinner
from waybill.config.values import local_address
from waybill.control import Control
from waybill.producers.endpoint.app import Endpoint
from waybill.producers.pinning import Pinner

_READ_AT_START = ("intake.listen", "intake.timeout", "intake.admin_url", "kafka", "files", "data_dir")

logger = structlog.get_logger()


class RunningIntake(NamedTuple):
    endpoint: Endpoint
    port: int
    watching: asyncio.Task[None]  # ends only with an error that no wait will cure


@asynccontextmanager
async def open_intake(pinner: Pinner) -> AsyncIterator[RunningIntake]:
    """Listens at once, whether or not Kafka is up."""
    settings = pinner.settings
    listen, timeout_ms = settings.intake.listen, settings.intake.timeout
    admin_url = settings.intake.admin_url or f"http://{local_address(settings.admin.listen)}"
    log = KafkaLog(settings.kafka, settings.data_dir)
    store = OwnedUploads(settings, control := Control(log))
    async with (
        aclosing(log),
        aclosing(HttpVerifier()) as verifier,
        aclosing(AdminLookUps(admin_url)) as look_ups,
        aclosing(Endpoint(pinner, log, SystemClock(), store, verifier, look_ups, control)) as endpoint,
        serving(endpoint, listen, "intake.listen", interface="rsgi", header_timeout_ms=timeout_ms) as port,
    ):
        watching = asyncio.create_task(endpoint.watch())
        try:
            yield RunningIntake(endpoint, port, watching)
        finally:
            watching.cancel()


def run_intake(config: Path) -> None:
    first = load_role_pinner(config)

    async def reload(endpoint: Endpoint) -> None:
        pinner = await asyncio.to_thread(load_role_pinner, config)
        await endpoint.reload(pinner)
        for name in _READ_AT_START:
            if attrgetter(name)(pinner.settings) != attrgetter(name)(first.settings):
                logger.warning("restart_needed", setting=name)

    async def main() -> None:
        async with open_intake(first) as intake:
            stopped = asyncio.Event()
            intake.watching.add_done_callback(lambda _: stopped.set())
            on_signals(stop=stopped.set, reload=lambda: reload(intake.endpoint))
            logger.info("listening", listen=first.settings.intake.listen, port=intake.port)
            await stopped.wait()
            if intake.watching.done():
                intake.watching.result()

    run_role(main, "intake")
