"""From a form's bytes to its text. Nothing is guessed: a form is UTF-8 unless it says otherwise."""

import re
from codecs import CodecInfo, lookup
from collections.abc import Sequence

import webencodings

from waybill.domain.encodings import encoding_named
from waybill.domain.headers import one_line
from waybill.producers.endpoint.problems import Problem

UTF8 = webencodings.UTF8.codec_info
MARK = "\ufffd"
UNDECODABLE = "UNDECODABLE"

_ASCII = lookup("ascii")
_RETYPE = (
    f"Some letters or punctuation did not reach us intact. Each is shown below as {MARK}. "
    "Type them again, and then send the message."
)
_REFERENCE = re.compile(r"&#([0-9]{3,7});")

Pairs = list[tuple[str, str]]


def codec_named(label: bytes) -> CodecInfo:
    name = label.decode("latin-1")
    encoding = encoding_named(name)
    if encoding is None:
        raise Problem(415, f'The charset "{one_line(name, 40)}" is not known. Send the form as UTF-8.')
    return encoding.codec_info


def form_codec(fields: Sequence[tuple[bytes, bytes]], declared: bytes, page_charset: bytes) -> CodecInfo:
    """The header's charset, or else the one that a browser wrote into `_charset_`, or else the setting."""
    label = declared or dict(fields).get(b"_charset_") or page_charset
    return codec_named(label) if label else UTF8


def decode_all(fields: Sequence[tuple[bytes, bytes]], codec: CodecInfo, *, strict: bool) -> Pairs:
    if codec is UTF8:
        try:
            return [(name.decode(), value.decode()) for name, value in fields]
        except UnicodeDecodeError:
            pass  # the slower way below names the field
    return [
        (decode(name, codec, name, strict=strict), decode(value, codec, name, strict=strict))
        for name, value in fields
    ]


def decode(data: bytes, codec: CodecInfo, field: bytes, *, strict: bool) -> str:
    """Without `strict`, what is not text shows as U+FFFD, for the visitor to put right."""
    try:
        text = codec.decode(data, "strict" if strict else "replace")[0]
    except UnicodeDecodeError:
        name = codec.decode(field[:200], "replace")[0]
        raise undecodable(f'The field "{one_line(name, 60)}"', codec, name) from None
    if codec is not UTF8 and "&#" in text:
        return _REFERENCE.sub(lambda reference: _character(reference, codec), text)
    return text


def undecodable(what: str, codec: CodecInfo, field: str | None = None) -> Problem:
    detail = f"{what} cannot be decoded as {codec.name.upper()}. Send it as UTF-8, or declare its charset."
    advice = _RETYPE if field is not None else ""
    return Problem(400, detail, code=UNDECODABLE, field=field, advice=advice)


def still_marked(fields: Pairs) -> Problem | None:
    name = next((name for name, value in fields if MARK in value), None)
    return None if name is None else Problem(400, _RETYPE, field=name)


def marked(value: str) -> str:
    """In words that staff will not take for a fault of their mail program."""
    return value.replace(MARK, "[?]")


def without_references(value: str) -> str:
    """For a page that is now known not to be UTF-8. The visitor sees the result before it is sent."""
    return _REFERENCE.sub(lambda reference: _character(reference, _ASCII), value)


def _character(reference: re.Match[str], codec: CodecInfo) -> str:
    """A browser writes a character that the page's charset lacks as `&#128512;`, and no other."""
    number = int(reference[1])
    if number > 0x10FFFF or 0xD800 <= number <= 0xDFFF or codec.encode(chr(number), "ignore")[0]:
        return reference[0]
    return chr(number)
