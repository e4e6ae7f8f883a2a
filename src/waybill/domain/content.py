"""What a visitor sent, and the record that carries it into Kafka."""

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


class Content(Struct, frozen=True, kw_only=True, gc=False):
    """Never logged, and never written to `events`."""

    fields: tuple[Field, ...] = ()
    files: tuple[File, ...] = ()
    reply_to: str = ""  # the visitor's address, if they gave a usable one
    reply_name: str = ""
    subject: str = ""  # the subject that the form asked for
    not_received: tuple[
        str, ...
    ] = ()  # files that the visitor chose and intake could not take, each with why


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


class Urgent(Struct, frozen=True):
    """Says that `requests` holds an emergency, so that a worker with a backlog can fetch it first."""

    delivery_id: str
    at: int


class Email(Struct, frozen=True, kw_only=True, gc=False):
    """A rendered delivery. The provider adds the sender."""

    delivery_id: str
    to: tuple[str, ...]
    subject: str
    text: str
    html: str
    reply_to: str = ""  # a header value: ASCII address, display name quoted
    files: tuple[File, ...] = ()
