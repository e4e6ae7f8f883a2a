"""The settings in force, and what all roles share through Kafka. None of it needs ClickHouse."""

import asyncio
from dataclasses import dataclass, field
from pathlib import Path

from waybill.audit import NotFoundError
from waybill.config.settings import Settings
from waybill.control import Control
from waybill.domain.control import ControlState
from waybill.domain.spelling import did_you_mean
from waybill.errors import UnavailableError
from waybill.ports import Clock, Log
from waybill.producers.request_writer import RequestWriter

_PATIENCE_S = 5


@dataclass(kw_only=True)
class Site:
    log: Log
    control: Control
    clock: Clock
    writer: RequestWriter
    """Holds the settings and templates in force. A reload replaces it."""
    pausing: asyncio.Lock = field(default_factory=asyncio.Lock)
    """Held from looking at a queue's pause to changing it."""

    @property
    def settings(self) -> Settings:
        return self.writer.pinner.settings

    @property
    def data_dir(self) -> Path:
        return self.settings.data_dir

    async def control_state(self) -> ControlState:
        """As of now, or a prompt `UnavailableError`."""
        try:
            async with asyncio.timeout(_PATIENCE_S):
                await self.writer.open()
                await self.control.catch_up()
        except TimeoutError:
            raise UnavailableError("Kafka did not answer in time. Check that it is up.") from None
        return self.control.state

    async def workers(self) -> bool:
        """Whether any may be running."""
        try:
            return bool(await self.log.owners())
        except UnavailableError:
            return True

    def queue_named(self, typed: str) -> str:
        """Any queue that there has ever been, since one that was removed may still have a backlog."""
        name, known = typed.strip().lower(), {*self.settings.queues, *self.control.state.queues}
        if name not in known:
            raise NotFoundError(f"There is no queue named {typed[:64]!r}. {did_you_mean(name, known)}")
        return name
