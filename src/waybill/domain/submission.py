"""What a program hands to the library, and what it gets back."""

from collections.abc import Sequence
from datetime import datetime
from os import PathLike
from typing import IO, NamedTuple

from msgspec import Struct

from waybill.domain.content import File
from waybill.domain.form_fields import Fields
from waybill.errors import TooLargeError

MAX_FILES = 20
MAX_FILE_BYTES = 200_000_000
"""Of all a form's files together: enough for a phone's video. What a provider will not take goes as links."""


class Upload(NamedTuple):
    """A file that is not at a path: its bytes, or a file object open for reading them."""

    filename: str
    data: bytes | IO[bytes]
    content_type: str = ""


Attachment = File | Upload | PathLike[str] | str


class Submission(Struct, frozen=True):
    """One filled-in form. Submissions with the same `key` within 24 hours are one delivery."""

    fields: Fields
    files: Sequence[Attachment] = ()
    key: str | None = None
    send_at: datetime | None = None
    suspect: str = ""  # the name of a spam check that it tripped
    not_received: tuple[str, ...] = ()  # files that were chosen and could not be taken, each with why


class Receipt(Struct, frozen=True, gc=False):
    """Kafka holds the submission. `id` is its reference."""

    id: str
    queue: str


def check_files(count: int, size: int) -> None:
    if count > MAX_FILES:
        raise TooLargeError(f"A form can have {MAX_FILES} files at most.")
    if size > MAX_FILE_BYTES:
        raise TooLargeError(f"A form's files can come to {MAX_FILE_BYTES // 1_000_000} MB at most.")
