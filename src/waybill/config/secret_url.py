"""The address of a server, which may hold a login."""

from typing import Annotated
from urllib.parse import urlsplit

from pydantic import AfterValidator, SecretStr


def _is_http(url: SecretStr) -> SecretStr:
    try:
        parts = urlsplit(url.get_secret_value())
        usable = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:  # its text can quote part of a password
        usable = False
    if url and not usable:
        raise ValueError("write it like http://user:password@host:port/path, and percent-encode the password")
    return url


SecretUrl = Annotated[SecretStr, AfterValidator(_is_http)]
