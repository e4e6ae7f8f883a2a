"""From an email that a program posted to a delivery's content, refusing all that could not be sent as it is."""

import re
from collections.abc import Collection
from email.errors import CharsetError, HeaderParseError
from email.header import decode_header, make_header
from typing import NamedTuple

from waybill.domain.content import MAX_REQUEST_BYTES, Content, Field, Message
from waybill.domain.headers import ascii_address
from waybill.domain.send_contract import (
    Addresses,
    Attachment,
    EmailError,
    PostedEmail,
    bad_address,
    check_domain,
    listed,
    read_email,
)
from waybill.domain.submission import MAX_FILES, Upload

MAX_MESSAGE_BYTES = MAX_REQUEST_BYTES - 20 * 1024
"""Of all but the attachments. The rest of a request is for its event and the files' names."""
MAX_HEADERS = 100
MAX_LINE_LENGTH = 998

_FIELD_BYTES = 16  # beside its name and value
_ATTACHMENT_BYTES = 1_000  # beside its content
# Mail software takes more than CR and LF for the end of a line.
_has_control = re.compile(r"[\x00-\x08\x0a-\x1f\x7f-\x9f\u2028\u2029\ud800-\udfff]").search
_is_reserved = re.compile(
    r"from|to|cc|bcc|sender|reply-to|subject|return-path|mime-version|content-(?:type|transfer-encoding)|resent-.*"
    r"|x-waybill-.*",
    re.IGNORECASE,
).fullmatch
_is_phrase = re.compile(r'[^"(),:;<>@\[\\\]]*|"(?:[^"\\]|\\.)*"').fullmatch
_is_encoded = re.compile(r"(?:=\?[\w-]+\?[bqBQ]\?[!->@-~]*\?= *)+", re.ASCII).fullmatch
_is_content_id = re.compile(r"[!-~]{0,250}").fullmatch


class Outgoing(NamedTuple):
    content: Content  # as yet without its files
    uploads: list[Upload]
    send_at: int


def read_outgoing(raw: bytes, now: int, domains: Collection[str], max_email_bytes: int) -> Outgoing:
    """Raises `EmailError`."""
    email = read_email(raw, now / 1_000)
    attachments = email.attachments or []
    message = Message(
        sender=_mailboxes("from", email.sender)[0],
        to=_mailboxes("to", email.to),
        cc=_mailboxes("cc", email.cc),
        bcc=_mailboxes("bcc", email.bcc),
        reply_to=_mailboxes("reply_to", email.reply_to),
        text=email.text or "",
        html=email.html or "",
        headers=_headers(email),
        tags=tuple([Field(tag.name, tag.value) for tag in email.tags or ()]),
        content_ids=tuple([each.content_id or "" for each in attachments]),
    )
    subject, uploads = _line("subject", email.subject or ""), _uploads(attachments)
    _check_size(message, uploads, max_email_bytes)
    check_domain(message.sender, domains, "Add it to this sender's `domains` in Waybill's settings.")
    return Outgoing(Content(subject=subject, message=message), uploads, round(email.due_at * 1_000))


def _mailboxes(field: str, given: Addresses) -> tuple[str, ...]:
    return tuple([_mailbox(field, each) for each in listed(given)]) if given else ()


def _mailbox(field: str, given: str) -> str:
    """As it was written, but with its domain in ASCII, and quotes round a name that needs them."""
    name, _, typed = _line(field, given).removesuffix(">").rpartition("<")
    address, name = ascii_address(typed), _line(field, _decoded(field, name.strip()))
    if not address or "=?" in address:
        raise bad_address(field)
    if not _is_phrase(name):
        name = '"' + re.sub(r'["\\]', r"\\\g<0>", name) + '"'
    return f"{name} <{address}>" if name else address


def _decoded(field: str, name: str) -> str:
    """Mail libraries write a name that is not ASCII as encoded words, which must not be encoded again."""
    if not _is_encoded(name):
        return name
    try:
        return str(make_header(decode_header(name)))
    except (HeaderParseError, CharsetError, LookupError, ValueError):
        raise bad_address(field) from None


def _line(field: str, text: str) -> str:
    if len(text) > MAX_LINE_LENGTH or _has_control(text):
        raise EmailError(
            f"Invalid `{field}` field. It must be one line of {MAX_LINE_LENGTH} characters at most."
        )
    return text


def _headers(email: PostedEmail) -> tuple[Field, ...]:
    headers = email.headers or {}
    if max(len(headers), len(email.tags or ())) > MAX_HEADERS:
        raise EmailError(f"An email may have {MAX_HEADERS} headers and {MAX_HEADERS} tags at most.")
    for name, value in headers.items():
        _line("headers", f"{name}: {value}")
        if _is_reserved(name):
            raise EmailError(f"Invalid `headers` field. {name} is made from the email's own fields.")
    return tuple([Field(name, value) for name, value in headers.items()])


def _uploads(attachments: list[Attachment]) -> list[Upload]:
    if len(attachments) > MAX_FILES:
        raise _bad_attachment(f"An email may have {MAX_FILES} attachments at most.")
    uploads = []
    for each in attachments:
        if each.content is None:
            raise _bad_attachment("An attachment needs its `content`. Waybill does not fetch a `path`.")
        if not _is_content_id(each.content_id or ""):
            raise _bad_attachment("A `content_id` must be ASCII with no spaces, of 250 characters at most.")
        uploads.append(Upload(each.filename or "attachment", bytes(each.content), each.content_type or ""))
    return uploads


def _bad_attachment(message: str) -> EmailError:
    return EmailError(message, name="invalid_attachment")


def _check_size(message: Message, uploads: list[Upload], max_email_bytes: int) -> None:
    """A provider's refusal would come too late for the program to hear of it."""
    fields = [" " * _FIELD_BYTES + each.name + each.value for each in message.headers + message.tags]
    text = "".join([message.text, message.html, *message.recipients, *message.reply_to, *fields])
    if "\0" in text:
        raise EmailError("The `text` or `html` holds a NUL, which is not text.")
    if (size := len(text.encode())) > MAX_MESSAGE_BYTES:
        raise EmailError(
            f"An email may take {MAX_MESSAGE_BYTES // 1024} KiB at most, besides its attachments."
        )
    attached = sum(
        len(each.data) * 4 // 3 + _ATTACHMENT_BYTES for each in uploads if isinstance(each.data, bytes)
    )
    if uploads and size + attached > max_email_bytes:
        limit = f"{max_email_bytes / 1_000_000:g} MB"
        raise _bad_attachment(f"An email may take {limit} at most, with its attachments in base64.")
