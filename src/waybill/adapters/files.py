"""Files under the hash of their bytes, in a folder or an S3-compatible bucket: uploads, or the content store's."""

import asyncio
import hashlib
import io
import mimetypes
import os
import re
import shutil
import tempfile
import time
from collections.abc import AsyncIterable, AsyncIterator, Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, Literal

from waybill.adapters.shelf import Shelf, Stored
from waybill.config.intake import FileSettings
from waybill.disk import replacing, sync
from waybill.domain.attaching import media_type
from waybill.domain.content import File
from waybill.domain.file_types import UNKNOWN_TYPE
from waybill.domain.headers import one_line
from waybill.domain.submission import check_files
from waybill.errors import UnavailableError

Area = Literal["files", "content", "content/owner"]

_SHA256 = re.compile(r"[0-9a-f]{64}")
_MAX_FILENAME_LENGTH = 120
_SPOOL_BYTES = 256 * 1024
_ABANDONED_S = 3_600


class Draft:
    """An upload on its way in. It has no name on disk, so a crash leaves nothing behind."""

    def __init__(self, spool: IO[bytes]) -> None:
        self.size = 0
        self.spool = spool
        self.hash = hashlib.sha256()

    def write(self, chunk: bytes) -> None:
        self.size += len(chunk)
        check_files(1, self.size)
        self.hash.update(chunk)
        with _unavailable():
            self.spool.write(chunk)

    def close(self) -> None:
        with suppress(OSError):  # closing flushes, to a disk that may be full
            self.spool.close()


class FileStore:
    """The areas are apart, so that no form can name a file of the content store as its upload."""

    def __init__(self, settings: FileSettings, data_dir: Path, *, area: Area = "files") -> None:
        self._folder = data_dir / area
        self._name = "file store" if area == "files" else "content store"
        self._shelf: Shelf = _Folder(self._folder)
        if settings.url:
            from waybill.adapters.bucket import Bucket

            url = settings.url if area == "files" else f"{settings.url.rstrip('/')}/{area}"
            self._shelf = Bucket(settings.model_copy(update={"url": url}))

    async def write(self, data: bytes) -> str:
        """Gives its hash, once it is durable."""
        sha256 = hashlib.sha256(data).hexdigest()
        with _unavailable(self._name):
            await asyncio.to_thread(self._shelf.put, sha256, io.BytesIO(data))
        return sha256

    async def names(self) -> set[str]:
        with _unavailable(self._name):
            pages = await asyncio.to_thread(lambda: [*self._shelf.pages()])
        return {stored.sha256 for page in pages for stored in page if _SHA256.fullmatch(stored.sha256)}

    async def put(self, filename: str, content_type: str, chunks: AsyncIterable[bytes]) -> File:
        """Returns once the file is durable. Storing the same bytes again renews their time."""
        draft = self.draft()
        try:
            async for chunk in chunks:
                draft.write(chunk)
            return await self.keep(draft, filename, content_type)
        finally:
            draft.close()

    def draft(self) -> Draft:
        """For a caller that stores a form's files only once it has seen the whole form. Close it."""
        with _unavailable():
            _make_folder(self._folder)
        return Draft(tempfile.SpooledTemporaryFile(_SPOOL_BYTES, dir=str(self._folder)))

    async def keep(self, draft: Draft, filename: str, content_type: str) -> File:
        sha256, name = draft.hash.hexdigest(), _safe_name(filename)
        with _unavailable():
            draft.spool.seek(0)
            await asyncio.to_thread(self._shelf.put, sha256, draft.spool)
        return File(name, _safe_type(content_type, name), draft.size, sha256)

    async def read(self, sha256: str) -> bytes:
        return await self._fetched(self._shelf.read, sha256)

    async def read_part(self, sha256: str, start: int, length: int) -> bytes:
        return await self._fetched(self._shelf.read_part, sha256, start, length)

    async def list(self) -> AsyncIterator[Stored]:
        pages = self._shelf.pages()
        with _unavailable():
            while (page := await asyncio.to_thread(next, pages, None)) is not None:
                for stored in page:
                    if _SHA256.fullmatch(stored.sha256):
                        yield stored

    async def delete(self, sha256: str, *, stored_before: int | None = None) -> bool:
        """Whether it is gone. `stored_before` spares a file that a new form has brought again since then."""

        def delete() -> bool:
            if stored_before is not None and self._shelf.stored_at(_checked(sha256)) >= stored_before:
                return False
            self._shelf.delete(_checked(sha256))
            return True

        with _unavailable(self._name), suppress(FileNotFoundError):
            return await asyncio.to_thread(delete)
        return True

    async def _fetched(self, read: Callable[..., bytes], sha256: str, *where: int) -> bytes:
        with _unavailable(self._name), suppress(FileNotFoundError):
            return await asyncio.to_thread(read, _checked(sha256), *where)
        raise FileNotFoundError("the file is not in the store")


class _Folder:
    def __init__(self, root: Path) -> None:
        self._root = root

    def put(self, sha256: str, source: IO[bytes]) -> None:
        path = self._path(sha256)
        _make_folder(path.parent)
        with replacing(path) as target:
            shutil.copyfileobj(source, target)
        # Whoever made a folder may not have synced it yet.
        for folder in (self._root, self._root.parent):
            sync(folder)

    def read(self, sha256: str) -> bytes:
        return self._path(sha256).read_bytes()

    def read_part(self, sha256: str, start: int, length: int) -> bytes:
        """A search reads a part of every segment, so this makes as few system calls as it can."""
        handle = os.open(self._path(sha256), os.O_RDONLY)
        try:
            return os.pread(handle, length, start)
        finally:
            os.close(handle)

    def stored_at(self, sha256: str) -> int:
        return self._path(sha256).stat().st_mtime_ns // 1_000_000

    def pages(self) -> Iterator[list[Stored]]:
        """Also removes what a crash left half written, which no form names."""
        for folder in self._folders():
            page = []
            for path in folder.iterdir():
                with suppress(FileNotFoundError):
                    if path.suffix != ".part":
                        page.append(Stored(path.name, self.stored_at(path.name)))
                    elif path.stat().st_mtime < time.time() - _ABANDONED_S:
                        path.unlink()
            yield page

    def delete(self, sha256: str) -> None:
        self._path(sha256).unlink()

    def _folders(self) -> list[Path]:
        """A folder that cannot be read must not pass for an empty one, as it would with `glob`."""
        with suppress(FileNotFoundError):
            return [path for path in self._root.iterdir() if len(path.name) == 2]
        return []

    def _path(self, sha256: str) -> Path:
        return self._root.joinpath(sha256[:2], sha256)


def _make_folder(folder: Path) -> None:
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)


@contextmanager
def _unavailable(store: str = "file store") -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise UnavailableError(
            f"The {store} failed: {error.strerror}. Check the disk, and any settings under [files]."
        ) from None


def _checked(sha256: str) -> str:
    """Any producer can name a file, so a name is not trusted to stay inside the store."""
    if not _SHA256.fullmatch(sha256):
        raise FileNotFoundError("not a hash")
    return sha256


def _safe_name(filename: str) -> str:
    """Some browsers send the whole path. A long name is cut so as to keep its extension."""
    last = re.split(r"[/\\]", filename.encode(errors="replace").decode())[-1]
    stem, extension = os.path.splitext(one_line(last, len(last) * 2))
    return (stem[: _MAX_FILENAME_LENGTH - 10] + extension[:10]).strip(". ") or "file"


def _safe_type(declared: str, filename: str) -> str:
    usable = media_type(declared)
    return media_type(mimetypes.guess_type(filename)[0] or "") if usable == UNKNOWN_TYPE else usable
