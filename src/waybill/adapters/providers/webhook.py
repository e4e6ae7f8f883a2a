"""A POST of JSON, signed as Standard Webhooks specifies, to a chat, a pager or any other system.

Every try has the delivery's id as its `webhook-id`, so a lost reply is tried again and the receiver drops the repeat.
"""

import re
from collections.abc import Mapping, Sequence
from datetime import UTC, datetime
from functools import lru_cache
from hashlib import sha256
from importlib.resources import files as package_files
from typing import Any, Literal, Self
from urllib.parse import urlsplit

import msgspec
from minijinja import Environment
from msgspec.structs import replace
from pydantic import Field, field_serializer, field_validator, model_validator
from standardwebhooks.webhooks import Webhook

from waybill.adapters.providers.email_parts import Files
from waybill.adapters.providers.feedback import StandardWebhookSettings
from waybill.adapters.providers.http import Transport
from waybill.adapters.providers.http_provider import JSON, HttpProvider, accepted, failure, is_success
from waybill.domain.content import Email
from waybill.domain.events import Reason
from waybill.domain.notices import SAMPLE, inert, notice_text
from waybill.domain.replies import Refusal, Reply
from waybill.domain.spelling import did_you_mean
from waybill.domain.tokens import token

_PAGERDUTY_URL = "https://events.pagerduty.com/v2/enqueue"
_HOSTS = {
    "slack": r"hooks\.slack(-gov)?\.com",
    "teams": r".+\.(logic\.azure|api\.powerplatform|webhook\.office)\.com",
    "pagerduty": r"events(\.eu)?\.pagerduty\.com",
}
_MAX_TEXT = 2_500  # Slack takes 3,000 characters in a block, and Teams 28 kB in all
_FUEL = 200_000
_TEMPLATE_FAILED = Refusal(reason=Reason.REJECTED, error_name="webhook_body_failed", ours=True)


class Settings(StandardWebhookSettings):
    addressed_by = ""
    login = "api_key and webhook_secret"

    url: str = Field(default="", repr=False)
    sender: str = ""
    template: Literal["json", "slack", "teams", "pagerduty"] = "json"
    """`webhook`: `json`, `slack`, `teams` or `pagerduty`. The default goes by the URL's host."""
    body: str = ""
    """`webhook`: a Jinja template of your own for the JSON, in place of `template`."""

    @property
    def address(self) -> str:
        """The rest of the URL is often a secret."""
        return "://".join(urlsplit(self.url)[:2])

    @field_serializer("url")
    def _published(self, _: str) -> str:
        return self.address

    @classmethod
    def defaults_for(cls, given: Mapping[str, Any]) -> Mapping[str, Any]:
        host = re.split(r"[:/]+", f"{given.get('url', '')}:".lower())[1]
        template = next((name for name, hosts in _HOSTS.items() if re.fullmatch(hosts, host)), "json")
        url = _PAGERDUTY_URL if given.get("template") == "pagerduty" else ""
        return {"template": template, "url": url, "max_email_size": 0}

    @field_validator("url")
    @classmethod
    def _url(cls, url: str) -> str:
        """Unlike an API's, it is used whole."""
        parts = urlsplit(url := url.strip())
        if "@" in parts.netloc or re.search(r"[^!-~]|#", url) or parts.port == 0:
            raise ValueError("the URL may hold no login, space or #; give a bearer token as api_key")
        return parts.geturl()

    @field_validator("sender")
    @classmethod
    def _sender(cls, sender: str) -> str:
        return sender

    @field_validator("body")
    @classmethod
    def _body_gives_json(cls, body: str) -> str:
        try:
            names = _engine(body).undeclared_variables_in_template("body")
            if body:
                _render(body, SAMPLE)
        except msgspec.DecodeError:
            raise ValueError("it does not give JSON; write {{ title }} with no quotes round it") from None
        except Exception as error:  # the engine's, or that of a string's method
            raise ValueError(f"it fails on a sample form: {str(error).splitlines()[0]}") from None
        known = {*SAMPLE, "title", "text", "range", "dict", "namespace"}
        if unknown := sorted(names - known):
            raise ValueError(f"{unknown[0]} is undefined. {did_you_mean(unknown[0], known)}".rstrip("."))
        return body

    @model_validator(mode="after")
    def _is_complete(self) -> Self:
        self.require_encryption(self.url, "what visitors write")
        if self.template == "pagerduty" and not (self.api_key or self.api_key_file):
            raise ValueError("PagerDuty needs api_key: the integration key of an Events API v2 integration")
        return self


class _Frozen(msgspec.Struct):
    id: str
    json: str  # empty if the template failed


class Provider(HttpProvider[Settings]):
    def __init__(self, settings: Settings, transport: Transport | None) -> None:
        super().__init__(settings, transport)
        endpoint = f"{self.traits.endpoint} {sha256(settings.url.encode()).hexdigest()[:12]}"
        self.traits = replace(self.traits, endpoint=endpoint, key_memory_ms=24 * 3_600_000)

    def freeze(self, emails: Sequence[Email]) -> bytes:
        (email,) = emails
        # Another producer's id may be unfit for a header.
        webhook_id = token(email.delivery_id) or sha256(email.delivery_id.encode()).hexdigest()
        return msgspec.json.encode(_Frozen(webhook_id, render_body(self.settings, email)))

    async def send(self, key: str, body: bytes, count: int, files: Files) -> Reply:
        frozen = msgspec.json.decode(body, type=_Frozen)
        if not frozen.json:
            return Reply(_TEMPLATE_FAILED)
        headers, json = dict(JSON), frozen.json
        if self.settings.template == "pagerduty":  # added only now, so that Kafka never holds it
            json = f'{{"routing_key":{msgspec.json.encode(self._key).decode()},{json[1:]}'
        elif self._key:
            headers["authorization"] = f"Bearer {self._key}"
        path = self.settings.url.removeprefix(self.settings.address)
        reply = await self._call("POST", path, headers | self._signed(frozen.id, json), json.encode())
        if isinstance(reply, Refusal):
            return Reply(reply)
        if is_success(reply):
            return Reply(accepted(reply, frozen.id))
        bad_key = reply.status == 400 and b"routing key" in reply.body.lower().replace(b"_", b" ")
        return Reply(failure(reply, "", Reason.ACCOUNT_FAULT if bad_key else None))

    def _signed(self, webhook_id: str, json: str) -> dict[str, str]:
        """A receiver refuses an old timestamp, so each try has its own."""
        now, secret = datetime.now(UTC), self.settings.webhook_secret.get_secret_value()
        headers = {"webhook-id": webhook_id, "webhook-timestamp": str(int(now.timestamp()))}
        return headers | (
            {"webhook-signature": Webhook(secret).sign(webhook_id, now, json)} if secret else {}
        )

    async def _try_key(self) -> Refusal | None:
        """Any request to the URL itself might page someone, so this asks only whether its host answers."""
        reply = await self._call("HEAD", "/", {})
        return reply if isinstance(reply, Refusal) else None


def render_body(settings: Settings, email: Email) -> str:
    """Empty if the site's own template fails on this form, which then fails alone."""
    assert email.variables is not None
    if not settings.body:
        return _render(_built_in(settings.template), email.variables)
    try:
        return _render(settings.body, email.variables)
    except Exception:  # its text can quote the form
        return ""


def _render(source: str, notice: Mapping[str, Any]) -> str:
    text = _engine(source).render_template(
        "body", **notice, title=inert(notice["subject"]), text=notice_text(notice, _MAX_TEXT)
    )
    return msgspec.json.format(text, indent=-1)


@lru_cache(maxsize=64)
def _engine(source: str) -> Environment:
    return Environment(
        templates={"body": source},
        filters={"inert": inert, "slack": _for_slack},
        fuel=_FUEL,
        auto_escape_callback=lambda _: "json",
        undefined_behavior="chainable",
    )


@lru_cache
def _built_in(template: str) -> str:
    return (package_files(__package__) / "webhook_templates" / f"{template}.jinja").read_text(
        encoding="utf-8"
    )


def _for_slack(text: str) -> str:
    """Its three control characters, in which mentions and links are written. They can outgrow a block."""
    return text.replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")[:3_000]
