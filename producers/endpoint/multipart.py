"""A multipart body: its text in memory, and its files streamed to drafts in the store."""

import logging
import re
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from urllib.parse import unquote_to_bytes

from python_multipart.exceptions import FormParserError
from python_multipart.multipart import MultipartParser, parse_options_header

from waybill.producers.endpoint import limits
from waybill.producers.endpoint.browsers import is_browser
from waybill.producers.endpoint.charsets import UTF8, Pairs, codec_named, decode, form_codec
from waybill.producers.endpoint.exchange import MAX_SKIPPED_BYTES, TOO_SLOW, Exchange
from waybill.producers.endpoint.problems import Problem, unavailable
from waybill.producers.endpoint.seldom import warn_seldom
from waybill.producers.endpoint.uploads import NO_ROOM, IncomingFile, Uploads

_ESCAPED = re.compile(rb"%(?:22|0D|0A)")  # all that a browser escapes in a name
_CUT_OFF = "its upload was cut off, with any fields that came after it"
_OVERSIZE_PATIENCE_S = 1

# Its warnings quote the body.
logging.getLogger("python_multipart").setLevel(logging.CRITICAL + 1)


@dataclass(slots=True)
class _Part:
    name: bytes
    filename: bytes | None
    content_type: bytes
    charset: bytes
    text: bytearray = field(default_factory=bytearray)
    upload: IncomingFile | None = None  # once it has a byte


class Multipart:
    """It reads on past a file that cannot be taken, since the text may show that the form is an emergency."""

    def __init__(
        self, exchange: Exchange, boundary: bytes, charset: bytes, page_charset: bytes, uploads: Uploads
    ) -> None:
        if not 0 < len(boundary) <= 200:
            raise Problem(400, "The Content-Type has no usable boundary. Let the client set that header.")
        self.uploads = uploads
        self._exchange = exchange
        self._charsets = charset, page_charset
        self._codec = UTF8
        self._parts: list[_Part] = []
        self._headers: list[list[bytes]] = []
        self._text_bytes = 0
        self._most_text = limits.MAX_TEXT_BODY_BYTES
        self._ended = self._broken = False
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

    def shrink_limits(self, text_bytes: int, file_bytes: int) -> None:
        self._most_text, self.uploads.most_bytes = text_bytes, file_bytes

    async def read(self) -> Pairs:
        exchange = self._exchange
        if (oversize := exchange.length > limits.MAX_MULTIPART_BYTES) and not is_browser(exchange):
            exchange.timeout_s = _OVERSIZE_PATIENCE_S  # it may be waiting to hear whether to send
        try:
            while exchange.unread:
                await self._receive()
                if self._text_bytes > self._most_text:
                    raise limits.too_much_text()
                if exchange.length > MAX_SKIPPED_BYTES and self.uploads:
                    raise limits.files_too_large()
        except Problem as problem:
            self._stop_short(limits.files_too_large() if oversize and problem.code == TOO_SLOW else problem)
        else:
            if not self._ended:
                raise Problem(400, "The multipart body is malformed: it ends before its closing boundary.")
        return self._fields(strict=True)

    async def salvage(self) -> tuple[Pairs, bool]:
        self.uploads.lose_all(NO_ROOM)
        with suppress(Problem):  # the page says that the text is not whole
            while self._exchange.unread and not self._broken:
                await self._receive()
        try:
            return self._fields(strict=False), self._ended and not self._broken
        except Problem:
            return [], False

    def close(self) -> None:
        """The parser's callbacks make a cycle, which would keep the text until the next collection."""
        self.uploads.close()
        self._parts = []

    def _stop_short(self, problem: Problem) -> None:
        """The text before a file that stalled, or is far too large, is whole. A client that hangs up is
        different: that is what a browser does on a second tap, and the whole form follows."""
        upload = self._parts[-1].upload if self._parts else None
        if not upload or self._broken or problem.code not in (TOO_SLOW, limits.FILES_TOO_BIG):
            raise problem
        self.uploads.lose(upload, _CUT_OFF, problem)

    async def _receive(self) -> None:
        chunk = await self._exchange.read()
        self._broken = True
        try:
            self._parser.write(chunk)
        except FormParserError:
            raise Problem(
                400, "The multipart body is malformed. Check its boundary and its parts' headers."
            ) from None
        self._broken = False
        if self._exchange.received > MAX_SKIPPED_BYTES:
            raise limits.files_too_large()
        await self._make_room()

    async def _make_room(self) -> None:
        """Files give way before text does."""
        exchange, uploads = self._exchange, self.uploads
        if uploads.size:
            in_memory = await exchange.hold(self._text_bytes + uploads.memory, has_files=True)
            if in_memory and await exchange.make_room(uploads.disk.takes_files):
                return
            warn_seldom("files_refused", cause="The disk is nearly full." if in_memory else "Intake is busy.")
            uploads.lose_all(NO_ROOM)
        if not await exchange.hold(self._text_bytes):
            raise unavailable()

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
            if part.upload is None:
                part.upload = IncomingFile(
                    partial(self._label, part.filename), part.content_type.decode("latin-1")
                )
            self.uploads.write(part.upload, data)

    def _on_end(self) -> None:
        self._ended = True

    def _count_text(self, size: int) -> None:
        self._text_bytes += size
        if self._text_bytes > limits.MAX_TEXT_BODY_BYTES:
            raise limits.too_much_text()

    def _fields(self, *, strict: bool) -> Pairs:
        self._codec = form_codec([(part.name, bytes(part.text)) for part in self._parts], *self._charsets)
        fields = []
        for part in self._parts:
            if part.filename is None:
                codec = codec_named(part.charset) if part.charset else self._codec
                value = decode(bytes(part.text), codec, part.name, strict=strict)
            elif part.filename and not part.upload and strict:
                # There is nothing to attach, yet the visitor believes that they sent something.
                value = f"{self._label(part.filename)} (an empty file)"
            else:
                continue
            fields.append((decode(part.name, self._codec, part.name, strict=strict), value))
        return fields

    def _label(self, filename: bytes) -> str:
        """A visitor cannot retype a file's name, so one that is not text is no reason to refuse the form."""
        return decode(filename, self._codec, b"", strict=False).replace("\ufffd", "_")


def _unescape(name: bytes) -> bytes:
    return _ESCAPED.sub(lambda escape: unquote_to_bytes(escape[0]), name)
