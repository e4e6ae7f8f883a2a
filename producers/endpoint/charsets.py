"""From a form's bytes to its text. Nothing is guessed: a form is UTF-8 unless it says otherwise."""

import re
from codecs import CodecInfo
from collections.abc import Sequence

import webencodings

from waybill.domain.encodings import encoding_named
from waybill.domain.headers import one_line
from waybill.producers.endpoint.problems import Problem

UTF8 = webencodings.UTF8.codec_info
_REFERENCE = re.compile(r"&#([0-9]{3,7});")

Pairs = list[tuple[str, str]]


def codec_named(label: bytes) -> CodecInfo:
    name = label.decode("latin-1")
    encoding = encoding_named(name)
    if encoding is None:
        raise Problem(415, f'The charset "{one_line(name, 40)}" is not known. Send the form as UTF-8.')
    return encoding.codec_info


def form_codec(declared: bytes, fields: Sequence[tuple[bytes, bytes]]) -> CodecInfo:
    """The header's charset, or else the one that a browser wrote into a field named `_charset_`."""
    label = declared or dict(fields).get(b"_charset_")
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
    return Problem(400, detail, field=field)


def _character(reference: re.Match[str], codec: CodecInfo) -> str:
    """A browser writes a character that the page's charset lacks as `&#128512;`, and no other."""
    number = int(reference[1])
    if number > 0x10FFFF or 0xD800 <= number <= 0xDFFF or codec.encode(chr(number), "ignore")[0]:
        return reference[0]
    return chr(number)
