"""Local files: writing them safely, and how much room is left for them."""

import glob
import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO, Generic, NamedTuple, TypeVar

import msgspec
import structlog

T = TypeVar("T")

_RESERVE_BYTES = 500_000_000
_LOW_BYTES = 2_000_000_000
_KEPT_BYTES = 64 * 1024

logger = structlog.get_logger()


class Space(NamedTuple):
    """Of one disk, in bytes. On a small disk the limits are a share of it."""

    free: int
    total: int

    @property
    def reserve(self) -> int:
        """What is kept for the log and the text of forms. Uploads and junk may not use it."""
        return min(_RESERVE_BYTES, self.total // 5)

    @property
    def spare(self) -> int:
        """What is free beyond the reserve. Negative once the reserve is in use."""
        return self.free - self.reserve

    @property
    def is_low(self) -> bool:
        """Time to tell someone, well before anything is refused."""
        return self.free < min(_LOW_BYTES, 2 * self.total // 5)


def space_at(path: Path) -> Space:
    """The path need not exist yet."""
    usage = shutil.disk_usage(nearest_existing(path))
    return Space(usage.free, usage.total)


def nearest_existing(path: Path) -> Path:
    return next(each for each in (path, *path.parents) if os.path.exists(each))


@contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    """What the block writes takes the file's place whole or not at all, durably, for its owner alone."""
    handle, draft = tempfile.mkstemp(".part", f".{path.name}.", path.parent)
    try:
        with open(handle, "wb") as file:
            yield file
            file.flush()
            os.fsync(handle)
        os.replace(draft, path)
    finally:
        Path(draft).unlink(missing_ok=True)
    sync(path.parent)


def remove_drafts(path: Path) -> None:
    """What `replacing` left of this file when its process was killed."""
    for draft in path.parent.glob(f".{glob.escape(path.name)}.*.part"):
        draft.unlink()


def write_private(path: Path, text: str) -> None:
    with replacing(path) as file:
        file.write(text.encode())


def sync(path: Path) -> None:
    handle = os.open(path, os.O_RDONLY)
    try:
        os.fsync(handle)
    finally:
        os.close(handle)


class Kept(Generic[T]):
    """A little JSON that outlasts a restart. The file is padded and written in place, so that it can still be
    saved when the disk is full. It is not worth stopping for: a failure is logged, and memory serves instead."""

    def __init__(self, path: Path, kind: type[T]) -> None:
        self._path = path
        self._kind = kind
        self._saved = b""

    def load(self) -> T | None:
        try:
            return msgspec.json.decode(self._path.read_bytes(), type=self._kind)
        except FileNotFoundError:
            return None
        except (OSError, msgspec.DecodeError) as error:
            logger.warning("state_unreadable", file=str(self._path), cause=str(error))
            return None

    def save(self, value: T) -> None:
        text = msgspec.json.encode(value)
        if text == self._saved:
            return
        self._saved = text
        try:
            self._path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            with open(os.open(self._path, os.O_WRONLY | os.O_CREAT, 0o600), "wb") as file:
                file.write(text.ljust(max(_KEPT_BYTES, os.fstat(file.fileno()).st_size)))
                file.flush()
                os.fsync(file.fileno())
        except OSError as error:
            logger.error("state_unsaved", file=str(self._path), cause=error.strerror)
