"""What a visitor or a program sent, and the records that carry it into Kafka."""

from typing import Any

from msgspec import Struct

from waybill.domain.events import DeliveryRequested

MAX_REQUEST_BYTES = 320 * 1024
"""The largest record on `requests`. Rendered and escaped, it still fits every later topic."""


class Field(Struct, frozen=True, gc=False):
    name: str
    value: str


class File(Struct, frozen=True, gc=False):
    """An upload. Its bytes are in the file store, under `sha256`."""

    filename: str
    content_type: str
    size: int
    sha256: str


class Message(Struct, frozen=True, kw_only=True, gc=False):
    """An email that a program wrote, which goes as it is. Its subject and files are those of its `Content`.

    Each address is a checked header value: `ann@example.com` or `"Ann" <ann@example.com>`.
    """

    sender: str
    to: tuple[str, ...]
    cc: tuple[str, ...] = ()
    bcc: tuple[str, ...] = ()
    reply_to: tuple[str, ...] = ()
    text: str = ""
    html: str = ""
    headers: tuple[Field, ...] = ()
    tags: tuple[Field, ...] = ()
    content_ids: tuple[str, ...] = ()  # for each file, the id by which the HTML shows it inline, or ""

    @property
    def recipients(self) -> tuple[str, ...]:
        return self.to + self.cc + self.bcc


class Content(Struct, frozen=True, kw_only=True, gc=False):
    """Never logged, and never written to `events`."""

    fields: tuple[Field, ...] = ()
    files: tuple[File, ...] = ()
    reply_to: str = ""  # the visitor's address, if they gave a usable one
    reply_name: str = ""
    subject: str = ""  # the subject that the form asked for
    not_received: tuple[str, ...] = ()  # files that were chosen and could not be taken, each with why
    message: Message | None = None  # from the send API, in place of fields


class Request(Struct, frozen=True, gc=False):
    """One submission, as any producer writes it to `requests`.

    Records with the same Kafka key are repeats: for 24 hours if `keyed` says that the key came from
    the client, and for ten minutes if it came from the content. With a `visitor`, a form is a repeat
    only of the last that they sent.
    """

    event: DeliveryRequested
    content: Content
    keyed: bool = False
    visitor: bytes = b""  # a digest of who filled it in
    lost: bool = False  # it stands in for an acknowledged form that a damaged log no longer holds


class RequestList(Struct, frozen=True):
    """Several requests of one shard in one record: each encoded as it would be alone, with its Kafka key."""

    keys: list[bytes]
    event_ends: list[int]  # how far into each its event reaches, so that the audit need not decode it
    requests: list[bytes]


class Urgent(Struct, frozen=True):
    """Names offsets of `requests` where there are emergencies, so that a worker with a backlog looks there first."""

    start: int
    end: int  # it may not have been reached yet


class Email(Struct, frozen=True, kw_only=True, gc=False):
    """A rendered delivery. The provider adds the sender, unless it has a `message`."""

    delivery_id: str
    to: tuple[str, ...]
    subject: str
    text: str
    html: str
    reply_to: str = ""  # a header value: ASCII address, display name quoted
    files: tuple[File, ...] = ()
    message: Message | None = None  # from the send API: its sender, cc, bcc, reply_to, headers and tags apply
    variables: dict[str, Any] | None = None  # for a webhook or SMS, in place of text and html
