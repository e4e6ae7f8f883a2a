"""`[senders.NAME]`"""

from pathlib import Path
from typing import Annotated

from pydantic import AfterValidator, SecretStr

from waybill.config.values import Name, Section, Several
from waybill.domain.headers import ascii_address


def _domain(text: str) -> str:
    if address := ascii_address(f"a@{text.strip()}"):
        return address.partition("@")[2].lower()
    raise ValueError(f"{text!r} is not a domain; write it like example.com")


class SenderSettings(Section):
    queue: Name
    """The queue that its emails go through."""
    api_key: SecretStr = SecretStr("")
    """Its bearer token for `POST /emails`. Only intake needs it. Without one, only the library can send."""
    api_key_file: Path | None = None
    """A file that holds the key."""
    domains: Several[Annotated[str, AfterValidator(_domain)]] = []
    """The domains that its `from` may have. The default is that of the `sender` of its queue's provider."""
