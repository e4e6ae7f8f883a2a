"""Which of a form's files are attached, which go as links, and which are withheld."""

import re
from collections.abc import Mapping, Sequence
from typing import NamedTuple
from urllib.parse import quote

from msgspec import Struct

from waybill.domain.content import File
from waybill.domain.control import SigningKey
from waybill.domain.file_types import UNKNOWN_TYPE, is_executable, labelled

DEFAULT_MAX_EMAIL_BYTES = 35_000_000
"""Has room for 25 MB of files in base64. Few mailboxes take more, whatever the provider does."""

_HEADROOM_BYTES = 128 * 1024
"""For the headers, the links, and what servers add on the way."""
_PART_HEADER_BYTES = 2_000
_MEDIA_TYPE = re.compile(r"(?!multipart/|message/)[\w.+-]{1,60}/[\w.+-]{1,100}", re.ASCII)
_PARAMETER = re.compile(r';\s*(charset|method)="?([\w.-]{1,40})"?\s*(?=;|$)', re.ASCII)
_INERT_TYPES = ("image/jpeg", "image/png", "image/gif", "image/webp", "image/hei", "video/", "audio/")


class Terms(Struct, frozen=True, kw_only=True):
    """What rendering needs besides the delivery: what its provider will take, and how to make links."""

    max_email_bytes: int = DEFAULT_MAX_EMAIL_BYTES  # on the wire; at 0 nothing is attached
    public_url: str = ""
    keys: Mapping[str, SigningKey] = {}
    shard: int = 0
    now: int = 0
    may_answer: bool = True  # whether its reader gets the link that acknowledges it
    is_email: bool = True
    redirect_to: str = ""

    @property
    def has_links(self) -> bool:
        return bool(self.public_url and self.keys)


class FilePlan(NamedTuple):
    attached: tuple[File, ...] = ()
    linked: tuple[File, ...] = ()
    withheld: tuple[File, ...] = ()


def plan_files(files: Sequence[File], max_email_bytes: int, text_bytes: int) -> FilePlan:
    """Each file is attached if it fits beside the text and those before it."""
    room = max_email_bytes - _HEADROOM_BYTES - text_bytes * 16 // 5  # quoted-printable, at its worst
    attached, linked, withheld = [], [], []
    for file in files:
        if is_executable(file):
            withheld.append(file)
        elif (size := _encoded_size(file)) <= room:
            room -= size
            attached.append(labelled(file))
        else:
            linked.append(labelled(file))
    return FilePlan(tuple(attached), tuple(linked), tuple(withheld))


def media_type(claimed: str) -> str:
    """A `multipart` or `message` part would be read as part of the email's own structure."""
    bare = claimed.partition(";")[0].strip().lower()
    return bare if _MEDIA_TYPE.fullmatch(bare) else UNKNOWN_TYPE


def full_type(claimed: str) -> str:
    """With the parameters that say how to read a text: its charset, and an invitation's method."""
    bare = media_type(claimed)
    kept = dict(_PARAMETER.findall(claimed.lower())) if bare.startswith("text/") else {}
    return bare + "".join(
        f"; {name}={value.upper() if name == 'method' else value}" for name, value in kept.items()
    )


def _encoded_size(file: File) -> int:
    """In MIME's base64, each 57 bytes become a line of 78."""
    return (file.size // 57 + 1) * 78 + _PART_HEADER_BYTES


def download_headers(file: File) -> list[tuple[str, str]]:
    """A browser saves the file, and would run nothing in it even if it showed it."""
    file = labelled(file)
    inert = file.content_type.startswith(_INERT_TYPES) and quote(file.content_type) == file.content_type
    name = quote(file.filename, safe="")
    return [
        ("content-type", file.content_type if inert else UNKNOWN_TYPE),
        ("content-disposition", f"attachment; filename=\"{name}\"; filename*=UTF-8''{name}"),
        ("content-security-policy", "default-src 'none'; sandbox"),
        ("referrer-policy", "no-referrer"),
        ("x-robots-tag", "noindex"),
    ]
