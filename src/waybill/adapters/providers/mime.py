"""An email as MIME: 7-bit, with short lines, and the same bytes each time.

It uses the standard library's `email.mime`, which is several times faster than its `EmailMessage`.
"""

import re
from collections.abc import Mapping, Sequence
from email.charset import QP, Charset
from email.encoders import encode_base64
from email.header import Header
from email.message import Message
from email.mime.multipart import MIMEMultipart
from email.policy import compat32
from email.utils import formataddr, parseaddr
from urllib.parse import quote

from waybill.domain.content import Email, File

_POLICY = compat32.clone(linesep="\r\n", max_line_length=None)  # every value here is already folded
_UTF8 = Charset("utf-8")
_UTF8.body_encoding = QP

# Readers decode anything that looks like `=?...?=`, so such text must itself be encoded to stay text.
_is_plain = re.compile(r"(?! |.*=\?)[ -~]{0,200}").fullmatch
_is_plain_filename = re.compile(r"[A-Za-z0-9 ._()-]{1,60}").fullmatch
_is_leaf_type = re.compile(r"(?!multipart/|message/)[a-z0-9.+-]{1,64}/[a-z0-9._+-]{1,127}").fullmatch


def compose(
    sender: str, email: Email, headers: Mapping[str, str], files: Sequence[tuple[File, bytes]]
) -> bytes:
    """Raises `ValueError` if an address cannot be written in ASCII."""
    message = _text_and_html(email)
    if files:
        # "=_" occurs in neither quoted-printable nor base64, so no content can imitate a boundary.
        message = MIMEMultipart("mixed", "=_files", [message, *(_attachment(*file) for file in files)])
    message["From"] = _mailbox(sender)
    message["To"] = ",\n ".join(map(_mailbox, email.to))
    if email.reply_to:
        message["Reply-To"] = _mailbox(email.reply_to)
    message["Subject"] = _words(email.subject)
    for name, value in headers.items():
        message[name] = _words(value)
    if "MIME-Version" not in message:
        message["MIME-Version"] = "1.0"
    return message.as_bytes(policy=_POLICY)


def media_type(file: File) -> str:
    """The visitor's browser chose it, so it may be anything."""
    claimed = file.content_type.partition(";")[0].strip().lower()
    return claimed if _is_leaf_type(claimed) else "application/octet-stream"


def _text_and_html(email: Email) -> Message:
    if email.text and email.html:
        return MIMEMultipart("alternative", "=_text", [_text("plain", email.text), _text("html", email.html)])
    return _text("html", email.html) if email.html else _text("plain", email.text)


def _text(subtype: str, text: str) -> Message:
    part = Message()
    part["Content-Type"] = f"text/{subtype}; charset=utf-8"
    part["Content-Transfer-Encoding"] = "quoted-printable"
    part.set_payload(_UTF8.body_encode(text))
    return part


def _attachment(file: File, content: bytes) -> Message:
    part = Message()
    part["Content-Type"] = media_type(file)
    part["Content-Disposition"] = f"attachment;\n {_filename(file.filename or 'attachment')}"
    part.set_payload(content)
    encode_base64(part)
    return part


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
    return text if _is_plain(text) else Header(" ".join(text.splitlines()), _UTF8).encode(maxlinelen=66)
