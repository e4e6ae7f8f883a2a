"""Postmark. A batch is a 200 with a result for each email, and most faults of the account are inside a 422."""

import re
from datetime import datetime
from typing import Any

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from waybill.adapters.providers import email_parts as parts
from waybill.adapters.providers.feedback import decode, ref_of, verify_password
from waybill.adapters.providers.http import HttpReply, Transport
from waybill.adapters.providers.http_provider import (
    JSON,
    KeylessMailApi,
    failure,
    is_success,
    read_json,
    refusal_for,
    unreadable,
)
from waybill.adapters.providers.mime import FrozenEmail
from waybill.config.providers import ProviderSettings
from waybill.domain.attaching import full_type
from waybill.domain.events import Reason
from waybill.domain.feedback import Callback, Report
from waybill.domain.replies import Processed, Refusal, Verdict
from waybill.domain.tokens import token

_MAX_BATCH = 20  # it takes 500, but a lost reply leaves every one of them to a person
_ACCOUNT_CODES = (10, 405, 412, 413, 1235, 1236)  # the token, credits, approval, and the stream
_SENDER_CODES = (400, 401)  # its signature
_INACTIVE_RECIPIENT = 406
_names_the_sender = re.compile(r"(Invalid|Error parsing) 'From'").match
_BOUNCES = {
    **dict.fromkeys(("Transient", "DnsError"), "delayed"),
    **dict.fromkeys(("HardBounce", "BadEmailAddress"), "bounced"),
    **dict.fromkeys(("SpamComplaint", "SpamNotification"), "complained"),
    **dict.fromkeys(("ManuallyDeactivated", "Unconfirmed"), "suppressed"),
}
_NOT_BOUNCES = (
    "AutoResponder",
    "AddressChange",
    "ChallengeVerification",
    "OpenRelayTest",
    "Subscribe",
    "Unsubscribe",
)


class Settings(ProviderSettings):
    defaults = {"url": "https://api.postmarkapp.com", "connections": 8}
    size_limit = 10_000_000
    send_route = "/email"

    message_stream: str = "outbound"
    """`postmark`: the server's transactional stream."""


class _Result(Struct, rename="pascal"):
    message: str
    error_code: int = 0  # absent while the service is delayed
    id: str = msgspec.field(name="MessageID", default="")

    @property
    def blames_the_account(self) -> bool:
        return self.error_code in _ACCOUNT_CODES or self.blames_the_sender

    @property
    def blames_the_sender(self) -> bool:
        return self.error_code in _SENDER_CODES or bool(self.error_code and _names_the_sender(self.message))


class _Server(Struct, rename="pascal"):
    name: str
    delivery_type: str = "Live"


class Provider(KeylessMailApi[Settings]):
    def __init__(self, settings: Settings, transport: Transport | None) -> None:
        super().__init__(settings, transport)
        self.traits = replace(self.traits, max_batch=_MAX_BATCH)
        self._headers = {**JSON, "x-postmark-server-token": self._key}

    async def _post(self, key: str, emails: list[FrozenEmail], files: parts.Files) -> Processed | Refusal:
        messages = [self._message(each, files) for each in emails]
        path, body = ("/email/batch", messages) if messages[1:] else ("/email", messages[0])
        reply = await self._call("POST", path, self._headers, msgspec.json.encode(body))
        if isinstance(reply, Refusal):
            return reply
        return _verdicts(reply, emails) if is_success(reply) else _failure(reply)

    def _message(self, frozen: FrozenEmail, files: parts.Files) -> dict[str, Any]:
        email = frozen.email
        tags = [
            (name, value)
            for name, value in parts.tags_of(email).items()
            if len(name) <= 20 and len(value) <= 80
        ]
        message = {
            "From": frozen.sender,
            "To": ", ".join(email.to),
            "Cc": ", ".join(parts.cc_of(email)),
            "Bcc": ", ".join(parts.bcc_of(email)),
            "ReplyTo": ", ".join(parts.reply_to_of(email)),
            "Subject": email.subject,
            "TextBody": email.text,
            "HtmlBody": email.html,
            "Headers": [{"Name": name, "Value": value} for name, value in parts.headers_of(email).items()],
            "Metadata": dict(tags[:10]),  # more, or longer ones, would cost the whole email
            "MessageStream": self.settings.message_stream,
            "TrackLinks": "" if email.message else "None",  # a tracker would hold each link's token
            "Attachments": [
                {"Name": file.filename, "Content": content, "ContentType": full_type(file.content_type)}
                | ({"ContentID": f"cid:{content_id}"} if content_id else {})
                for file, content, content_id in parts.attachments_of(email, files)
            ],
        }
        return {name: value for name, value in message.items() if value}

    async def _try_key(self) -> Refusal | None:
        reply = await self._call("GET", "/server", self._headers)
        if isinstance(reply, Refusal):
            return reply
        if not (is_success(reply) and (server := read_json(reply, _Server))):
            return _failure(reply)
        delivers_nothing = Refusal(reason=Reason.ACCOUNT_FAULT, error_name="sandbox_server")
        return delivers_nothing if server.delivery_type == "Sandbox" else None


def _verdicts(reply: HttpReply, emails: list[FrozenEmail]) -> Processed | Refusal:
    read = read_json(reply, list[_Result]) if emails[1:] else read_json(reply, _Result)
    results = [read] if isinstance(read, _Result) else read or []
    if len(results) != len(emails) or not all(each.error_code or each.id for each in results):
        return unreadable(reply)
    blame = next((each for each in results if each.blames_the_account), None)
    if blame and all(each.error_code for each in results):
        return refusal_for(reply, Reason.ACCOUNT_FAULT, str(blame.error_code))
    return Processed(verdicts=tuple(map(_verdict, results, emails)), status=reply.status)


def _verdict(result: _Result, frozen: FrozenEmail) -> Verdict:
    """Only the words of a success say that some recipients were left out."""
    if result.error_code:
        own_sender = result.blames_the_sender and frozen.email.message  # a program chose it
        return Verdict(
            False,
            error_name=str(result.error_code),
            account_fault=result.blames_the_account and not own_sender,
        )
    inactive = re.split(r"\.?[\s,]+", result.message.lower().partition("inactive addresses:")[2])
    refused = tuple(each for each in parts.envelope_of(frozen.email) if each.lower() in inactive)
    return Verdict(True, token(result.id), refused_recipients=refused)


def _failure(reply: HttpReply) -> Refusal:
    if not (result := read_json(reply, _Result)):
        return failure(reply, None)
    refusal = failure(
        reply, str(result.error_code), Reason.ACCOUNT_FAULT if result.blames_the_account else None
    )
    return replace(refusal, one_mailbox=result.error_code == _INACTIVE_RECIPIENT)


class _Event(Struct, rename="pascal"):
    record_type: str = ""
    type: str = ""
    id: int | None = msgspec.field(name="ID", default=None)
    message_id: str | None = msgspec.field(name="MessageID", default=None)
    email: str = ""
    recipient: str = ""
    metadata: dict[str, Any] | None = None
    delivered_at: datetime | None = None
    bounced_at: datetime | None = None


def read_feedback(settings: Settings, callback: Callback) -> list[Report]:
    """Postmark signs nothing, and sends the login that its webhook's URL holds."""
    verify_password(settings, callback)
    event = decode(callback.body, _Event)
    at = event.delivered_at or event.bounced_at
    if (
        not at
        or event.record_type not in ("Delivery", "Bounce", "SpamComplaint")
        or event.type in _NOT_BOUNCES
    ):
        return []
    feedback = "delivered" if event.record_type == "Delivery" else _BOUNCES.get(event.type, "failed")
    delivery_id, recipient = (
        str((event.metadata or {}).get("delivery_id", "")),
        event.email or event.recipient,
    )
    ref = ref_of(event.message_id, event.id, recipient, feedback)
    return [Report(delivery_id, ref, at.timestamp(), event.message_id or "", feedback, [recipient])]
