"""Mailgun, which is given the email as MIME. An account in its EU region needs `url = "https://api.eu.mailgun.net"`."""

import hmac
import re
import time
from collections.abc import Mapping
from typing import Any
from urllib.parse import quote

from msgspec import Struct, field

from waybill.adapters.providers import email_parts as parts
from waybill.adapters.providers.feedback import UnixTime, decode, ref_of, secret_of, verify_equal
from waybill.adapters.providers.http import HttpReply
from waybill.adapters.providers.http_provider import (
    KeylessMailApi,
    accepted,
    basic_auth,
    failure,
    is_success,
    read_json,
)
from waybill.adapters.providers.mime import FrozenEmail
from waybill.config.providers import ProviderSettings
from waybill.domain.events import Reason
from waybill.domain.feedback import Callback, Report, UnverifiedWebhookError
from waybill.domain.headers import parse_mailbox
from waybill.domain.replies import Processed, Refusal

_BOUNDARY = "=_form"  # "=_" occurs in neither quoted-printable nor base64
_MAX_SIGNATURE_AGE_S = 24 * 3600  # it goes on trying a webhook for eight hours
_blames_the_sender = re.compile(r"'?from'? parameter|domain \S+ is not allowed", re.IGNORECASE).match
_blames_the_day = re.compile(r"daily (request|message)? ?limit", re.IGNORECASE).search


class Settings(ProviderSettings):
    defaults = {"url": "https://api.mailgun.net", "connections": 16}
    size_limit = 25_000_000
    send_route = "/v3(/.*)?"
    login = "domain and api_key"

    domain: str = ""
    """`mailgun`: the sending domain, if it is not that of `sender`."""


class _Answer(Struct):
    id: str = ""
    message: str = ""


class Provider(KeylessMailApi[Settings]):
    @property
    def _domain(self) -> str:
        return quote(
            self.settings.domain or parse_mailbox(self.settings.sender)[1].rpartition("@")[2], safe=""
        )

    async def _post(self, key: str, emails: list[FrozenEmail], files: parts.Files) -> Processed | Refusal:
        (frozen,) = emails
        fields = {
            "to": ",".join(parts.envelope_of(frozen.email)),
            **{f"v:{name}": value for name, value in parts.tags_of(frozen.email).items()},
            **(
                {} if frozen.email.message else {"o:tracking-clicks": "no"}
            ),  # a tracker would hold each link's token
        }
        reply = await self._post_form(fields, await frozen.mime(key, files))
        if isinstance(reply, Refusal):
            return reply
        answer = read_json(reply, _Answer) if is_success(reply) else None
        return accepted(reply, _id_of(answer.id)) if answer and answer.id else _failure(reply)

    async def _try_key(self) -> Refusal | None:
        """A domain's sending key may read nothing. So it posts a form with no recipient and no message, which
        gets a 400 only with a good key and domain."""
        reply = await self._post_form({"o:testmode": "yes"}, b"")
        if isinstance(reply, Refusal):
            return reply
        refusal = _failure(reply)
        return None if refusal.reason is Reason.REJECTED else refusal

    async def _post_form(self, fields: Mapping[str, str], message: bytes) -> HttpReply | Refusal:
        import httpx  # slow to load, and reading the settings needs none of it

        headers = {"content-type": f'multipart/form-data; boundary="{_BOUNDARY}"'}
        form: dict[str, Any] = {name: (None, value.encode()) for name, value in fields.items()}
        form |= {"message": ("message.mime", message)} if message else {}
        body = httpx.Request("POST", self.settings.url, headers=headers, files=form).read()
        login = {"authorization": basic_auth("api", self._key)}
        return await self._call("POST", f"/v3/{self._domain}/messages.mime", headers | login, body)


def _id_of(message_id: str) -> str:
    """Less its domain, since the audit keeps nothing that looks like an address."""
    return message_id.lstrip("<").partition("@")[0]


def _failure(reply: HttpReply) -> Refusal:
    """A 401's body is a bare string."""
    words = (read_json(reply, _Answer) or _Answer()).message
    if not words:
        return failure(reply, None)
    if reply.status in (403, 429) and _blames_the_day(words):
        return failure(reply, "", Reason.DAILY_QUOTA)
    return failure(
        reply, "", Reason.ACCOUNT_FAULT if reply.status == 400 and _blames_the_sender(words) else None
    )


class _Signature(Struct):
    timestamp: str | int = ""
    token: str = ""
    signature: str = ""


class _Signed(Struct):
    signature: _Signature = field(default_factory=_Signature)


class _Message(Struct):
    headers: dict[str, Any] = {}


class _Event(Struct, rename="kebab"):
    event: str
    timestamp: UnixTime
    id: str = ""
    severity: str = ""
    reason: str = ""
    recipient: str = ""
    message: _Message = field(default_factory=_Message)
    user_variables: dict[str, Any] | list[Any] = {}  # an empty one can come as a list


class _Webhook(Struct, rename="kebab"):
    event_data: _Event


def read_feedback(settings: Settings, callback: Callback) -> list[Report]:
    """The signature covers only a time and a token. The token is the event's id, so that it counts once."""
    secret, signed = secret_of(settings), decode(callback.body, _Signed).signature
    expected = hmac.digest(secret.encode(), f"{signed.timestamp}{signed.token}".encode(), "sha256").hex()
    verify_equal(signed.signature, expected)
    if (
        not str(signed.timestamp).isdecimal()
        or abs(time.time() - int(signed.timestamp)) > _MAX_SIGNATURE_AGE_S
    ):
        raise UnverifiedWebhookError(
            "The webhook is stale: it was not signed within a day of this machine's clock."
        )
    event = decode(callback.body, _Webhook).event_data
    if not (feedback := _feedback(event)) or isinstance(event.user_variables, list):
        return []
    delivery_id = str(event.user_variables.get("delivery_id", ""))
    message_id = _id_of(str(event.message.headers.get("message-id", "")))
    return [
        Report(delivery_id, ref_of(signed.token), event.timestamp, message_id, feedback, [event.recipient])
    ]


def _feedback(event: _Event) -> str | None:
    if event.event != "failed":
        return {"delivered": "delivered", "complained": "complained", "rejected": "failed"}.get(event.event)
    if event.severity == "temporary":
        return "delayed"
    if event.reason.startswith("suppress"):
        return "suppressed"
    return "failed" if event.reason in ("old", "espblock", "blacklisted") else "bounced"
