"""An email as MIME: 7-bit, with short lines, and the same bytes each time.

It uses the standard library's `Message`. `EmailMessage` parses and folds every header again, at ten times the cost.
"""

import asyncio
import hashlib
import re
from base64 import encodebytes
from binascii import b2a_qp
from collections.abc import Mapping
from email.header import Header
from email.message import Message
from email.policy import Compat32
from email.utils import formataddr, formatdate, parseaddr
from urllib.parse import quote

from msgspec import Struct

from waybill.adapters.providers.email_parts import Files, attachments_of, cc_of, headers_of, reply_to_of
from waybill.domain.attaching import full_type
from waybill.domain.content import Email, File
from waybill.domain.events import Reason
from waybill.domain.replies import Refusal

DELIVERY_HEADER = "X-Waybill-Delivery-Id"
UNUSABLE_ADDRESS = Refusal(reason=Reason.REJECTED, error_name="unusable_address", ours=True)

# Readers decode anything that looks like `=?...?=`, so such text must itself be encoded to stay text.
_is_plain = re.compile(r"(?! |.*=\?)[ -~]{0,900}").fullmatch
_is_plain_filename = re.compile(r"[A-Za-z0-9 ._()-]{1,60}").fullmatch


class _AlreadyFolded(Compat32):
    def fold_binary(self, name: str, value: str) -> bytes:
        return f"{name}: {value}\n".replace("\n", self.linesep).encode("ascii")


_POLICY = _AlreadyFolded(linesep="\r\n", mangle_from_=False)


class FrozenEmail(Struct):
    """An email, with all that could otherwise change between its tries."""

    sender: str
    date: str
    email: Email

    @property
    def address(self) -> str:
        return parseaddr(self.sender)[1]

    def message_id(self, key: str) -> str:
        return f"{hashlib.sha256(key.encode()).hexdigest()[:32]}@{self.address.rpartition('@')[2]}"

    async def mime(self, key: str, files: Files, more: Mapping[str, str] = {}) -> bytes:
        headers = {"Date": self.date, "Message-ID": f"<{self.message_id(key)}>", **more}
        if self.email.delivery_id:  # an alert has none
            headers[DELIVERY_HEADER] = self.email.delivery_id
        if files:
            return await asyncio.to_thread(compose, self.sender, self.email, headers, files)
        return compose(self.sender, self.email, headers, files)


def frozen(sender: str, email: Email) -> FrozenEmail:
    return FrozenEmail(email.message.sender if email.message else sender, formatdate(usegmt=True), email)


def compose(sender: str, email: Email, headers: Mapping[str, str], files: Files) -> bytes:
    """Raises `ValueError` if an address cannot be written in ASCII."""
    message, attachments = _text_and_html(email), attachments_of(email, files)
    if inline := [_attachment(*each) for each in attachments if each[2]]:
        message = _multipart("related", message, *inline)
    if attached := [_attachment(*each) for each in attachments if not each[2]]:
        message = _multipart("mixed", message, *attached)
    message["MIME-Version"] = "1.0"
    mailboxes = {"From": (sender,), "To": email.to, "Cc": cc_of(email), "Reply-To": reply_to_of(email)}
    for name, listed in mailboxes.items():
        if listed:
            message[name] = ",\n ".join(map(mailbox_header, listed))
    message["Subject"] = _words(email.subject)
    given = headers_of(email)
    for name, value in {**headers, **given}.items():
        if name in given:
            del message[name]  # a program's own Message-ID or Date stands
        # A program's header may be a URL, or already encoded.
        message[name] = value if name in given and value.isascii() else _words(value)
    return message.as_bytes(policy=_POLICY)


def _text_and_html(email: Email) -> Message:
    if email.text and email.html:
        return _multipart("alternative", _text("plain", email.text), _text("html", email.html))
    return _text("html", email.html) if email.html else _text("plain", email.text)


def _part(payload: str | list[Message | str], headers: Mapping[str, str]) -> Message:
    part = Message()
    for name, value in headers.items():
        part[name] = value
    part.set_payload(payload)
    return part


def _multipart(subtype: str, *parts: Message) -> Message:
    # "=_" occurs in neither quoted-printable nor base64, so no content can imitate a boundary.
    return _part(list(parts), {"Content-Type": f'multipart/{subtype}; boundary="=_{subtype}"'})


def _text(subtype: str, text: str) -> Message:
    headers = {
        "Content-Type": f"text/{subtype}; charset=utf-8",
        "Content-Transfer-Encoding": "quoted-printable",
    }
    # The encoder would let a lone carriage return through, and overfill a line that ends in a blank.
    body = b2a_qp(text.encode().replace(b"\r\n", b"\n").replace(b"\r", b"\n"))
    return _part(re.sub(rb"=(20|09)\n", rb"=\n\g<0>", body).decode(), headers)


def _attachment(file: File, content: bytes, content_id: str) -> Message:
    disposition = "inline" if content_id else "attachment"
    headers = {
        "Content-Type": full_type(file.content_type),
        "Content-Disposition": f"{disposition};\n {_filename(file.filename or 'attachment')}",
        "Content-Transfer-Encoding": "base64",
        **({"Content-ID": _words(f"<{content_id.strip('<>')}>")} if content_id else {}),
    }
    return _part(encodebytes(content).decode(), headers)


def _filename(name: str) -> str:
    """RFC 2231, in pieces: `add_header` would put a long name on one line, past SMTP's limit."""
    if _is_plain_filename(name):
        return f'filename="{name}"'
    pieces = [quote(name[start : start + 20], safe="") for start in range(0, len(name), 20)]
    pieces[0] = f"utf-8''{pieces[0]}"
    return ";\n ".join(f"filename*{number}*={piece}" for number, piece in enumerate(pieces))


def mailbox_header(mailbox: str) -> str:
    name, address = parseaddr(mailbox)
    if not (address.isascii() and address.isprintable() and "@" in address):
        raise ValueError("not an ASCII address")
    return formataddr((name, address)) if _is_plain(name) else f"{_words(name)}\n <{address}>"


def _words(text: str) -> str:
    return text if _is_plain(text) else Header(" ".join(text.splitlines()), "utf-8").encode(maxlinelen=66)
