"""Signed tokens, which let whoever holds a link do one thing."""

import hmac
from base64 import urlsafe_b64decode, urlsafe_b64encode
from collections.abc import Mapping
from hashlib import blake2b
from typing import NamedTuple

from waybill.domain.content import File
from waybill.domain.control import SigningKey
from waybill.domain.events import DeliveryRequested
from waybill.domain.holds import DAY_MS

FILES_PATH = "/files/"
ACK_PATH = "/ack/"
LOOK_UP_PATH = "/emails/"  # on the admin listener

_MAC_BYTES = 16
_WEEK_MS = 7 * DAY_MS
_SHORTEST_LIFE_MS = 5 * _WEEK_MS
"""Of an acknowledgement link. Its page shows no content, and a repair can take weeks to be done."""


class FileLink(NamedTuple):
    """All that is needed to serve one file of one delivery."""

    delivery_id: str
    accepted_at: int
    file: File


class AckLink(NamedTuple):
    """All that is needed to acknowledge a form from the email of one of its deliveries."""

    delivery_id: str
    case_id: str  # the form's first delivery, which may be this one
    queue: str
    reference: str
    counts_from: int
    shard: int

    def has_expired(self, now: int, retention_ms: int) -> bool:
        return now - self.counts_from >= max(retention_ms, _SHORTEST_LIFE_MS)


def file_url(public_url: str, keys: Mapping[str, SigningKey], link: FileLink) -> str:
    file = link.file
    parts = (link.delivery_id, link.accepted_at, file.size, file.sha256, file.filename)
    return public_url + FILES_PATH + sign(keys, "file", _joined(parts))


def read_file_token(keys: Mapping[str, SigningKey], token: str) -> FileLink | None:
    if (payload := verified(keys, "file", token)) is None:
        return None
    delivery_id, accepted_at, size, sha256, filename = payload.decode()[:-1].split("\0", 4)
    return FileLink(delivery_id, int(accepted_at), File(filename, "", int(size), sha256))


def ack_url(
    public_url: str, keys: Mapping[str, SigningKey], pinned: DeliveryRequested, shard: int, now: int = 0
) -> str:
    """It names the shard, so that the page works while the audit is down. Its life starts later by each whole
    week that the email has waited, so an email that is rendered again under its key keeps its bytes."""
    due_at = max(pinned.at, pinned.send_at)
    waited = max(0, now - due_at) // _WEEK_MS * _WEEK_MS
    parts = (
        pinned.delivery_id,
        pinned.case_id,
        pinned.queue,
        pinned.reference,
        due_at + max(waited, pinned.acknowledge_within_ms),
        shard,
    )
    return public_url + ACK_PATH + sign(keys, "ack", _joined(parts))


def read_ack_token(keys: Mapping[str, SigningKey], token: str) -> AckLink | None:
    parts = (verified(keys, "ack", token) or b"").decode()[:-1].split("\0")
    if len(parts) != len(AckLink._fields):  # another producer's id can hold anything
        return None
    delivery_id, case_id, queue, reference, counts_from, shard = parts
    return AckLink(delivery_id, case_id or delivery_id, queue, reference, int(counts_from), int(shard))


def look_up_token(keys: Mapping[str, SigningKey], sender: str, email_id: str) -> str:
    """Intake's word to admin that this sender asks about that email."""
    return sign(keys, "look-up", _joined((sender, email_id)))


def read_look_up_token(keys: Mapping[str, SigningKey], token: str) -> list[str] | None:
    payload = verified(keys, "look-up", token)
    return payload.decode()[:-1].split("\0", 1) if payload else None


def _joined(parts: tuple[object, ...]) -> bytes:
    """It ends in a zero byte, and so its token in a letter: a mail reader leaves a last `-` out of a link."""
    return ("%s\0" * len(parts) % parts).encode()


def probe_link(public_url: str, keys: Mapping[str, SigningKey]) -> str:
    """One that names no file. It gets a 204 only from an intake that has these keys."""
    return public_url + FILES_PATH + sign(keys, "probe", b"")


def is_probe(keys: Mapping[str, SigningKey], token: str) -> bool:
    return verified(keys, "probe", token) is not None


def sign(keys: Mapping[str, SigningKey], purpose: str, payload: bytes) -> str:
    """A token that is safe in a URL. Anyone can read its payload."""
    return _encode(_mac(keys[min(keys)], purpose, payload) + payload)


def verified(keys: Mapping[str, SigningKey], purpose: str, token: str) -> bytes | None:
    """The payload of a token that was signed for this purpose."""
    try:
        raw = urlsafe_b64decode(token + "==")
    except ValueError:
        return None
    mac, payload = raw[:_MAC_BYTES], raw[_MAC_BYTES:]
    genuine = any(hmac.compare_digest(mac, _mac(key, purpose, payload)) for key in keys.values())
    return payload if genuine and _encode(raw) == token else None


def _encode(raw: bytes) -> str:
    return urlsafe_b64encode(raw).decode().rstrip("=")


def _mac(key: SigningKey, purpose: str, payload: bytes) -> bytes:
    """Keyed BLAKE2 takes a third of HMAC's time, and every staff email has a link."""
    return blake2b(b"%b\0%b" % (purpose.encode(), payload), key=key.secret, digest_size=_MAC_BYTES).digest()
