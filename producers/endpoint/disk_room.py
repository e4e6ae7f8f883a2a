"""Who is shut out as the disk fills: files and junk first, then other text, and an emergency's text last."""

import asyncio
from enum import IntEnum
from pathlib import Path
from time import monotonic
from typing import NoReturn

import structlog

from waybill.disk import Space, space_at

_COPIES = 4  # of a form's text, on its way through the log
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
    Rank.ORDINARY: "suspected spam",
    Rank.EMERGENCY: "all but emergencies",
    Rank.NONE: "every form",
}


class Disk:
    """Measuring it for each form would slow intake, so a reading serves for a moment, or a few bytes."""

    def __init__(self, path: Path) -> None:
        self.promised = 0  # to requests in flight, which have yet to write it
        self._path = path
        self._space = Space(0, 0)
        self._stale_at = 0.0
        self._unmeasured = 0

    def promise(self, size: int) -> None:
        """A negative size ends a promise: the bytes are written now, or never will be."""
        self.promised += size
        self._unmeasured += abs(size)

    def measured(self) -> Space:
        if self._unmeasured > _FRESH_BYTES or monotonic() > self._stale_at:
            self._space, self._stale_at, self._unmeasured = space_at(self._path), monotonic() + _FRESH_S, 0
        return self._space

    def has_spare(self) -> bool:
        return self.measured().spare >= self.promised


class LogDisk:
    """The embedded broker's disk. It stops when that is full, so intake must stop first."""

    def __init__(self, path: Path | None) -> None:
        """A cluster has no `path`: its disks are not this machine's."""
        self._disk = Disk(path) if path else None

    def promise(self, text_bytes: int) -> None:
        if self._disk:
            self._disk.promise(text_bytes * _COPIES)

    def lowest_taken(self) -> Rank:
        if self._disk is None:
            return Rank.JUNK
        space = self._disk.measured()
        free, reserve = space.free - self._disk.promised, space.reserve
        if free > reserve:
            return Rank.JUNK
        return Rank.ORDINARY if free > reserve // 2 else Rank.EMERGENCY if free > reserve // 16 else Rank.NONE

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
