"""Signed tokens, which let whoever holds a link do one thing."""

import hmac
from base64 import urlsafe_b64decode, urlsafe_b64encode
from collections.abc import Mapping

from waybill.domain.control import SigningKey

_MAC_BYTES = 16


def sign(keys: Mapping[str, SigningKey], purpose: str, payload: bytes) -> str:
    """A token that is safe in a URL. Anyone can read its payload."""
    return urlsafe_b64encode(_mac(keys[min(keys)], purpose, payload) + payload).decode().rstrip("=")


def verified(keys: Mapping[str, SigningKey], purpose: str, token: str) -> bytes | None:
    """The payload of a token that was signed for this purpose."""
    try:
        raw = urlsafe_b64decode(token + "==")
    except ValueError:
        return None
    mac, payload = raw[:_MAC_BYTES], raw[_MAC_BYTES:]
    genuine = any(hmac.compare_digest(mac, _mac(key, purpose, payload)) for key in keys.values())
    return payload if genuine else None


def _mac(key: SigningKey, purpose: str, payload: bytes) -> bytes:
    return hmac.digest(key.secret, b"%b\0%b" % (purpose.encode(), payload), "sha256")[:_MAC_BYTES]
