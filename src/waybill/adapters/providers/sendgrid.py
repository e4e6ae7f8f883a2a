"""SendGrid's v3 Mail Send. A success is a 202 with no body, and spent credits are a 401."""

import time
from base64 import b64decode
from email.utils import parseaddr
from typing import TYPE_CHECKING, Any

import msgspec
from msgspec import Struct
from msgspec.structs import replace
from pydantic import SecretStr, field_validator

from waybill.adapters.providers import email_parts as parts
from waybill.adapters.providers.feedback import WRONGLY_SIGNED, UnixTime, decode, ref_of, secret_of
from waybill.adapters.providers.http import HttpReply
from waybill.adapters.providers.http_provider import (
    JSON,
    KeylessMailApi,
    accepted,
    failure,
    is_success,
    number_in,
    read_json,
)
from waybill.adapters.providers.mime import FrozenEmail
from waybill.config.providers import ProviderSettings
from waybill.domain.attaching import media_type
from waybill.domain.events import Reason
from waybill.domain.feedback import Callback, Report, UnverifiedWebhookError
from waybill.domain.replies import Processed, Refusal

if TYPE_CHECKING:
    from cryptography.hazmat.primitives.asymmetric.ec import EllipticCurvePublicKey

_SIGNED = "x-twilio-email-event-webhook-"
_FEEDBACK = {
    "delivered": "delivered",
    "deferred": "delayed",
    "bounce": "bounced",
    "spamreport": "complained",
    "dropped": "suppressed",
}


class Settings(ProviderSettings):
    defaults = {"url": "https://api.sendgrid.com", "connections": 16}
    size_limit = 30_000_000
    send_route = "/v3(/mail/send)?"
    dkim_selectors = ("s1",)

    @field_validator("webhook_secret")
    @classmethod
    def _is_verification_key(cls, key: SecretStr) -> SecretStr:
        if key:
            _public_key(key.get_secret_value())
        return key


class _Error(Struct):
    field: str | None = None


class _Errors(Struct):
    errors: list[_Error]


class _Scopes(Struct):
    scopes: list[str]


class Provider(KeylessMailApi[Settings]):
    async def _post(self, key: str, emails: list[FrozenEmail], files: parts.Files) -> Processed | Refusal:
        (frozen,) = emails
        reply = await self._ask("POST", "/v3/mail/send", msgspec.json.encode(_message(frozen, files)))
        if isinstance(reply, Refusal):
            return reply
        return (
            accepted(reply, reply.headers.get("x-message-id", "")) if reply.status == 202 else _failure(reply)
        )

    async def _try_key(self) -> Refusal | None:
        reply = await self._ask("GET", "/v3/scopes")
        if isinstance(reply, Refusal):
            return reply
        if not (is_success(reply) and (granted := read_json(reply, _Scopes))):
            return _failure(reply)
        may_not_send = Refusal(reason=Reason.ACCOUNT_FAULT, error_name="key_lacks_mail.send")
        return None if "mail.send" in granted.scopes else may_not_send

    async def _ask(self, method: str, path: str, body: bytes = b"") -> HttpReply | Refusal:
        return await self._call(method, path, {**JSON, "authorization": f"Bearer {self._key}"}, body)


def _message(frozen: FrozenEmail, files: parts.Files) -> dict[str, Any]:
    email = frozen.email
    bodies = {"text/plain": email.text, "text/html": email.html}
    message = {
        "personalizations": [
            _recipients({"to": email.to, "cc": parts.cc_of(email), "bcc": parts.bcc_of(email)})
        ],
        "from": _mailbox(frozen.sender),
        "reply_to_list": list(map(_mailbox, parts.reply_to_of(email))),
        "subject": email.subject,
        "content": [{"type": kind, "value": value} for kind, value in bodies.items() if value],
        "headers": parts.headers_of(email),
        "custom_args": parts.tags_of(email),
        "attachments": [
            # It refuses an attachment with no content.
            {"filename": file.filename, "content": content or b"\n", "type": media_type(file.content_type)}
            | ({"disposition": "inline", "content_id": content_id} if content_id else {})
            for file, content, content_id in parts.attachments_of(email, files)
        ],
        # A tracker would hold each link's token.
        "tracking_settings": {}
        if email.message
        else {"click_tracking": {"enable": False, "enable_text": False}},
    }
    return {name: value for name, value in message.items() if value}


def _recipients(lists: dict[str, tuple[str, ...]]) -> dict[str, list[dict[str, str]]]:
    """It refuses an email that names an address twice."""
    seen, once = set(), dict[str, list[dict[str, str]]]()
    for kind, mailboxes in lists.items():
        for mailbox in map(_mailbox, mailboxes):
            if mailbox["email"].lower() not in seen:
                seen.add(mailbox["email"].lower())
                once.setdefault(kind, []).append(mailbox)
    return once


def _mailbox(mailbox: str) -> dict[str, str]:
    name, address = parseaddr(mailbox)
    return {"email": address, "name": name} if name else {"email": address}


def _failure(reply: HttpReply) -> Refusal:
    if not (read := read_json(reply, _Errors)):
        return failure(reply, None)
    field = next((error.field for error in read.errors if error.field), "")
    refusal = failure(reply, field, Reason.ACCOUNT_FAULT if field.partition(".")[0] == "from" else None)
    if reply.status == 429 and (reset := number_in(reply.headers.get("x-ratelimit-reset"))):
        return replace(refusal, retry_after=refusal.retry_after or str(max(reset - int(time.time()), 1)))
    return refusal


class _Event(Struct):
    event: str
    timestamp: UnixTime
    sg_event_id: str = ""
    sg_message_id: str = ""
    email: str | None = None
    type: Any = ""
    delivery_id: Any = ""


def read_feedback(settings: Settings, callback: Callback) -> list[Report]:
    """It repeats a webhook for a day, so the signature's age says nothing. A repeat is the same event."""
    _verify(secret_of(settings), callback)
    return [
        Report(
            str(event.delivery_id),
            ref_of(event.sg_event_id),
            event.timestamp,
            event.sg_message_id.partition(".")[0],  # what follows differs for each recipient
            "failed" if event.type == "blocked" else _FEEDBACK[event.event],
            [event.email or ""],
        )
        for event in decode(callback.body, list[_Event])
        if event.event in _FEEDBACK
    ]


def _verify(key: str, callback: Callback) -> None:
    from cryptography.exceptions import InvalidSignature
    from cryptography.hazmat.primitives.asymmetric.ec import ECDSA
    from cryptography.hazmat.primitives.hashes import SHA256

    signature, timestamp = (callback.headers.get(_SIGNED + name, "") for name in ("signature", "timestamp"))
    try:
        _public_key(key).verify(b64decode(signature), timestamp.encode() + callback.body, ECDSA(SHA256()))
    except (InvalidSignature, ValueError):
        raise UnverifiedWebhookError(WRONGLY_SIGNED) from None


def _public_key(text: str) -> "EllipticCurvePublicKey":
    # Slow to load, and only SendGrid's feedback needs it.
    from cryptography.hazmat.primitives.asymmetric.ec import EllipticCurvePublicKey
    from cryptography.hazmat.primitives.serialization import load_der_public_key

    try:
        key = load_der_public_key(b64decode(text))
    except ValueError:
        key = None
    if not isinstance(key, EllipticCurvePublicKey):
        raise ValueError("it is not the verification key of a signed event webhook; copy it again")
    return key
