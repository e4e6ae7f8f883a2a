"""Amazon SES, by its v2 API. An error's type says more than its status, and feedback comes through SNS."""

import hmac
import re
from collections.abc import Mapping
from datetime import UTC, datetime
from hashlib import sha256
from typing import Any
from urllib.parse import quote, urlsplit

import msgspec
import structlog
from msgspec import Struct
from pydantic import Field, SecretStr

from waybill.adapters.providers import email_parts as parts
from waybill.adapters.providers.feedback import decode, ref_of, verify_password
from waybill.adapters.providers.http import HttpReply
from waybill.adapters.providers.http_provider import (
    JSON,
    KeylessMailApi,
    accepted,
    failure,
    is_success,
    read_json,
)
from waybill.adapters.providers.mime import DELIVERY_HEADER, FrozenEmail, mailbox_header
from waybill.config.providers import ProviderSettings
from waybill.domain.events import Reason
from waybill.domain.feedback import Callback, Report
from waybill.domain.replies import Processed, Refusal

_ACCOUNT_FAULTS = ("AccountSuspended", "SendingPaused", "MailFromDomainNotVerified", "NotFound")
_LIMITS = ("TooManyRequests", "LimitExceeded", "Throttling")
_is_tag = re.compile(r"[A-Za-z0-9_-]{1,256}").fullmatch
_FEEDBACK = {
    "Delivery": "delivered",
    "DeliveryDelay": "delayed",
    "Bounce": "bounced",
    "Complaint": "complained",
    "Reject": "failed",
}

logger = structlog.get_logger()


class Settings(ProviderSettings):
    size_limit = 40_000_000
    send_route = "/v2/email/outbound-emails"
    login = "region, access_key_id and api_key"

    region: str = Field(pattern=r"^[a-z0-9-]+$")
    """`ses`: the AWS region, like `eu-west-2`."""
    access_key_id: str = Field(pattern=r"^\w+$")
    """`ses`: the id of an IAM access key. Its secret is `api_key`."""
    session_token: SecretStr = SecretStr("")
    """`ses`: the token of a temporary key. Waybill does not renew it. Best given in the environment."""
    configuration_set: str = ""
    """`ses`: the configuration set that publishes feedback, unless it is the identity's default."""

    @classmethod
    def defaults_for(cls, given: Mapping[str, Any]) -> Mapping[str, Any]:
        return {"url": f"https://email.{given.get('region')}.amazonaws.com", "connections": 8}


class _Answer(Struct, rename="pascal"):
    message_id: str = ""
    sending_enabled: bool | None = None


class Provider(KeylessMailApi[Settings]):
    async def _post(self, key: str, emails: list[FrozenEmail], files: parts.Files) -> Processed | Refusal:
        (frozen,) = emails
        tags = parts.tags_of(frozen.email).items()
        request = {
            "FromEmailAddress": mailbox_header(frozen.sender).replace("\n", ""),
            "Destination": {"ToAddresses": parts.envelope_of(frozen.email)},  # the headers say who is shown
            "Content": {"Raw": {"Data": await frozen.mime(key, files)}},
            "EmailTags": [{"Name": name, "Value": value} for name, value in tags if _is_tag(value)],
            "ConfigurationSetName": self.settings.configuration_set,
        }
        body = msgspec.json.encode({name: value for name, value in request.items() if value})
        reply = await self._signed_call("POST", "/v2/email/outbound-emails", body)
        if isinstance(reply, Refusal):
            return reply
        answer = read_json(reply, _Answer) if is_success(reply) else None
        return (
            accepted(reply, answer.message_id)
            if answer and answer.message_id
            else _failure(reply, frozen.address)
        )

    async def _try_key(self) -> Refusal | None:
        reply = await self._signed_call("GET", "/v2/email/account", b"")
        if isinstance(reply, Refusal):
            return reply
        answer = read_json(reply, _Answer) if is_success(reply) else None
        if answer and answer.sending_enabled is not None:
            return (
                None
                if answer.sending_enabled
                else Refusal(reason=Reason.ACCOUNT_FAULT, error_name="SendingPaused")
            )
        refusal = _failure(reply, "")
        return (
            None if refusal.error_name == "AccessDenied" else refusal
        )  # a key that is known, and may only send

    async def _signed_call(self, method: str, path: str, body: bytes) -> HttpReply | Refusal:
        signed = signature_headers(self.settings, method, path, body, datetime.now(UTC))
        return await self._call(method, path, JSON | signed, body)


def signature_headers(
    settings: Settings, method: str, path: str, body: bytes, now: datetime
) -> dict[str, str]:
    """Signature Version 4. AWS's own signer needs Python 3.12, and botocore is larger than all of Waybill."""
    url, stamp = urlsplit(settings.url + path), now.strftime("%Y%m%dT%H%M%SZ")
    headers = {"host": url.netloc, "x-amz-date": stamp}
    if settings.session_token:
        headers["x-amz-security-token"] = settings.session_token.get_secret_value()
    lines, names = "".join(f"{name}:{value}\n" for name, value in headers.items()), ";".join(headers)
    request = "\n".join([method, quote(url.path), "", lines, names, sha256(body).hexdigest()])
    scope = [stamp[:8], settings.region, "ses", "aws4_request"]
    text = "\n".join(["AWS4-HMAC-SHA256", stamp, "/".join(scope), sha256(request.encode()).hexdigest()])
    key = f"AWS4{settings.api_key.get_secret_value()}".encode()
    for step in [*scope, text]:
        key = hmac.digest(key, step.encode(), "sha256")
    credential = "/".join([settings.access_key_id, *scope])
    authorization = f"AWS4-HMAC-SHA256 Credential={credential}, SignedHeaders={names}, Signature={key.hex()}"
    return headers | {"authorization": authorization}


def _failure(reply: HttpReply, sender: str) -> Refusal:
    error = read_json(reply, dict[str, Any]) or {}
    named = reply.headers.get("x-amzn-errortype") or str(error.get("__type") or error.get("code") or "")
    name = named.partition(":")[0].rpartition("#")[2].removesuffix("Exception")
    words = str(error.get("message") or error.get("Message") or "").lower()
    reason = None
    if name in _LIMITS:  # one error for both, and only its words tell them apart
        reason = Reason.DAILY_QUOTA if "daily" in words else Reason.RATE_LIMITED
    elif name in _ACCOUNT_FAULTS or (
        name == "MessageRejected" and "not verified" in words and sender.lower() in words
    ):
        reason = Reason.ACCOUNT_FAULT
    return failure(reply, name or None, reason)


class _Envelope(Struct, rename="pascal"):
    type: str
    message_id: str
    timestamp: datetime
    message: str = ""
    topic_arn: str = ""
    token: str = ""


class _Recipient(Struct, rename="camel"):
    email_address: str


class _Detail(Struct, rename="camel"):
    bounce_type: str = ""
    recipients: list[str] = []
    bounced_recipients: list[_Recipient] = []
    complained_recipients: list[_Recipient] = []
    delayed_recipients: list[_Recipient] = []


class _Mail(Struct, rename="camel"):
    message_id: str = ""
    tags: dict[str, list[str]] = {}
    headers: list[dict[str, str]] = []

    @property
    def delivery_id(self) -> str:
        """A configuration set's events have the tags. An identity's notifications have at most the headers."""
        named = (each.get("value", "") for each in self.headers if each.get("name") == DELIVERY_HEADER)
        return next(iter(self.tags.get("delivery_id") or named), "")


class _Event(Struct, rename="camel"):
    event_type: str = ""
    notification_type: str = ""
    mail: _Mail = msgspec.field(default_factory=_Mail)
    delivery: _Detail | None = None
    delivery_delay: _Detail | None = None
    bounce: _Detail | None = None
    complaint: _Detail | None = None


def read_feedback(settings: Settings, callback: Callback) -> list[Report]:
    """SNS signs for any AWS customer's topic, so it is the password in the subscription's URL that proves it ours."""
    verify_password(settings, callback)
    envelope = decode(callback.body, _Envelope)
    if envelope.type == "SubscriptionConfirmation":
        # Waybill calls no URL that a request gives it.
        command = f"aws sns confirm-subscription --topic-arn {envelope.topic_arn} --token {envelope.token}"
        logger.warning("ses_feedback_awaits_confirmation", run=command)
    if envelope.type != "Notification" or not envelope.message.startswith("{"):
        return []
    event = decode(envelope.message, _Event)
    if not (feedback := _FEEDBACK.get(event.event_type or event.notification_type)):
        return []
    detail = event.delivery or event.delivery_delay or event.bounce or event.complaint or _Detail()
    if feedback == "bounced" and detail.bounce_type != "Permanent":
        feedback = "failed"  # SES has given up, but the address may work another day
    named = detail.bounced_recipients + detail.complained_recipients + detail.delayed_recipients
    recipients = detail.recipients + [each.email_address for each in named]
    at, mail = envelope.timestamp.timestamp(), event.mail
    return [
        Report(mail.delivery_id, ref_of(envelope.message_id, each), at, mail.message_id, feedback, [each])
        for each in recipients or [""]
    ]
