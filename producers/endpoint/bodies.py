"""A form's body in any of its three encodings."""

from collections.abc import Sequence
from functools import lru_cache
from typing import Protocol
from urllib.parse import unquote_to_bytes

import webencodings
from python_multipart.multipart import parse_options_header

from waybill.domain.content import File
from waybill.domain.submission import Fields, parse_json
from waybill.producers.endpoint.charsets import UTF8, Pairs, codec_named, decode_all, form_codec, undecodable
from waybill.producers.endpoint.exchange import Exchange
from waybill.producers.endpoint.limits import MAX_PARTS, MAX_TEXT_BODY_BYTES, too_many_fields, too_much_text
from waybill.producers.endpoint.multipart import Multipart, Store
from waybill.producers.endpoint.problems import Problem

_URLENCODED = b"application/x-www-form-urlencoded"
_PERCENT = ord("%")
_UNSUPPORTED = (
    "Send the form as application/x-www-form-urlencoded, multipart/form-data or application/json, "
    "and say which in Content-Type."
)


class Body(Protocol):
    has_files: bool

    async def read(self) -> Fields:
        """Raises `Problem` or `SubmissionError` as soon as the fault shows."""

    async def salvage(self) -> tuple[Pairs, bool]:
        """After any refusal: reads on, and gives the text and whether that is all of it. Never raises."""

    async def store_files(self) -> Sequence[File]: ...

    def close(self) -> None: ...


def open_body(exchange: Exchange, store: Store) -> Body:
    kind, charset, boundary = _content_type(exchange.header("content-type") or "")
    if exchange.header("content-encoding", "identity").lower() != "identity":
        raise Problem(415, "Send the form uncompressed, with no Content-Encoding.")
    if kind == b"multipart/form-data":
        return Multipart(exchange, boundary, charset, store)
    return _Text(exchange, kind, charset)


@lru_cache(maxsize=16)
def _content_type(header: str) -> tuple[bytes, bytes, bytes]:
    kind, options = parse_options_header(header.encode())
    return kind.strip(), options.get(b"charset", b""), options.get(b"boundary", b"")


class _Text:
    has_files = False

    def __init__(self, exchange: Exchange, kind: bytes, charset: bytes) -> None:
        self._exchange = exchange
        self._kind = kind
        self._charset = charset
        self._data = b""
        self._whole = not exchange.unread

    async def read(self) -> Fields:
        if self._exchange.length > MAX_TEXT_BODY_BYTES:
            raise too_much_text()
        await self._receive()
        if self._is_json():
            return parse_json(_json_text(self._data, self._charset))
        if self._kind != _URLENCODED:
            raise Problem(415, _UNSUPPORTED)
        if self._data.count(b"&") > MAX_PARTS:
            raise too_many_fields()
        return _urlencoded(self._data, self._charset, strict=True)

    async def salvage(self) -> tuple[Pairs, bool]:
        try:
            if not self._exchange.received and self._exchange.length <= MAX_TEXT_BODY_BYTES:
                await self._receive()
            if self._kind != _URLENCODED or self._data.count(b"&") > MAX_PARTS:
                return [], False
            return _urlencoded(self._data, self._charset, strict=False), self._whole
        except Problem:
            return [], False

    async def store_files(self) -> Sequence[File]:
        return ()

    def close(self) -> None:
        self._data = b""

    async def _receive(self) -> None:
        exchange, data = self._exchange, bytearray()
        try:
            while exchange.unread:
                data += await exchange.read()
                if len(data) > MAX_TEXT_BODY_BYTES:
                    raise too_much_text()
                exchange.hold(len(data))
            self._whole = True
        finally:
            self._data = bytes(data)

    def _is_json(self) -> bool:
        """`fetch` labels JSON as plain text, and `curl -d` as a form, in which a `{` would be escaped."""
        if self._kind in (_URLENCODED, b"text/plain", b""):
            return self._data.startswith(b"{")
        return self._kind.endswith((b"/json", b"+json"))


def _json_text(data: bytes, charset: bytes) -> str:
    codec = codec_named(charset) if charset else UTF8
    try:
        return webencodings.decode(data, webencodings.Encoding(codec.name, codec), errors="strict")[0]
    except UnicodeDecodeError as error:
        raise undecodable(f"Byte {error.start + 1} of the JSON", codec) from None


def _urlencoded(data: bytes, charset: bytes, *, strict: bool) -> Pairs:
    parts = [part.partition(b"=") for part in data.replace(b"+", b" ").split(b"&") if part]
    fields = [(_unquote(name), _unquote(value)) for name, _, value in parts]
    return decode_all(fields, form_codec(charset, fields), strict=strict)


def _unquote(data: bytes) -> bytes:
    """urllib loops over the escapes in Python, and text in most scripts is nothing but escapes."""
    if _PERCENT not in data:
        return data
    try:
        return data.replace(b"\\", b"\\\\").replace(b"%", b"\\x").decode("unicode_escape").encode("latin-1")
    except UnicodeDecodeError:  # a lone `%`, which stands for itself
        return unquote_to_bytes(data)
