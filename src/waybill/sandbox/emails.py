"""Reads one email from a request, and refuses it where a provider would."""

import re
from datetime import UTC, datetime
from functools import lru_cache
from typing import Annotated

import msgspec

from waybill.sandbox.messages import Problem
from waybill.sandbox.profiles import PROFILES
from waybill.sandbox.settings import AccountSettings

MAX_RECIPIENTS = 50
MAX_EMAIL_BYTES = 40 * 1024 * 1024
MAX_SCHEDULE_SECONDS = 30 * 86_400

_ATOM = r"[^\s\x00-\x1f\x7f()<>\[\]:;@\\,.\"]+"
_LABEL = r"(?!-)(?:[A-Za-z0-9-]|[^\x00-\xa0\s]){1,63}(?<!-)"
_ADDRESS = re.compile(rf"{_ATOM}(?:\.{_ATOM})*@{_LABEL}(?:\.{_LABEL})+")
_NAMED = re.compile(r'(?:"(?:[^"\\\r\n]|\\[^\r\n])*" *|[^<>"\r\n]*)<([^<>]*)>')

TagText = Annotated[str, msgspec.Meta(pattern=r"\A[A-Za-z0-9_-]{1,256}\Z")]
HeaderName = Annotated[str, msgspec.Meta(pattern=r"\A[!-9;-~]+\Z")]
Line = Annotated[str, msgspec.Meta(pattern=r"\A[^\r\n]*\Z")]
Addresses = str | list[str] | None


class Tag(msgspec.Struct):
    name: TagText
    value: TagText


class Attachment(msgspec.Struct):
    filename: Line | None = None
    content: bytes | list[Annotated[int, msgspec.Meta(ge=0, le=255)]] | None = None
    path: str | None = None
    content_type: Line | None = None


class Email(msgspec.Struct):
    sender: str | None = msgspec.field(name="from", default=None)
    to: Addresses = None
    cc: Addresses = None
    bcc: Addresses = None
    reply_to: Addresses = None
    subject: Line | None = None
    html: str | None = None
    text: str | None = None
    headers: dict[HeaderName, Line] | None = None
    tags: list[Tag] | None = None
    attachments: list[Attachment] | None = None
    scheduled_at: datetime | None = None

    @property
    def recipients(self) -> list[str]:
        return listed(self.to) + listed(self.cc) + listed(self.bcc)

    @property
    def tag_map(self) -> dict[str, str]:
        return {tag.name: tag.value for tag in self.tags or ()}

    @property
    def due_at(self) -> float:
        """When it may leave. A time without a zone is UTC."""
        if self.scheduled_at is None:
            return 0.0
        return self.scheduled_at.replace(tzinfo=self.scheduled_at.tzinfo or UTC).timestamp()


decode_email = msgspec.json.Decoder(Email).decode


def listed(addresses: Addresses) -> list[str]:
    return [addresses] if isinstance(addresses, str) else addresses or []


def mailbox(address: str) -> str | None:
    """The lower-case `local@domain` of `local@domain` or `Name <local@domain>`; None if malformed."""
    return _mailbox(address) if len(address) <= 998 else None


@lru_cache(maxsize=4096)
def _mailbox(address: str) -> str | None:
    named = _NAMED.fullmatch(address)
    bare = named[1] if named else address
    return bare.lower() if len(bare) <= 254 and _ADDRESS.fullmatch(bare) else None


def invalid(message: str) -> Problem:
    return Problem(422, "validation_error", message)


def read_email(raw: bytes, settings: AccountSettings, now: float) -> Email | Problem:
    if len(raw) > MAX_EMAIL_BYTES:
        return invalid("An email may take 40 MB at most, with its attachments in base64.")
    try:
        email = decode_email(raw)
    except msgspec.ValidationError as error:
        return invalid(f"Invalid field: {error}")
    return (
        _missing_field(email)
        or _bad_address(email, settings)
        or _past_a_limit(email, now)
        or _bad_attachment(email)
        or _unverified_sender(email, settings)
        or email
    )


def _missing_field(email: Email) -> Problem | None:
    required = {"to": email.to, "from": email.sender, "subject": email.subject}
    for name, value in required.items():
        if not value:
            return Problem(422, "missing_required_field", f"Missing `{name}` field.")
    return None if email.html or email.text else invalid("Missing `html` or `text` field.")


def _bad_address(email: Email, settings: AccountSettings) -> Problem | None:
    ascii_only = PROFILES[settings.profile].ascii_local_parts
    fields = {
        "from": email.sender,
        "to": email.to,
        "cc": email.cc,
        "bcc": email.bcc,
        "reply_to": email.reply_to,
    }
    for field, addresses in fields.items():
        for address in listed(addresses):
            bare = mailbox(address)
            if bare is None:
                return invalid(f"Invalid `{field}` field. Write `a@example.com` or `Name <a@example.com>`.")
            if ascii_only and not bare.partition("@")[0].isascii():
                return invalid(f"Invalid `{field}` field. The address has non-ASCII characters.")
            if any(bare == refused.lower() for refused in settings.refused_addresses):
                return invalid(f"Invalid `{field}` field. The address {bare} is refused.")
    return None


def _past_a_limit(email: Email, now: float) -> Problem | None:
    if len(email.recipients) > MAX_RECIPIENTS:
        return invalid(f"An email may have {MAX_RECIPIENTS} recipients at most.")
    if email.due_at > now + MAX_SCHEDULE_SECONDS:
        return invalid("Invalid `scheduled_at` field. It may be 30 days ahead at most.")
    return None


def _bad_attachment(email: Email) -> Problem | None:
    if any(each.content is None and not each.path for each in email.attachments or ()):
        return Problem(422, "invalid_attachment", "An attachment needs a `content` or a `path`.")
    return None


def _unverified_sender(email: Email, settings: AccountSettings) -> Problem | None:
    if settings.verified_domains is None:
        return None
    domain = (mailbox(email.sender or "") or "").partition("@")[2]
    if any(domain == verified.lower() for verified in settings.verified_domains):
        return None
    return Problem(403, "validation_error", f"The {domain} domain is not verified.")
