"""Storing the files that a program hands to the library."""

from collections.abc import AsyncIterable, AsyncIterator, Iterator
from contextlib import contextmanager
from io import BytesIO
from os import PathLike
from pathlib import Path
from typing import IO, Protocol

from msgspec.structs import replace

from waybill.domain.content import File
from waybill.domain.submission import Attachment, Submission, Upload, check_files
from waybill.errors import SubmissionError

_CHUNK_BYTES = 256 * 1024


class FileSink(Protocol):
    async def put(self, filename: str, content_type: str, chunks: AsyncIterable[bytes]) -> File: ...


async def with_stored_files(submission: Submission, store: FileSink) -> Submission:
    given = submission.files
    attachments = [given] if isinstance(given, str | PathLike | Upload) else list(given)
    check_files(len(attachments), 0)
    files: list[File] = []
    for attachment in attachments:
        file = attachment if isinstance(attachment, File) else await _store(attachment, store)
        if file:
            files.append(file)
            check_files(len(files), sum(file.size for file in files))
    return replace(submission, files=files)


async def _store(attachment: Attachment, store: FileSink) -> File | None:
    with _opened(attachment) as (filename, content_type, source):
        first = source.read(_CHUNK_BYTES)
        if not isinstance(first, bytes):
            raise SubmissionError("A file must be opened in binary mode.", "files")
        if not first and not filename:  # what a browser sends for a file input that was left empty
            return None
        return await store.put(filename, content_type, _chunks(first, source))


async def _chunks(chunk: bytes, source: IO[bytes]) -> AsyncIterator[bytes]:
    while chunk:
        yield chunk
        chunk = source.read(_CHUNK_BYTES)


@contextmanager
def _opened(attachment: Attachment) -> Iterator[tuple[str, str, IO[bytes]]]:
    try:
        if isinstance(attachment, Upload):
            source = BytesIO(attachment.data) if isinstance(attachment.data, bytes) else attachment.data
            if source.seekable():  # a second try after an outage must not attach an empty file
                source.seek(0)
            yield str(attachment.filename or ""), str(attachment.content_type or ""), source
        elif isinstance(attachment, str | PathLike):
            with open(attachment, "rb") as source:
                yield Path(attachment).name, "", source
        else:
            raise SubmissionError("Each file must be a path or an Upload.", "files")
    except OSError as error:
        raise SubmissionError(
            f"Cannot read {error.filename or 'a file'}: {error.strerror}.", "files"
        ) from None
