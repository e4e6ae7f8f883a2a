"""The projector role, for a ClickHouse server."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import aclosing
from pathlib import Path

from waybill.adapters.clickhouse import ClickHouse
from waybill.adapters.clock import SystemClock
from waybill.adapters.kafka import KafkaLog
from waybill.cli.wiring.health import health_listener
from waybill.cli.wiring.process import on_signals, run_role, until_stopped
from waybill.config.load import load_settings
from waybill.consumers.projector.loop import Projector
from waybill.control import Control
from waybill.errors import SettingsError, UnavailableError


async def project(projector: Projector, open_log: Callable[[], Awaitable[None]]) -> None:
    while True:
        try:
            await open_log()
        except UnavailableError as error:
            projector.stalled(error)
            await asyncio.sleep(0.5)
        else:
            await projector.run()


def run_projector(config: Path, health: str) -> None:
    settings = load_settings(config)
    if not settings.clickhouse.url:
        raise SettingsError(
            "With the embedded ClickHouse the projector runs inside `waybill run admin`. "
            "To run it apart, set clickhouse.url."
        )

    async def main() -> None:
        async with (
            aclosing(KafkaLog(settings.kafka, settings.data_dir)) as log,
            aclosing(ClickHouse(settings.clickhouse, settings.data_dir)) as store,
        ):
            projector, stopped = Projector(log, store, SystemClock()), asyncio.Event()

            async def problems() -> list[str]:
                return [projector.fault] if projector.fault else []

            on_signals(stop=stopped.set, reload=lambda: asyncio.sleep(0))  # it has no setting that reloads
            async with health_listener(health, problems):
                await until_stopped(stopped, asyncio.create_task(project(projector, Control(log).open)))

    run_role(main, "projector")
