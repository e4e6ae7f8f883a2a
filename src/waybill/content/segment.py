"""A segment: one immutable file of forms, in columns that can each be read alone.

The file is the length of its summary, the summary, and the columns. Each is an LZ4 frame, except the text and
its vocabulary: unpacking those would take ten times as long as searching them.
"""

import os
from collections.abc import Awaitable, Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, Literal, NamedTuple, Self
from zlib import crc32

import lz4.frame
from msgspec import DecodeError, Struct, msgpack

from waybill.content.words import SEPARATOR, searchable
from waybill.domain.content import Content, Request
from waybill.domain.events import DeliveryRequested
from waybill.errors import UnavailableError

Column = Literal["ids", "references", "vocabulary", "text", "entries", "records"]
ReadPart = Callable[[int, int], Awaitable[bytes]]

_LENGTH_BYTES = 4


class Kept(NamedTuple):
    """A form as it was accepted."""

    shard: int
    event: DeliveryRequested
    content: Content


class Entry(Struct, frozen=True, array_like=True, gc=False):
    """What retention and erasure need to know of a form without decoding it."""

    id: str
    reference: str
    shard: int
    at: int
    queue: str
    files: tuple[str, ...]


class StoredForm(NamedTuple):
    entry: Entry
    text: bytes
    record: bytes  # its `Request`, as it was in Kafka

    @classmethod
    def of(cls, shard: int, request: Request, record: bytes) -> Self:
        event, files = request.event, tuple([file.sha256 for file in request.content.files])
        entry = Entry(event.delivery_id, event.reference, shard, event.at, event.queue, files)
        return cls(entry, searchable(request.content), record)


class Summary(Struct, frozen=True, kw_only=True):
    nonce: bytes  # a file is named by its hash, and must never take the name of one that it replaces
    size: int  # of its records, uncompressed
    first_id: str
    last_id: str
    oldest: dict[str, int]  # when each queue's earliest form was accepted
    files: frozenset[str]
    text_checksum: int
    columns: dict[str, tuple[int, int]]  # start and length, from the end of the summary


def encode(forms: Sequence[StoredForm]) -> bytes:
    entries = [form.entry for form in forms]
    ids = [entry.id for entry in entries]
    text = b"".join([form.text + SEPARATOR for form in forms])
    columns: dict[Column, bytes] = {
        "ids": msgpack.encode(ids),
        "references": msgpack.encode([entry.reference for entry in entries]),
        "vocabulary": b" ".join(set(text.split())),
        "text": text,
        "entries": msgpack.encode(entries),
        "records": msgpack.encode([form.record for form in forms]),
    }
    body, spans = bytearray(), {}
    for name, data in columns.items():
        frame = data if name in ("vocabulary", "text") else lz4.frame.compress(data, content_checksum=True)
        spans[str(name)] = len(body), len(frame)
        body += frame
    summary = Summary(
        nonce=os.urandom(16),
        size=len(columns["records"]),
        first_id=min(ids),
        last_id=max(ids),
        oldest={entry.queue: entry.at for entry in sorted(entries, key=lambda entry: -entry.at)},
        files=frozenset([sha256 for entry in entries for sha256 in entry.files]),
        text_checksum=crc32(text),
        columns=spans,
    )
    head: bytes = lz4.frame.compress(msgpack.encode(summary), content_checksum=True)
    return len(head).to_bytes(_LENGTH_BYTES) + head + body


class Segment:
    """Any read raises `FileNotFoundError` once the segment has been rewritten."""

    def __init__(self, name: str, summary: Summary, body_start: int, read: ReadPart) -> None:
        self.name = name
        self.summary = summary
        self._body_start = body_start
        self._read = read

    @classmethod
    async def open(cls, name: str, read: ReadPart) -> Self:
        length = int.from_bytes(await read(0, _LENGTH_BYTES))
        frame = await read(_LENGTH_BYTES, length)
        with _damage_named(name):
            summary = msgpack.decode(lz4.frame.decompress(frame), type=Summary)
        return cls(name, summary, _LENGTH_BYTES + length, read)

    @classmethod
    async def in_memory(cls, data: bytes) -> Self:
        async def read(start: int, length: int) -> bytes:
            return data[start : start + length]

        return await cls.open("", read)

    async def frames(self, first: Column, last: Column) -> dict[str, bytes]:
        """Those two columns and any between them, as they are stored, in one read."""
        columns = self.summary.columns
        start, end = columns[first][0], sum(columns[last])
        data = await self._read(self._body_start + start, end - start)
        if len(data) < end - start:
            raise _damaged(self.name)
        return {
            name: data[at - start : at - start + n] for name, (at, n) in columns.items() if start <= at < end
        }

    def unpacked(self, frame: bytes) -> bytes:
        with _damage_named(self.name):
            return bytes(lz4.frame.decompress(frame))

    async def column(self, name: Column, kind: Any) -> Any:
        return msgpack.decode(self.unpacked((await self.frames(name, name))[name]), type=kind)

    async def entries(self) -> list[Entry]:
        entries: list[Entry] = await self.column("entries", list[Entry])
        return entries

    async def forms(self) -> list[StoredForm]:
        frames = await self.frames("text", "records")
        if crc32(frames["text"]) != self.summary.text_checksum:
            raise _damaged(self.name)
        entries = msgpack.decode(self.unpacked(frames["entries"]), type=list[Entry])
        records = msgpack.decode(self.unpacked(frames["records"]))
        return list(map(StoredForm, entries, frames["text"].split(SEPARATOR), records))


@contextmanager
def _damage_named(name: str) -> Iterator[None]:
    try:
        yield
    except (RuntimeError, DecodeError):
        raise _damaged(name) from None


def _damaged(name: str) -> UnavailableError:
    return UnavailableError(
        f"The content store's file {name} is damaged. Put it back from a backup, or delete it and lose "
        "the forms in it."
    )
