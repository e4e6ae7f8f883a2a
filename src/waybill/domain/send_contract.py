"""Reading a request under the iresendly contract. The send API and the sandbox both refuse by these rules."""

import re
from collections.abc import Callable, Collection, Iterator
from datetime import UTC, datetime
from functools import lru_cache
from typing import Annotated, Generic, NamedTuple, TypeVar

import msgspec

from waybill.errors import SubmissionError

T = TypeVar("T")

SEND_PATH, BATCH_PATH = "/emails", "/emails/batch"
MAX_BATCH = 100
MAX_KEY_LENGTH = 256
MAX_RECIPIENTS = 50
MAX_EMAIL_BYTES = 40 * 1024 * 1024
MAX_SCHEDULE_SECONDS = 30 * 86_400

_NOT_JSON = "The request body must be valid JSON."
_ATOM = r"[^\s\x00-\x1f\x7f()<>\[\]:;@\\,.\"]+"
_LABEL = r"(?!-)(?:[A-Za-z0-9-]|[^\x00-\xa0\s]){1,63}(?<!-)"
_ADDRESS = re.compile(rf"{_ATOM}(?:\.{_ATOM})*@{_LABEL}(?:\.{_LABEL})+")
_NAMED = re.compile(r'(?:"(?:[^"\\\r\n]|\\[^\r\n])*" *|[^<>"\r\n]*)<([^<>]*)>')

TagText = Annotated[str, msgspec.Meta(pattern=r"\A[A-Za-z0-9_-]{1,256}\Z")]
HeaderName = Annotated[str, msgspec.Meta(pattern=r"\A[!-9;-~]+\Z")]
Line = Annotated[str, msgspec.Meta(pattern=r"\A[^\r\n]*\Z")]
Addresses = str | list[str] | None


class EmailError(SubmissionError):
    """An email is refused, with the contract's `status` and `name`."""

    def __init__(self, message: str, status: int = 422, name: str = "validation_error") -> None:
        super().__init__(message)
        self.status = status
        self.name = name


class Tag(msgspec.Struct):
    name: TagText
    value: TagText


class Attachment(msgspec.Struct):
    filename: Line | None = None
    content: bytes | list[Annotated[int, msgspec.Meta(ge=0, le=255)]] | None = None
    path: str | None = None
    content_type: Line | None = None
    content_id: Line | None = None


class PostedEmail(msgspec.Struct):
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
    def addresses(self) -> Iterator[tuple[str, str]]:
        """Each one, after the name of its field."""
        fields = {
            "from": self.sender,
            "to": self.to,
            "cc": self.cc,
            "bcc": self.bcc,
            "reply_to": self.reply_to,
        }
        return ((field, address) for field, given in fields.items() for address in listed(given))

    @property
    def tag_map(self) -> dict[str, str]:
        return {tag.name: tag.value for tag in self.tags or ()}

    @property
    def due_at(self) -> float:
        """When it may leave. A time without a zone is UTC."""
        if self.scheduled_at is None:
            return 0.0
        return self.scheduled_at.replace(tzinfo=self.scheduled_at.tzinfo or UTC).timestamp()


decode_email = msgspec.json.Decoder(PostedEmail).decode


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


class Members(NamedTuple, Generic[T]):
    valid: list[T]
    errors: list[dict[str, object]] | None  # those that a permissive batch leaves out; None in any other


def split_members(body: bytes, *, batch: bool) -> list[bytes]:
    """The JSON of each email."""
    try:
        body.decode()
        if batch:
            return [bytes(raw) for raw in msgspec.json.decode(body, type=list[msgspec.Raw])]
        return [bytes(msgspec.json.decode(body, type=msgspec.Raw))]
    except msgspec.ValidationError:
        raise EmailError("A batch must be an array of emails.") from None
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError):
        raise EmailError(_NOT_JSON, 400) from None


def read_members(members: list[bytes], mode: str, read: Callable[[bytes], T]) -> Members[T]:
    """`mode` is that of `x-batch-validation`. `read` raises `EmailError` for a member that it refuses."""
    if mode not in ("strict", "permissive"):
        raise EmailError("`x-batch-validation` must be `strict` or `permissive`.")
    if not 1 <= len(members) <= MAX_BATCH:
        raise EmailError(f"A batch must have 1 to {MAX_BATCH} emails.")
    found: Members[T] = Members([], [] if mode == "permissive" else None)
    for index, raw in enumerate(members):
        try:
            found.valid.append(read(raw))
        except EmailError as error:
            if found.errors is None or error.status != 422:
                raise
            found.errors.append({"index": index, "message": str(error)})
    return found


def read_email(raw: bytes, now: float) -> PostedEmail:
    """`now` is in seconds."""
    if len(raw) > MAX_EMAIL_BYTES:
        raise EmailError("An email may take 40 MB at most, with its attachments in base64.")
    try:
        email = decode_email(raw)
    except msgspec.ValidationError as error:
        raise EmailError(f"Invalid field: {error}") from None
    except (msgspec.DecodeError, RecursionError):  # half of a character shows only now
        raise EmailError(_NOT_JSON, 400) from None
    _check_presence(email)
    if len(email.recipients) > MAX_RECIPIENTS or len(listed(email.reply_to)) > MAX_RECIPIENTS:
        raise EmailError(f"An email may have {MAX_RECIPIENTS} recipients at most.")
    for field, address in email.addresses:
        if mailbox(address) is None:
            raise bad_address(field)
    if email.due_at > now + MAX_SCHEDULE_SECONDS:
        raise EmailError("Invalid `scheduled_at` field. It may be 30 days ahead at most.")
    return email


def _check_presence(email: PostedEmail) -> None:
    for name, value in {"to": email.to, "from": email.sender, "subject": email.subject}.items():
        if not value:
            raise EmailError(f"Missing `{name}` field.", name="missing_required_field")
    if not (email.html or email.text):
        raise EmailError("Missing `html` or `text` field.")
    if any(each.content is None and not each.path for each in email.attachments or ()):
        raise EmailError("An attachment needs a `content` or a `path`.", name="invalid_attachment")


def bad_address(field: str) -> EmailError:
    return EmailError(f"Invalid `{field}` field. Write `a@example.com` or `Name <a@example.com>`.")


def check_domain(sender: str, allowed: Collection[str], advice: str = "") -> None:
    """`allowed` is in lower case."""
    if (domain := (mailbox(sender) or "").partition("@")[2]) not in allowed:
        raise EmailError(f"The {domain} domain is not verified. {advice}".strip(), 403)


def check_key(key: str) -> None:
    if not 1 <= len(key) <= MAX_KEY_LENGTH:
        message = f"An idempotency key has 1 to {MAX_KEY_LENGTH} characters."
        raise EmailError(message, 400, "invalid_idempotency_key")
