"""`[providers.NAME]`"""

import ipaddress
import re
from email.headerregistry import Address
from email.utils import unquote
from pathlib import Path
from typing import Annotated, ClassVar, Literal, NamedTuple, Self
from urllib.parse import urlsplit

from pydantic import (
    ByteSize,
    ConfigDict,
    Field,
    PlainSerializer,
    PlainValidator,
    SecretStr,
    SerializeAsAny,
    field_validator,
    model_validator,
)
from pydantic.fields import FieldInfo
from standardwebhooks.webhooks import EmptyWebhookSecretError, Webhook

from waybill.config.values import PositiveDuration, Section, format_duration, parse_duration
from waybill.domain.attaching import DEFAULT_MAX_EMAIL_BYTES
from waybill.domain.headers import parse_mailbox

_DEFAULT_URLS = {"iresendly": "https://api.iresendly.com", "resend": "https://api.resend.com"}
# Limits that a host enforces and does not announce.
_KNOWN_LIMITS = {"smtp.office365.com": {"connections": 3, "rate": "30/m"}}
is_ehlo_name = re.compile(
    r"([A-Za-z0-9-]{1,63}\.){1,20}[A-Za-z][A-Za-z0-9-]{0,62}|\[(IPv6:)?[0-9A-Fa-f.:]+\]"
).fullmatch


class Rate(NamedTuple):
    count: int  # type: ignore[assignment]
    per_ms: int


def _parse_rate(given: object) -> Rate:
    found = re.fullmatch(r"\s*([1-9]\d{0,8})\s*/\s*([1-9]\d{0,4})?\s*([smhd])\s*", str(given), re.IGNORECASE)
    if found is None:
        raise ValueError(f"{given!r} is not a rate; write it like 10/s, 30/m, 100/5m or 500/h")
    return Rate(int(found[1]), parse_duration(f"{found[2] or 1}{found[3]}"))


def _format_rate(rate: Rate) -> str:
    return f"{rate.count}/{format_duration(rate.per_ms)}"


class ProviderSettings(Section):
    model_config = ConfigDict(hide_input_in_errors=True)
    addressed_by: ClassVar[Literal["email", "phone", ""]] = "email"  # what a queue's `to` holds

    kind: Literal["iresendly", "resend", "smtp"] = "iresendly"
    """The protocol."""
    url: str = ""
    """The API's base URL, by default the provider's own, or `smtp://` or `smtps://` and a host."""
    sender: str
    """The From of every email."""
    api_key: SecretStr = SecretStr("")
    """For an API. Best given in the environment, or in `api_key_file`."""
    api_key_file: Path | None = None
    """A file that holds the key, in place of `api_key`. A reload reads it again, so a key changes with no restart."""
    webhook_secret: SecretStr = SecretStr("")
    """The `whsec_` secret that signs the provider's feedback. Without it, webhooks are refused."""
    timeout: PositiveDuration = 15_000
    """The longest that one request, or one step of SMTP, may take. Each MB adds 8 s."""
    rate: Annotated[Rate, PlainValidator(_parse_rate), PlainSerializer(_format_rate)] | None = None
    """A limit on requests that the provider does not state, like `30/m`. Over SMTP a request is one email."""
    max_email_size: ByteSize = Field(default=ByteSize(DEFAULT_MAX_EMAIL_BYTES), ge=0, le=50_000_000)
    """The largest email, like `10MB`, with its files in base64. Files that do not fit go as links."""
    ca_file: Path | None = None
    """The authority to trust in place of the public ones."""
    allow_plain_http: bool = False
    """Lets an API key or an SMTP password leave this machine unencrypted."""
    leave_to_others: float = Field(default=0, ge=0, lt=1)
    """The fraction of the account's rate limit to leave unused, for other programs."""
    daily_quota: int = Field(default=0, ge=0)
    """The plan's emails a day. Needed only for `daily_reserve`."""
    daily_reserve: int = Field(default=0, ge=0)
    """The last emails of `daily_quota`, which only emergencies may use."""
    username: str = ""
    """The SMTP login."""
    password: SecretStr = SecretStr("")
    """The SMTP password. Best given in the environment."""
    starttls: bool = True
    """Encrypts `smtp://`. Only a server on loopback, with no `ca_file`, may go without offering it."""
    connections: int = Field(default=4, ge=1, le=64)
    """SMTP connections for the whole account, across all workers. Of two or more, one is kept for emergencies."""
    data_timeout: PositiveDuration = 600_000
    """How long an SMTP server may take to answer once it has the whole email. If only `timeout` is set, it is that."""
    ehlo_name: str = ""
    """What Waybill calls itself to an SMTP server. By default this machine's full name, or else the sender's domain."""

    @property
    def is_email(self) -> bool:
        return self.addressed_by == "email"

    @property
    def is_live(self) -> bool:
        """Whether it can reach real people."""
        return self.kind == "smtp" or not self.on_loopback

    @property
    def address(self) -> str:
        """The URL, as it may be shown."""
        return self.url

    @property
    def account(self) -> object:
        """Equal for two providers that would fail together."""
        return self.url, self.api_key, self.username

    @property
    def dkim_selectors(self) -> tuple[str, ...]:
        return ("resend",) if self.kind == "resend" else ()

    @property
    def on_loopback(self) -> bool:
        host = urlsplit(self.url).hostname or ""
        try:
            return ipaddress.ip_address(host).is_loopback
        except ValueError:
            return host == "localhost"

    @model_validator(mode="before")
    @classmethod
    def _defaults(cls, given: object) -> object:
        """Those that depend on other settings."""
        if not isinstance(given, dict):
            return given
        url = given.get("url") or _DEFAULT_URLS.get(str(given.get("kind", "iresendly")), "")
        host = re.split(r"[:/]+", f"{url}:".lower())[1]
        patience = {"data_timeout": given["timeout"]} if "timeout" in given else {}
        return {**_KNOWN_LIMITS.get(host, {}), **patience, **given, "url": url}

    @field_validator("ehlo_name")
    @classmethod
    def _ehlo_name(cls, name: str) -> str:
        if name and not is_ehlo_name(name):
            raise ValueError(f"{name!r} is not a full host name; write it like forms.example.com")
        return name

    @field_validator("url")
    @classmethod
    def _url(cls, url: str) -> str:
        """No message repeats the URL, which may hold a password."""
        url = url.strip()
        if "@" in url:
            raise ValueError("the URL may not hold a login; use api_key, or username and password")
        if re.search(r"[^!-~]|[?#]", url):
            raise ValueError("the URL may hold only a scheme, an ASCII host, a port and a path")
        parts = urlsplit(url)
        if parts.port == 0:
            raise ValueError("the URL's port may not be 0")
        # A provider's docs show the address of the send route, which people paste whole.
        return parts.geturl().rstrip("/").removesuffix("/emails")

    @field_validator("sender")
    @classmethod
    def _sender(cls, sender: str) -> str:
        """Quotes the name where it must be, as in `Acme, Inc. <forms@example.com>`."""
        name, address = parse_mailbox(sender)
        if not address or re.search(r"[<>\x00-\x1f]", name):
            raise ValueError(f"{sender!r} is not a sender; write it like Acme Homes <forms@example.com>")
        local_part, _, domain = address.rpartition("@")
        return str(Address(unquote(name), local_part, domain))

    @field_validator("api_key")
    @classmethod
    def _api_key(cls, given: SecretStr) -> SecretStr:
        key = given.get_secret_value().strip()
        if re.search(r"[^!-~]", key):
            raise ValueError("the API key holds a space or a character that no key has; copy it again")
        return SecretStr(key)

    @field_validator("webhook_secret")
    @classmethod
    def _webhook_secret(cls, given: SecretStr) -> SecretStr:
        secret = given.get_secret_value().strip()
        try:
            if secret:
                Webhook(secret)
        except (ValueError, EmptyWebhookSecretError):
            raise ValueError("the webhook secret is not whsec_ and then base64; copy it again") from None
        return SecretStr(secret)

    @model_validator(mode="after")
    def _url_suits_the_kind(self) -> Self:
        url = urlsplit(self.url)
        if self.kind != "smtp" and (url.scheme not in ("http", "https") or not url.hostname):
            raise ValueError(f'kind "{self.kind}" needs a url like {_DEFAULT_URLS[self.kind]}')
        if self.kind == "smtp" and (url.scheme not in ("smtp", "smtps") or not url.hostname or url.path):
            raise ValueError('kind "smtp" needs a url like smtp://HOST:587 or smtps://HOST:465')
        if self.password and not self.username:
            raise ValueError("a password needs a username")
        return self

    @model_validator(mode="after")
    def _secrets_stay_private(self) -> Self:
        if self.on_loopback or self.allow_plain_http:
            return self
        if self.api_key and self.url.startswith("http:"):
            raise ValueError("the API key would travel unencrypted; use https://, or set allow_plain_http")
        if self.username and self.url.startswith("smtp:") and not self.starttls:
            raise ValueError("the password would travel unencrypted; use starttls, or set allow_plain_http")
        return self


def provider_settings(given: object) -> ProviderSettings:
    return ProviderSettings.model_validate(given)


def fields_of_every_kind() -> dict[str, FieldInfo]:
    return ProviderSettings.model_fields


AnyProvider = SerializeAsAny[ProviderSettings]
