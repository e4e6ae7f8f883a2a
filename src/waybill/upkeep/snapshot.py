"""A running broker's files as they were at one instant, which is what a kill at that instant would have left.

Kafka appends to its logs and replaces its other files whole, but for the indexes of a segment that is being
written, which it rebuilds after a kill. So an open file and its length hold a file still. If two passes over
the lengths agree, there was an instant between them at which every file had that length.
"""

import os
import resource
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from io import FileIO
from pathlib import Path
from typing import NamedTuple

from waybill.errors import WaybillError

_PATIENCE_S = 120
_RELIST_S = 0.5
_CHUNK_BYTES = 1024 * 1024


class HeldFile(NamedTuple):
    path: Path
    file: FileIO
    length: int

    def chunks(self) -> Iterator[bytes]:
        left = self.length
        while chunk := self.file.read(min(left, _CHUNK_BYTES)):
            left -= len(chunk)
            yield chunk
        if left and self.path.suffix == ".log":  # an index does shrink, when its segment is closed
            raise WaybillError("Kafka recovered from a crash while its log was being copied. Try again.")


@contextmanager
def snapshot(folder: Path) -> Iterator[list[HeldFile]]:
    """The broker is not held up, and may go on to delete what is held."""
    _allow_many_files()
    opened: dict[tuple[Path, int], FileIO] = {}
    try:
        deadline = time.monotonic() + _PATIENCE_S
        while (held := _try(folder, opened)) is None:
            if time.monotonic() > deadline:
                raise WaybillError("Kafka's files never stood still for a moment. Try again under less load.")
        yield held
    finally:
        for file in opened.values():
            file.close()


def _try(folder: Path, opened: dict[tuple[Path, int], FileIO]) -> list[HeldFile] | None:
    listed = _listing(folder)
    for gone in opened.keys() - listed:
        opened.pop(gone).close()
    try:
        for path, inode in listed - opened.keys():
            opened[path, inode] = FileIO(path)
    except FileNotFoundError:
        return None
    lengths = _agreed_lengths([file.fileno() for file in opened.values()])
    if lengths is None or _listing(folder) != listed:
        return None
    return sorted(
        HeldFile(path, file, length)
        for ((path, _), file), length in zip(opened.items(), lengths, strict=True)
    )


def _agreed_lengths(handles: list[int]) -> list[int] | None:
    deadline, last = time.monotonic() + _RELIST_S, None
    while last is None or time.monotonic() < deadline:
        for _ in range(2):
            last, earlier = [os.fstat(handle).st_size for handle in handles], last
        if last == earlier:
            return last
    return None


def _listing(folder: Path) -> set[tuple[Path, int]]:
    """Each file with its inode, less those that Kafka has finished with."""
    found: set[tuple[Path, int]] = set()
    with suppress(FileNotFoundError), os.scandir(folder) as entries:
        for entry in entries:
            if entry.is_dir():
                found |= _listing(Path(entry.path))
            elif not entry.name.endswith((".lock", ".deleted", ".tmp")):
                found.add((Path(entry.path), entry.inode()))
    return found


def _allow_many_files() -> None:
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (min(most, 1 << 20) if most > 0 else 10_240, most))
