"""`[intake]`"""

import re
from ipaddress import ip_network
from typing import Annotated
from urllib.parse import urlsplit

from pydantic import AfterValidator, Field, SecretStr

from waybill.config.values import Listen, PositiveDuration, Section, Several
from waybill.domain.origins import origin_of

SAMPLE_PHONE = "555-0100"
"""What `init` writes. It reaches nobody, so a live site's pages leave it out."""


def _origin(text: str) -> str:
    origin = origin_of(text.strip())
    if not origin or urlsplit(text.strip()).path.strip("/"):
        raise ValueError(f"{text!r} is not an origin; write it like https://www.example.com, with no path")
    return origin


def _network(text: str) -> str:
    try:
        return str(ip_network(text.strip(), strict=False))
    except ValueError:
        raise ValueError(f"{text!r} is not an IP address or range; write it like 10.0.0.0/8") from None


def _verifier(url: str) -> str:
    if not origin_of(url).startswith("https:") and urlsplit(url).hostname not in ("127.0.0.1", "::1"):
        raise ValueError("the secret is sent there, so it must start with https://")
    return url


def _public_url(text: str) -> str:
    url = text.strip().rstrip("/")
    if url and not (origin_of(url) and re.fullmatch(r"[\w:/.~%\[\]-]+", url, re.ASCII)):
        raise ValueError(f"{text!r} is not a site's address; write it like https://forms.example.com")
    if "/forms/" in urlsplit(url).path:
        raise ValueError(f"{text!r} is a form's address; leave out /forms/ and what follows it")
    return url


class SpamCheckSettings(Section):
    secret: SecretStr = SecretStr("")
    """The widget's secret key. Setting it turns the check on."""
    url: Annotated[str, AfterValidator(_verifier)] = (
        "https://challenges.cloudflare.com/turnstile/v0/siteverify"
    )
    """Where a token is verified."""
    min_score: float = Field(default=0.5, ge=0, le=1)
    """The lowest reCAPTCHA v3 score that passes."""


class IntakeSettings(Section):
    listen: Listen = "127.0.0.1:8080"
    """Where forms are posted."""
    public_url: Annotated[str, AfterValidator(_public_url)] = ""
    """Intake's public address, used for links in mail. Until the site is live, the default is `listen`."""
    admin_url: Annotated[str, AfterValidator(_public_url)] = ""
    """Where intake reaches `admin`, to answer `GET /emails/{id}`. The default is `admin.listen`."""
    rate_limit: int = Field(default=60, ge=0)
    """Submissions a minute from one address; 0 is off."""
    trusted_proxies: Several[Annotated[str, AfterValidator(_network)]] = []
    """Addresses or ranges whose `X-Forwarded-For` is believed."""
    allowed_origins: Several[Annotated[str, AfterValidator(_origin)]] = []
    """Your sites. `_next` may lead to them, and once any is listed, only their scripts may post."""
    emergency_phone: str = Field(default="", max_length=100)
    """Your on-call number. Visitors see it on every page, and at the top after an emergency."""
    timeout: PositiveDuration = 30_000
    """How long a visitor may take over a request's headers, or stall in its body."""
    spam_check: SpamCheckSettings = SpamCheckSettings()
