"""One form's files, from their first bytes to the store. A file that cannot be taken costs only itself."""

import asyncio
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Protocol

import structlog

from waybill.domain.content import File
from waybill.domain.headers import one_line
from waybill.domain.submission import MAX_FILE_BYTES, MAX_FILES
from waybill.errors import UnavailableError
from waybill.producers.attachments import FileSink
from waybill.producers.endpoint import limits
from waybill.producers.endpoint.disk_room import Disk
from waybill.producers.endpoint.problems import Problem

NO_ROOM = "there was no room for it"

_STORE_FAILED = "it could not be stored"
_DRAFT_MEMORY_BYTES = 256 * 1024  # past this, a draft is on disk
_MOST_NAMED = 2 * MAX_FILES
_STORE_PATIENCE_S = 8
_STORE_BYTES_PER_SECOND = 2_000_000

logger = structlog.get_logger()


class Spool(Protocol):
    def write(self, chunk: bytes) -> None: ...

    def close(self) -> None: ...


class Store(FileSink, Protocol):
    def draft(self) -> Spool: ...

    async def keep(self, draft: Any, filename: str, content_type: str) -> File: ...

    async def read_part(self, sha256: str, start: int, length: int) -> bytes: ...


@dataclass(slots=True, eq=False)
class IncomingFile:
    filename: Callable[[], str]  # the form's charset is known only at its end
    content_type: str
    draft: Spool | None = None
    size: int = 0
    lost: str = ""  # why it was not taken


class Uploads:
    def __init__(self, store: Store, disk: Disk) -> None:
        self.most_bytes = MAX_FILE_BYTES
        self.received = 0
        self.size = 0  # of those that are held
        self.fault: Problem | None = None  # why the first was lost, for a form that must be whole
        self.disk = disk
        self._store = store
        self._held: list[IncomingFile] = []
        self._lost: list[IncomingFile] = []
        self._shut = ""  # why no more are taken

    def __bool__(self) -> bool:
        """Whether the visitor sent any."""
        return self.received > 0

    @property
    def memory(self) -> int:
        return sum(min(upload.size, _DRAFT_MEMORY_BYTES) for upload in self._held)

    def write(self, upload: IncomingFile, data: bytes) -> None:
        """Never raises, since the parser could not go on to the text that follows."""
        self.received += len(data)
        if upload.lost:
            return
        if self._shut:
            self.lose(upload, self._shut, limits.no_files())
        elif self.size + len(data) > self.most_bytes:
            self.lose(upload, "too large", limits.files_too_large())
        elif upload.draft is None and len(self._held) == MAX_FILES:
            self.lose(upload, "too many files", limits.too_many_files())
        else:
            self._spool(upload, data)

    def lose(self, upload: IncomingFile, why: str, fault: Problem) -> None:
        self.fault = self.fault or fault
        self._release(upload)
        if not upload.lost:
            self._lost.append(upload)
        upload.lost = why

    def lose_all(self, why: str) -> None:
        """Those still to come, too."""
        self._shut = why
        for upload in list(self._held):
            self.lose(upload, why, limits.no_files())

    async def store(self, *, hurry: bool) -> list[File]:
        """With `hurry`, a store that is slow counts as one that has failed."""
        files = []
        try:
            patience = _STORE_PATIENCE_S + self.size / _STORE_BYTES_PER_SECOND
            async with asyncio.timeout(patience if hurry else None):
                for upload in list(self._held):
                    files.append(await self._store.keep(upload.draft, upload.filename(), upload.content_type))
                    self._release(upload)
        except (UnavailableError, TimeoutError) as error:
            self._store_failed(str(error) or "The file store did not answer in time.")
        return files

    def not_received(self) -> tuple[str, ...]:
        named = [f"{one_line(each.filename(), 80) or 'A file'} ({each.lost})" for each in self._lost]
        more = len(named) - _MOST_NAMED
        return (*named[:_MOST_NAMED], *([f"{more} more"] if more > 0 else ()))

    def close(self) -> None:
        for upload in list(self._held):
            self._release(upload)

    def _spool(self, upload: IncomingFile, data: bytes) -> None:
        try:
            if upload.draft is None:
                upload.draft = self._store.draft()
                self._held.append(upload)
            upload.draft.write(data)
        except UnavailableError as error:
            self._store_failed(str(error))
            self.lose(upload, _STORE_FAILED, limits.no_files())
        else:
            upload.size += len(data)
            self.size += len(data)
            self.disk.count_draft(len(data))

    def _store_failed(self, cause: str) -> None:
        logger.error("file_store_failed", cause=cause)
        self.lose_all(_STORE_FAILED)

    def _release(self, upload: IncomingFile) -> None:
        if upload.draft:
            upload.draft.close()
            upload.draft = None
            self._held.remove(upload)
            self.size -= upload.size
            self.disk.count_draft(-upload.size)
