"""`[providers.NAME]`: the settings that every kind has. A kind's own are in its file in `adapters/providers/`."""

import ipaddress
import re
from collections.abc import Mapping
from email.headerregistry import Address
from email.utils import unquote
from importlib import import_module
from pathlib import Path
from types import ModuleType
from typing import Annotated, Any, ClassVar, Literal, NamedTuple, Self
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

from waybill.config.values import PositiveDuration, Section, format_duration, parse_duration
from waybill.domain.attaching import DEFAULT_MAX_EMAIL_BYTES
from waybill.domain.headers import parse_mailbox
from waybill.domain.spelling import did_you_mean

KINDS = (
    *("iresendly", "resend", "smtp", "postmark", "ses", "sendgrid", "mailgun", "microsoft"),
    *("webhook", "twilio"),
)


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


def is_loopback(url: str) -> bool:
    host = urlsplit(url).hostname or ""
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


class ProviderSettings(Section):
    model_config = ConfigDict(hide_input_in_errors=True, defer_build=True)

    addressed_by: ClassVar[Literal["email", "phone", ""]] = "email"  # what a queue's `to` holds
    defaults: ClassVar[Mapping[str, Any]] = {}  # a kind's own, for the settings below
    size_limit: ClassVar[int] = 50_000_000  # the largest email that the service takes
    send_route: ClassVar[str] = "/emails"  # a pattern: people paste it with the URL, as the docs show it
    login: ClassVar[str] = "api_key"  # the settings to look at when the account is refused
    dkim_selectors: ClassVar[tuple[str, ...]] = ()  # where the service uses the same for every customer

    kind: str = "iresendly"
    """`iresendly`, `resend`, `smtp`, `postmark`, `ses`, `sendgrid`, `mailgun`, `microsoft`, `webhook` or `twilio`."""
    url: str = ""
    """The API's base URL, by default the provider's own; `smtp://` or `smtps://` and a host; or a webhook's URL."""
    sender: str
    """The From of every email, or the number that texts come from. A webhook needs none."""
    api_key: SecretStr = SecretStr("")
    """An API's key, token or secret. Best given in the environment, or in `api_key_file`."""
    api_key_file: Path | None = None
    """A file that holds the key, in place of `api_key`. A reload reads it again, so a key changes with no restart."""
    webhook_secret: SecretStr = SecretStr("")
    """Verifies the provider's feedback, which is refused without it. For a webhook, it signs what Waybill sends."""
    timeout: PositiveDuration = 15_000
    """The longest that one request, or one step of SMTP, may take. Each MB adds 8 s."""
    rate: Annotated[Rate, PlainValidator(_parse_rate), PlainSerializer(_format_rate)] | None = None
    """A limit on requests that the provider does not state, like `30/m`. Over SMTP a request is one email."""
    connections: int = Field(default=4, ge=1, le=64)
    """Requests at once, across all workers, with one kept for emergencies. `iresendly` and `resend` need no limit."""
    max_email_size: ByteSize = Field(default=ByteSize(DEFAULT_MAX_EMAIL_BYTES), ge=0)
    """The largest email, like `10MB`, with its files in base64. Files that do not fit go as links."""
    ca_file: Path | None = None
    """The authority to trust in place of the public ones."""
    allow_plain_http: bool = False
    """Lets a key, a password or a webhook's forms leave this machine unencrypted."""
    leave_to_others: float = Field(default=0, ge=0, lt=1)
    """The fraction of the account's rate limit to leave unused, for other programs."""
    daily_quota: int = Field(default=0, ge=0)
    """The plan's emails a day. The reserves are parts of it."""
    daily_reserve: int = Field(default=0, ge=0)
    """The last emails of `daily_quota`, which only emergencies may use."""
    staff_reserve: int | None = Field(default=None, ge=0)
    """Emails a day that receipts and the send API leave for staff. Default: half the quota after `daily_reserve`."""

    @property
    def is_email(self) -> bool:
        return self.addressed_by == "email"

    @property
    def on_loopback(self) -> bool:
        return is_loopback(self.url)

    @property
    def is_live(self) -> bool:
        """Whether it can reach real people."""
        return not self.on_loopback

    @property
    def address(self) -> str:
        """The URL, as it may be shown."""
        return self.url

    @property
    def account(self) -> object:
        """Equal for two providers that would fail together."""
        return self.url, self.api_key

    @classmethod
    def defaults_for(cls, given: Mapping[str, Any]) -> Mapping[str, Any]:
        """A kind overrides this where a default depends on another setting."""
        return cls.defaults

    @model_validator(mode="before")
    @classmethod
    def _with_defaults(cls, given: object) -> object:
        if not isinstance(given, dict):
            return given
        defaults = {"max_email_size": min(cls.size_limit, DEFAULT_MAX_EMAIL_BYTES), **cls.defaults_for(given)}
        return {**defaults, **given, "url": given.get("url") or defaults.get("url", "")}

    @field_validator("kind")
    @classmethod
    def _kind(cls, kind: str) -> str:
        if kind not in KINDS:
            raise ValueError(f"there is no kind named {kind!r}. {did_you_mean(kind, KINDS)}".rstrip("."))
        return kind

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
        return re.sub(f"(?:{cls.send_route})$", "", parts.geturl().rstrip("/"))

    @field_validator("sender")
    @classmethod
    def _sender(cls, sender: str) -> str:
        """Quotes the name where it must be, as in `Acme, Inc. <forms@example.com>`."""
        name, address = parse_mailbox(sender)
        if not address or re.search(r"[<>\x00-\x1f]", name):
            raise ValueError(f"{sender!r} is not a sender; write it like Acme Homes <forms@example.com>")
        local_part, _, domain = address.rpartition("@")
        return str(Address(unquote(name), local_part, domain))

    @field_validator("api_key", "webhook_secret", "session_token", check_fields=False)
    @classmethod
    def _secret(cls, given: SecretStr) -> SecretStr:
        secret = given.get_secret_value().strip()
        if re.search(r"[^!-~]", secret):
            raise ValueError("it holds a space or a character that no key has; copy it again")
        return SecretStr(secret)

    @field_validator("max_email_size")
    @classmethod
    def _max_email_size(cls, size: ByteSize) -> ByteSize:
        if size > cls.size_limit:
            raise ValueError(f"this kind takes {cls.size_limit // 1_000_000}MB at most")
        return size

    @model_validator(mode="after")
    def _url_suits_the_kind(self) -> Self:
        url = urlsplit(self.url)
        if url.scheme not in ("http", "https") or not url.hostname:
            raise ValueError(
                f'kind "{self.kind}" needs a url like {self.defaults.get("url", "https://HOST")}'
            )
        if self.api_key:
            self.require_encryption(self.url, "the API key")
        return self

    def require_encryption(self, url: str, what: str) -> None:
        if url.startswith("http:") and not (is_loopback(url) or self.allow_plain_http):
            raise ValueError(f"{what} would travel unencrypted; use https://, or set allow_plain_http")


def module_of(kind: str) -> ModuleType:
    """It has a `Settings`, a `Provider` and, if the service gives feedback, a `read_feedback`.
    Loaded by name, so that a site pays only for the kinds that it uses."""
    return import_module(f"waybill.adapters.providers.{kind}")


def provider_settings(given: object) -> ProviderSettings:
    """As an instance of its kind's own `Settings`."""
    kind = given.get("kind", KINDS[0]) if isinstance(given, dict) else None
    model: type[ProviderSettings] = module_of(kind).Settings if kind in KINDS else ProviderSettings
    if isinstance(given, dict) and (unknown := given.keys() - model.model_fields.keys()):
        # The environment may change the kind, as for a trial, and leave the file's own settings behind.
        of_other_kinds = unknown & fields_of_every_kind().keys()
        if of_other_kinds and "kind" not in given:
            raise ValueError(f"{min(of_other_kinds)} is not a setting of the default kind, {kind}; set kind")
        given = {name: value for name, value in given.items() if name not in of_other_kinds}
    return model.model_validate(given)


def fields_of_every_kind() -> dict[str, FieldInfo]:
    fields = dict(ProviderSettings.model_fields)
    for kind in KINDS:
        fields |= {
            name: each for name, each in module_of(kind).Settings.model_fields.items() if name not in fields
        }
    return fields


AnyProvider = Annotated[SerializeAsAny[ProviderSettings], PlainValidator(provider_settings)]
