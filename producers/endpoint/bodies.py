"""A form's body in any of its three encodings."""

import re
from collections.abc import Callable
from functools import lru_cache
from typing import Protocol
from urllib.parse import unquote_to_bytes

import webencodings
from python_multipart.multipart import parse_options_header

from waybill.domain.form_fields import Fields, parse_json
from waybill.producers.endpoint.charsets import UTF8, Pairs, codec_named, decode_all, form_codec, undecodable
from waybill.producers.endpoint.exchange import OWN_BYTES, Exchange
from waybill.producers.endpoint.limits import MAX_PARTS, MAX_TEXT_BODY_BYTES, too_many_fields, too_much_text
from waybill.producers.endpoint.multipart import Multipart
from waybill.producers.endpoint.problems import Problem, unavailable
from waybill.producers.endpoint.uploads import Uploads

RESEND = "The page that you used sent it in a way that we cannot take. Check it below, and send it again."

_URLENCODED = b"application/x-www-form-urlencoded"
_PLAIN = b"text/plain"
_PERCENT = ord("%")
_UNSUPPORTED = (
    "Send the form as application/x-www-form-urlencoded, multipart/form-data or application/json, "
    "and say which in Content-Type."
)
# None of these can start a urlencoded form, in which such marks are escaped.
_JSON_START = re.compile(rb'(?:\xef\xbb\xbf)?\s*(?:\{|\[\s*[{"])')
_MISLABELLED = re.compile(
    rb"(?P<multipart>\s*--\S+\r?\n(?i:content-))|(?P<object>\[object \w+\])|(?P<xml><[?\w])"
)
_MISLABELLING = {
    "multipart": "The body is multipart/form-data, but its Content-Type says otherwise. "
    "With FormData, do not set that header: let the client set it, with the boundary.",
    "object": "The body is the name of a JavaScript object. Send FormData, URLSearchParams or JSON.stringify(...).",
    "xml": f"The body is XML or HTML. {_UNSUPPORTED}",
}
_PLAIN_FIELD = re.compile(rb"(?:\A|\r\n)([^=\r\n]{1,100})=")


class Body(Protocol):
    @property
    def uploads(self) -> Uploads | None: ...

    def shrink_limits(self, text_bytes: int, file_bytes: int) -> None: ...

    async def read(self) -> Fields:
        """Raises `Problem` or `SubmissionError` as soon as a fault shows in the text."""

    async def salvage(self) -> tuple[Pairs, bool]:
        """After any refusal: reads on, and gives the text and whether that is all of it. Never raises."""

    def close(self) -> None: ...


def open_body(exchange: Exchange, uploads: Callable[[], Uploads], page_charset: bytes) -> Body:
    kind, charset, boundary = _content_type(exchange.header("content-type") or "")
    if exchange.header("content-encoding", "identity").lower() != "identity":
        raise Problem(415, "Send the form uncompressed, with no Content-Encoding.")
    if kind == b"multipart/form-data":
        return Multipart(exchange, boundary, charset, page_charset, uploads())
    return _Text(exchange, kind, charset, page_charset)


def query_fields(exchange: Exchange, page_charset: bytes) -> Pairs:
    return _readable(urlencoded(exchange.scope.query_string.encode())[:MAX_PARTS], b"", page_charset)


@lru_cache(maxsize=16)
def _content_type(header: str) -> tuple[bytes, bytes, bytes]:
    kind, options = parse_options_header(header.encode())
    return kind.strip(), options.get(b"charset", b""), options.get(b"boundary", b"")


class _Text:
    uploads = None

    def __init__(self, exchange: Exchange, kind: bytes, charset: bytes, page_charset: bytes) -> None:
        self._exchange = exchange
        self._kind = kind
        self._charsets = charset, page_charset
        self._data = b""
        self._most = MAX_TEXT_BODY_BYTES
        self._whole = not exchange.unread

    def shrink_limits(self, text_bytes: int, file_bytes: int) -> None:
        self._most = text_bytes

    async def read(self) -> Fields:
        if self._exchange.length > self._most:
            raise too_much_text()
        await self._receive(self._most)
        if self._is_json():
            return parse_json(_json_text(self._data, self._charsets[0]))
        if self._kind in (_URLENCODED, _PLAIN, b"") and (found := _MISLABELLED.match(self._data)):
            raise Problem(400, _MISLABELLING[str(found.lastgroup)])
        if self._kind != _URLENCODED:
            raise Problem(415, _UNSUPPORTED, advice=RESEND)
        if self._data.count(b"&") > MAX_PARTS:
            raise too_many_fields()
        fields = urlencoded(self._data)
        return decode_all(fields, form_codec(fields, *self._charsets), strict=True)

    async def salvage(self) -> tuple[Pairs, bool]:
        if not self._exchange.received and self._exchange.length <= MAX_TEXT_BODY_BYTES:
            try:
                await self._receive(MAX_TEXT_BODY_BYTES)
            except Problem:
                return [], False
        if self._kind == _PLAIN and self._data.count(b"=") <= MAX_PARTS:
            return _readable(_plain(self._data), *self._charsets), self._whole
        if self._kind == _URLENCODED and self._data.count(b"&") <= MAX_PARTS:
            return _readable(urlencoded(self._data), *self._charsets), self._whole
        return [], False

    def close(self) -> None:
        self._data = b""

    async def _receive(self, most: int) -> None:
        exchange, data = self._exchange, bytearray()
        try:
            while exchange.unread:
                data += await exchange.read()
                if len(data) > most:
                    raise too_much_text()
                if len(data) > OWN_BYTES and not await exchange.hold(len(data)):
                    raise unavailable()
            self._whole = True
        finally:
            self._data = bytes(data)

    def _is_json(self) -> bool:
        """`fetch` labels JSON as plain text, and `curl -d` as a form."""
        if self._kind in (_URLENCODED, _PLAIN, b""):
            return _JSON_START.match(self._data) is not None
        return self._kind.endswith((b"/json", b"+json"))


def _json_text(data: bytes, charset: bytes) -> str:
    codec = codec_named(charset) if charset else UTF8
    try:
        return webencodings.decode(data, webencodings.Encoding(codec.name, codec), errors="strict")[0]
    except UnicodeDecodeError as error:
        raise undecodable(f"Byte {error.start + 1} of the JSON", codec) from None


def _readable(fields: list[tuple[bytes, bytes]], charset: bytes, page_charset: bytes) -> Pairs:
    try:
        return decode_all(fields, form_codec(fields, charset, page_charset), strict=False)
    except Problem:  # its charset is not known
        return []


def _plain(data: bytes) -> list[tuple[bytes, bytes]]:
    """`enctype="text/plain"` escapes nothing, so only its writer can say whether this is what they meant."""
    parts = _PLAIN_FIELD.split(data.removesuffix(b"\r\n"))[1:]
    return list(zip(parts[::2], parts[1::2], strict=True))


def urlencoded(data: bytes) -> list[tuple[bytes, bytes]]:
    parts = [part.partition(b"=") for part in data.replace(b"+", b" ").split(b"&") if part]
    return [(_unquote(name), _unquote(value)) for name, _, value in parts]


def _unquote(data: bytes) -> bytes:
    """urllib loops over the escapes in Python, and text in most scripts is nothing but escapes."""
    if _PERCENT not in data:
        return data
    try:
        return data.replace(b"\\", b"\\\\").replace(b"%", b"\\x").decode("unicode_escape").encode("latin-1")
    except UnicodeDecodeError:  # a lone `%`, which stands for itself
        return unquote_to_bytes(data)
