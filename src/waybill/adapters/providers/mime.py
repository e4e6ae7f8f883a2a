"""An email as MIME: 7-bit, with short lines, and the same bytes each time.

The standard library encodes each header and body. Its generator is not used to join them: it would fold every
header again and copy each line by itself, which costs several times as much as all the rest.
"""

import re
from base64 import encodebytes
from binascii import b2a_qp
from collections.abc import Mapping, Sequence
from email.header import Header
from email.utils import formataddr, parseaddr
from typing import NamedTuple
from urllib.parse import quote

from waybill.adapters.files import media_type
from waybill.domain.content import Email, File

# Readers decode anything that looks like `=?...?=`, so such text must itself be encoded to stay text.
_is_plain = re.compile(r"(?! |.*=\?)[ -~]{0,200}").fullmatch
_is_plain_filename = re.compile(r"[A-Za-z0-9 ._()-]{1,60}").fullmatch


class _Part(NamedTuple):
    """Its lines end in a bare line feed, until the whole email is put together."""

    headers: Mapping[str, str]  # already encoded and folded
    body: bytes

    def __bytes__(self) -> bytes:
        head = "".join(f"{name}: {value}\n" for name, value in self.headers.items())
        return b"%b\n%b" % (head.encode("ascii"), self.body)


def compose(
    sender: str, email: Email, headers: Mapping[str, str], files: Sequence[tuple[File, bytes]]
) -> bytes:
    """Raises `ValueError` if an address cannot be written in ASCII."""
    content = _text_and_html(email)
    if files:
        content = _multipart("mixed", content, *(_attachment(*file) for file in files))
    head = {
        **content.headers,
        "MIME-Version": "1.0",
        "From": _mailbox(sender),
        "To": ",\n ".join(map(_mailbox, email.to)),
        **({"Reply-To": _mailbox(email.reply_to)} if email.reply_to else {}),
        "Subject": _words(email.subject),
        **{name: _words(value) for name, value in headers.items()},
    }
    return bytes(_Part(head, content.body)).replace(b"\n", b"\r\n")


def _text_and_html(email: Email) -> _Part:
    if email.text and email.html:
        return _multipart("alternative", _text("plain", email.text), _text("html", email.html))
    return _text("html", email.html) if email.html else _text("plain", email.text)


def _multipart(subtype: str, *parts: _Part) -> _Part:
    # "=_" occurs in neither quoted-printable nor base64, so no content can imitate a boundary.
    rule = f"--=_{subtype}".encode()
    body = b"".join([*(b"%b\n%b\n" % (rule, bytes(part)) for part in parts), rule, b"--\n"])
    return _Part({"Content-Type": f'multipart/{subtype}; boundary="=_{subtype}"'}, body)


def _text(subtype: str, text: str) -> _Part:
    headers = {
        "Content-Type": f"text/{subtype}; charset=utf-8",
        "Content-Transfer-Encoding": "quoted-printable",
    }
    # The encoder would let a lone carriage return through, and overfill a line that ends in a blank.
    body = b2a_qp(text.encode().replace(b"\r\n", b"\n").replace(b"\r", b"\n"))
    return _Part(headers, re.sub(rb"=(20|09)\n", rb"=\n\g<0>", body))


def _attachment(file: File, content: bytes) -> _Part:
    headers = {
        "Content-Type": media_type(file.content_type),
        "Content-Disposition": f"attachment;\n {_filename(file.filename or 'attachment')}",
        "Content-Transfer-Encoding": "base64",
    }
    return _Part(headers, encodebytes(content))


def _filename(name: str) -> str:
    """RFC 2231, in pieces: `add_header` would put a long name on one line, past SMTP's limit."""
    if _is_plain_filename(name):
        return f'filename="{name}"'
    pieces = [quote(name[start : start + 20], safe="") for start in range(0, len(name), 20)]
    pieces[0] = f"utf-8''{pieces[0]}"
    return ";\n ".join(f"filename*{number}*={piece}" for number, piece in enumerate(pieces))


def _mailbox(mailbox: str) -> str:
    name, address = parseaddr(mailbox)
    if not (address.isascii() and address.isprintable() and "@" in address):
        raise ValueError("not an ASCII address")
    return formataddr((name, address)) if _is_plain(name) else f"{_words(name)}\n <{address}>"


def _words(text: str) -> str:
    return text if _is_plain(text) else Header(" ".join(text.splitlines()), "utf-8").encode(maxlinelen=66)
