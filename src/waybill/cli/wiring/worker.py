"""The worker role."""

import os
import socket
from contextlib import AsyncExitStack, closing
from functools import partial
from pathlib import Path
from random import Random

from waybill.adapters.clock import SystemClock
from waybill.adapters.files import FileStore
from waybill.adapters.kafka import KafkaLog
from waybill.adapters.providers import open_provider
from waybill.adapters.repeats import IndexFolder
from waybill.cli.wiring.health import health_listener
from waybill.cli.wiring.process import on_signals, run_role
from waybill.config.advice import load_role_settings
from waybill.config.intake import FileSettings
from waybill.config.settings import Settings
from waybill.consumers.live_config import Setup
from waybill.consumers.parts import WorkerParts
from waybill.consumers.worker import Worker
from waybill.content.segment import Kept
from waybill.content.store import ContentStore
from waybill.errors import UnavailableError
from waybill.ports import Provider
from waybill.templates import load_templates


class RunningWorker:
    """A worker with its real parts, which stay open until `resources` closes."""

    def __init__(self, settings: Settings, name: str, resources: AsyncExitStack) -> None:
        self._resources = resources
        self._providers: dict[object, Provider] = {}
        self.log = KafkaLog(settings.kafka, settings.data_dir)
        resources.push_async_callback(self.log.aclose)
        indexes = resources.enter_context(closing(IndexFolder(settings.data_dir / "index")))
        files = FileStore(settings.files, settings.data_dir)
        store = ContentStore(FileStore(settings.files, settings.data_dir, area="content"))
        setup, recall = (
            self._setup(settings),
            partial(recall_shared, store, settings.files, settings.data_dir),
        )
        self.worker = Worker(
            WorkerParts(name, self.log, SystemClock(), Random(), files, indexes.open, setup, recall)
        )

    async def reload(self, settings: Settings) -> None:
        await self.worker.reload(self._setup(settings))

    async def problems(self) -> list[str]:
        return self.worker.problems()

    def _setup(self, settings: Settings) -> Setup:
        """A provider whose settings are unchanged keeps its connections."""
        for provider in settings.reachable_providers.values():
            if provider not in self._providers:
                self._providers[provider] = open_provider(provider)
                self._resources.push_async_callback(self._providers[provider].aclose)
        return Setup(
            settings,
            {name: self._providers[provider] for name, provider in settings.reachable_providers.items()},
        )


async def recall_shared(
    store: ContentStore, files: FileSettings, data_dir: Path, delivery_id: str
) -> Kept | None:
    """A folder that the admin role has never written to must not pass for one whose forms have expired."""
    folder = data_dir / "content"
    if not files.url and not any(folder.glob("*")):
        raise UnavailableError(
            f"This worker cannot see the content store: {folder} is empty. "
            "Give it the same folder as the admin role, or set files.url for both."
        )
    return await store.recall(delivery_id)


def _reloaded(config: Path) -> Settings:
    """A worker takes its templates from the log, but must refuse a reload that the other roles refuse."""
    settings = load_role_settings(config)
    if settings.templates_dir.exists():
        load_templates(settings)
    return settings


def run_worker(config: Path, health: str) -> None:
    settings = load_role_settings(config)

    async def main() -> None:
        async with AsyncExitStack() as resources:
            running = RunningWorker(settings, f"{socket.gethostname()}-{os.getpid()}", resources)
            on_signals(stop=running.worker.stop, reload=lambda: running.reload(_reloaded(config)))
            await resources.enter_async_context(health_listener(health, running.problems))
            await running.worker.run()

    run_role(main, "worker")
