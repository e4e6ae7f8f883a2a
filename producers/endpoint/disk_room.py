"""Who is shut out as the disk fills: files and junk first, then other text, and an emergency's text last."""

import asyncio
from enum import IntEnum
from math import exp
from pathlib import Path
from time import monotonic
from typing import NoReturn

import structlog

from waybill.disk import Space, space_at

_COPIES = (
    10  # of a form's text that the worker may yet write: in its queue, the outbox and both parts of the email
)
_EVENT_BYTES = 2_000
_OWED_FADES_S = 120
_MOST_OWED = 1_500_000_000  # so that a burst is never refused on a disk that is not low
_WATCH_S = 2
_FRESH_S = 0.25
_FRESH_BYTES = 256 * 1024

logger = structlog.get_logger()


class Rank(IntEnum):
    JUNK = 0
    ORDINARY = 1
    EMERGENCY = 2
    NONE = 3


REFUSING = {
    Rank.ORDINARY: "suspected spam and very long forms",
    Rank.EMERGENCY: "all but emergencies",
    Rank.NONE: "every form",
}


class _Gauge:
    """Measuring a disk for each form would slow intake, so a reading serves for a moment, or a few bytes."""

    def __init__(self, path: Path) -> None:
        self.unmeasured = 0
        self._path = path
        self._space = Space(0, 0)
        self._stale_at = 0.0

    def read(self) -> Space:
        if self.unmeasured > _FRESH_BYTES or monotonic() > self._stale_at:
            self._space, self._stale_at, self.unmeasured = space_at(self._path), monotonic() + _FRESH_S, 0
        return self._space


class Disk:
    """The embedded broker stops when its disk is full, so intake must stop first. What is free now is not
    enough to go by, since most of what a form costs is written after it has been accepted."""

    def __init__(self, files: Path, log: Path | None) -> None:
        """A cluster has no `log`: its disks are not this machine's."""
        self.in_drafts = 0
        self._files = _Gauge(files)
        self._log = _Gauge(log) if log else None
        self._owed = self._owed_at = 0.0

    @property
    def is_low(self) -> bool:
        return self._files.read().is_low

    def count_draft(self, size: int) -> None:
        """Keeping a draft copies it. A negative size says that one is closed."""
        self.in_drafts += size
        self._files.unmeasured += abs(size)

    def count_text(self, size: int) -> None:
        if self._log:
            self._owed = min(self._owed_now() + size * _COPIES + _EVENT_BYTES, _MOST_OWED)
            self._owed_at = monotonic()

    def takes_files(self) -> bool:
        return self._files.read().spare >= self.in_drafts + self._owed_now()

    def lowest_taken(self) -> Rank:
        if self._log is None:
            return Rank.JUNK
        space = self._log.read()
        left, reserve = space.free - self._owed_now(), space.reserve
        if left > reserve // 2:
            return Rank.JUNK if left > reserve else Rank.ORDINARY
        return Rank.EMERGENCY if space.free > reserve // 16 else Rank.NONE

    async def watch(self) -> NoReturn:
        """Logs each change in what is refused."""
        reported = Rank.JUNK
        while True:
            rank = self.lowest_taken()
            if rank != reported and rank in REFUSING:
                logger.error("disk_filling", refusing=REFUSING[rank], advice="Free some space in data_dir.")
            elif rank != reported:
                logger.info("disk_has_room")
            reported = rank
            await asyncio.sleep(_WATCH_S)

    def _owed_now(self) -> float:
        """It fades as the worker writes its copies, which then show in the measure."""
        return self._owed * exp((self._owed_at - monotonic()) / _OWED_FADES_S)
