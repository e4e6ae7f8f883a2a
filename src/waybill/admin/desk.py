"""The parts that every operation works with."""

import asyncio
from collections.abc import Collection
from dataclasses import dataclass, field
from pathlib import Path

from waybill.adapters.files import FileStore
from waybill.audit import Audit, NotFoundError
from waybill.config.settings import Settings
from waybill.control import Control
from waybill.domain.control import ControlState
from waybill.domain.events import Forwarded
from waybill.domain.spelling import did_you_mean
from waybill.errors import SettingsError, UnavailableError, WaybillError
from waybill.ports import Clock, Log
from waybill.producers.acceptance import Acceptance
from waybill.schemas.clickhouse import Store

MAX_NOTE_LENGTH = 500
_PATIENCE_S = 5


class ChangedError(WaybillError):
    """Things are no longer as the author of an action saw them, so nothing was done."""


@dataclass
class Desk:
    log: Log
    control: Control
    store: Store
    audit: Audit
    files: FileStore
    clock: Clock
    acceptance: Acceptance
    """Holds the settings and templates in force. A reload replaces it."""
    turn: asyncio.Lock = field(default_factory=asyncio.Lock)
    """Held from looking to writing, by the actions on which no shard's owner has the last word."""
    recent_forwards: dict[str, list[Forwarded]] = field(default_factory=dict)
    """Those that the audit may not show yet, under the first delivery of their form."""
    being_erased: list[Collection[str]] = field(default_factory=list)
    """The deliveries of each erasure that is under way."""

    @property
    def settings(self) -> Settings:
        return self.acceptance.pinner.settings

    @property
    def data_dir(self) -> Path:
        return self.settings.data_dir

    async def control_state(self) -> ControlState:
        """As of now, or a prompt `UnavailableError`."""
        try:
            async with asyncio.timeout(_PATIENCE_S):
                await self.acceptance.open()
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


def checked_note(note: str) -> str:
    """An operator's reason, which the audit keeps for ever."""
    note = " ".join(note.encode(errors="replace").decode().split())
    if not 0 < len(note) <= MAX_NOTE_LENGTH:
        raise SettingsError(f"Give a reason, of {MAX_NOTE_LENGTH} characters at most. The audit keeps it.")
    return note
