"""A multipart body: its text in memory, and its files streamed to drafts in the store."""

import logging
import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, Protocol
from urllib.parse import unquote_to_bytes

from python_multipart.exceptions import FormParserError
from python_multipart.multipart import MultipartParser, parse_options_header

from waybill.domain.content import File
from waybill.domain.submission import MAX_FILE_BYTES, MAX_FILES
from waybill.errors import UnavailableError
from waybill.producers.endpoint import limits
from waybill.producers.endpoint.charsets import Pairs, codec_named, decode, form_codec
from waybill.producers.endpoint.exchange import MAX_SKIPPED_BYTES, Exchange
from waybill.producers.endpoint.problems import Problem

_DRAFT_MEMORY_BYTES = 256 * 1024  # past this, a draft is on disk
_ESCAPED = re.compile(rb"%(?:22|0D|0A)")  # all that a browser escapes in a name

# Its warnings quote the body.
logging.getLogger("python_multipart").setLevel(logging.CRITICAL + 1)


class Draft(Protocol):
    def write(self, chunk: bytes) -> None: ...

    def close(self) -> None: ...


class Store(Protocol):
    def draft(self) -> Draft: ...

    async def keep(self, draft: Any, filename: str, content_type: str) -> File: ...


@dataclass(slots=True)
class _Part:
    name: bytes
    filename: bytes | None
    content_type: bytes
    charset: bytes
    text: bytearray = field(default_factory=bytearray)
    draft: Draft | None = None
    size: int = 0


class Multipart:
    """The parser cannot go on after a callback raises, so a fault in a file is noted and raised later."""

    def __init__(self, exchange: Exchange, boundary: bytes, charset: bytes, store: Store) -> None:
        if not 0 < len(boundary) <= 200:
            raise Problem(400, "The Content-Type has no usable boundary. Let the client set that header.")
        self.has_files = False
        self._exchange = exchange
        self._charset = charset
        self._store = store
        self._parts: list[_Part] = []
        self._uploads: list[_Part] = []
        self._headers: list[list[bytes]] = []
        self._text_bytes = self._file_bytes = 0
        self._fault: Exception | None = None
        self._salvaging = self._ended = self._broken = False
        self._parser = MultipartParser(
            boundary,
            {
                "on_header_begin": lambda: self._headers.append([b"", b""]),
                "on_header_field": lambda data, start, end: self._on_header(0, data[start:end]),
                "on_header_value": lambda data, start, end: self._on_header(1, data[start:end]),
                "on_headers_finished": self._on_part,
                "on_part_data": lambda data, start, end: self._on_data(data[start:end]),
                "on_end": self._on_end,
            },
        )

    async def read(self) -> Pairs:
        if self._exchange.length > limits.MAX_MULTIPART_BYTES:
            raise limits.files_too_large()
        while self._exchange.unread:
            await self._receive(limits.MAX_MULTIPART_BYTES)
            if self._fault:
                raise self._fault
        if not self._ended:
            raise Problem(400, "The multipart body is malformed: it ends before its closing boundary.")
        return self._fields(strict=True)

    async def salvage(self) -> tuple[Pairs, bool]:
        self._salvaging = True
        self._drop_files()
        with suppress(Problem):
            while self._exchange.unread and not self._broken:
                await self._receive(MAX_SKIPPED_BYTES)
        try:
            return self._fields(strict=False), self._ended and not self._broken
        except Problem:
            return [], False

    async def store_files(self) -> Sequence[File]:
        names = [self._decode(part.filename or b"", part, strict=True) for part in self._uploads]
        return [
            await self._store.keep(part.draft, name, part.content_type.decode("latin-1"))
            for part, name in zip(self._uploads, names, strict=True)
        ]

    def close(self) -> None:
        """The parser's callbacks make a cycle, which would keep the text until the next collection."""
        self._drop_files()
        self._parts, self._fault = [], None

    async def _receive(self, most: int) -> None:
        chunk = await self._exchange.read()
        self._broken = True
        try:
            self._parser.write(chunk)
        except FormParserError:
            raise Problem(
                400, "The multipart body is malformed. Check its boundary and its parts' headers."
            ) from None
        self._broken = False
        if self._exchange.received > most:
            raise limits.files_too_large()
        self._exchange.hold(self._text_bytes + sum(min(p.size, _DRAFT_MEMORY_BYTES) for p in self._uploads))

    def _on_header(self, half: int, data: bytes) -> None:
        self._headers[-1][half] += data

    def _on_part(self) -> None:
        headers = {name.lower(): value.strip() for name, value in self._headers}
        self._count_text(sum(len(value) for _, value in self._headers))
        self._headers.clear()
        options = parse_options_header(headers.get(b"content-disposition"))[1]
        content_type, about = parse_options_header(headers.get(b"content-type"))
        if len(self._parts) == limits.MAX_PARTS:
            raise limits.too_many_fields()
        if b"name" not in options:
            raise Problem(400, "The multipart body is malformed: a part has no name in Content-Disposition.")
        if headers.get(b"content-transfer-encoding", b"").lower() in (b"base64", b"quoted-printable"):
            raise Problem(415, "Send each part as it is, with no Content-Transfer-Encoding.")
        filename = _unescape(options[b"filename"]) if b"filename" in options else None
        self._parts.append(
            _Part(_unescape(options[b"name"]), filename, content_type, about.get(b"charset", b""))
        )

    def _on_data(self, data: bytes) -> None:
        part = self._parts[-1]
        if part.filename is None:
            self._count_text(len(data))
            part.text += data
        elif data:
            self.has_files = True
            part.size += len(data)
            if not (self._fault or self._salvaging):
                try:
                    self._upload(part, data)
                except (Problem, UnavailableError) as fault:
                    self._fault = fault

    def _on_end(self) -> None:
        self._ended = True

    def _count_text(self, size: int) -> None:
        self._text_bytes += size
        if self._text_bytes > limits.MAX_TEXT_BODY_BYTES:
            raise limits.too_much_text()

    def _upload(self, part: _Part, data: bytes) -> None:
        self._file_bytes += len(data)
        if self._file_bytes > MAX_FILE_BYTES:
            raise limits.files_too_large()
        if part.draft is None:
            if len(self._uploads) == MAX_FILES:
                raise limits.too_many_files()
            part.draft = self._store.draft()
            self._uploads.append(part)
        part.draft.write(data)

    def _drop_files(self) -> None:
        while self._uploads:
            if draft := self._uploads.pop().draft:
                draft.close()

    def _fields(self, *, strict: bool) -> Pairs:
        self._codec = form_codec(self._charset, [(part.name, bytes(part.text)) for part in self._parts])
        fields = []
        for part in self._parts:
            if part.filename is None:
                codec = codec_named(part.charset) if part.charset else self._codec
                value = decode(bytes(part.text), codec, part.name, strict=strict)
            elif part.filename and not part.size and strict:
                # There is nothing to attach, yet the visitor believes that they sent something.
                value = f"{self._decode(part.filename, part, strict=True)} (an empty file)"
            else:
                continue
            fields.append((self._decode(part.name, part, strict=strict), value))
        return fields

    def _decode(self, data: bytes, part: _Part, *, strict: bool) -> str:
        return decode(data, self._codec, part.name, strict=strict)


def _unescape(name: bytes) -> bytes:
    return _ESCAPED.sub(lambda escape: unquote_to_bytes(escape[0]), name)
