"""What iresendly and Resend share: an API with batches and idempotency keys, and signed feedback."""

import re
from collections.abc import Sequence
from datetime import datetime
from typing import Annotated

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from waybill.adapters.providers.api_replies import UNVERIFIED_DOMAIN, Dialect, classify
from waybill.adapters.providers.email_parts import Files, headers_of, tags_of
from waybill.adapters.providers.feedback import StandardWebhookSettings, decode, verify_standard_webhook
from waybill.adapters.providers.http import Transport
from waybill.adapters.providers.http_provider import JSON, HttpProvider
from waybill.adapters.providers.link import blaming_the_email
from waybill.config.providers import ProviderSettings
from waybill.domain.attaching import full_type, media_type
from waybill.domain.content import Email
from waybill.domain.events import Reason
from waybill.domain.feedback import Callback, Report
from waybill.domain.headers import parse_mailbox
from waybill.domain.replies import Processed, Refusal, Reply, Verdict

_usable_key = re.compile(r"[!-~]{1,256}").fullmatch
_encode = msgspec.json.Encoder().encode

# A key that may only send cannot list domains. The same name with a 403 is a dead key.
_KEY_IS_KNOWN = ((401, "restricted_api_key"), (429, "rate_limit_exceeded"))
_FEEDBACK = {
    "email.delivered": "delivered",
    "email.delivery_delayed": "delayed",
    "email.bounced": "bounced",
    "email.complained": "complained",
    "email.suppressed": "suppressed",
    "email.failed": "failed",
}


class _Tag(Struct, gc=False):
    name: str
    value: str


class _Outgoing(Struct, gc=False, omit_defaults=True, rename={"sender": "from"}):
    sender: str
    to: tuple[str, ...]
    subject: str
    tags: tuple[_Tag, ...] = ()
    text: str = ""
    html: str = ""
    reply_to: str | tuple[str, ...] = ""
    cc: tuple[str, ...] = ()
    bcc: tuple[str, ...] = ()
    headers: dict[str, str] | None = None
    content_ids: tuple[str, ...] = ()  # only while frozen: each joins its attachment


class ApiProvider(HttpProvider[ProviderSettings]):
    def __init__(self, dialect: Dialect, settings: ProviderSettings, transport: Transport | None) -> None:
        super().__init__(settings, transport)
        self.traits = replace(
            self.traits, max_batch=100, key_memory_ms=24 * 3_600_000, max_in_flight=64, connections=0
        )
        self._dialect = dialect
        self._login = {"authorization": f"Bearer {self._key}"} if self._key else {}

    def freeze(self, emails: Sequence[Email]) -> bytes:
        outgoing = [_outgoing(self.settings.sender, email) for email in emails]
        if len(emails) == 1:
            return _encode(outgoing[0])
        if any(email.files for email in emails):
            raise ValueError("An email with files must go alone: a batch drops them without an error.")
        return _encode(outgoing)

    async def send(self, key: str, body: bytes, count: int, files: Files) -> Reply:
        if not _usable_key(key):
            return Reply(Refusal(reason=Reason.REJECTED, error_name="invalid_idempotency_key", ours=True))
        headers = {**self._login, **JSON, "idempotency-key": key}
        if count > 1:
            reply = await self._call(
                "POST", "/emails/batch", headers | {"x-batch-validation": "permissive"}, body
            )
        else:
            reply = await self._call(
                "POST", "/emails", headers, _with_attachments(body, files) if files else body
            )
        if isinstance(reply, Refusal):
            return Reply(reply)
        read = classify(self._dialect, reply, count)
        if (
            isinstance(read.outcome, Refusal)
            and body.count(b'{"from":%b' % _encode(self.settings.sender)) < count
        ):
            return replace(read, outcome=blaming_the_email(read.outcome))
        if isinstance(read.outcome, Processed) and read.outcome.account_fault:
            verdicts = map(self._blamed, read.outcome.verdicts, msgspec.json.decode(body))
            return replace(read, outcome=replace(read.outcome, verdicts=tuple(verdicts)))
        return read

    def _blamed(self, verdict: Verdict, email: dict[str, str]) -> Verdict:
        """A From that a program chose is its own fault, unless the account's domain is what was refused."""
        senders = {email["from"], self.settings.sender}
        if verdict.error_name == UNVERIFIED_DOMAIN:
            senders = {parse_mailbox(each)[1].rpartition("@")[2].lower() for each in senders}
        return verdict if len(senders) == 1 else replace(verdict, account_fault=False)

    async def _try_key(self) -> Refusal | None:
        reply = await self._call("GET", "/domains", {**self._login, "accept": "application/json"})
        if isinstance(reply, Refusal):
            return reply
        outcome = classify(self._dialect, reply, 1).outcome
        if not isinstance(outcome, Refusal) or (reply.status == 200 and b'"data"' in reply.body):
            return None
        return None if (outcome.status, outcome.error_name) in _KEY_IS_KNOWN else outcome


def _outgoing(sender: str, email: Email) -> _Outgoing:
    tags = tuple([_Tag(name, value) for name, value in tags_of(email).items()])
    outgoing = _Outgoing(sender, email.to, email.subject, tags, email.text, email.html, email.reply_to)
    if not (message := email.message):
        return outgoing
    return replace(
        outgoing,
        sender=message.sender,
        reply_to=message.reply_to or "",
        cc=message.cc,
        bcc=message.bcc,
        headers=headers_of(email) or None,
        content_ids=message.content_ids if email.files else (),
    )


def _with_attachments(body: bytes, files: Files) -> bytes:
    """Adds a last member to the frozen object, whose own bytes stay. msgspec writes bytes as base64."""
    members = msgspec.json.decode(body, type=dict[str, msgspec.Raw])
    type_of = full_type if "content_ids" in members else media_type  # only a program's email has them
    attachments = [
        {"filename": file.filename, "content_type": type_of(file.content_type), "content": content}
        for file, content in files
    ]
    ids = msgspec.json.decode(members.pop("content_ids", b"[]"), type=list[str])
    for attachment, content_id in zip(attachments, ids, strict=False):
        attachment.update({"content_id": content_id} if content_id else {})
    return _encode({**members, "attachments": attachments})


class _Kind(Struct):
    type: str


class _Bounce(Struct):
    type: str = "Permanent"


class _Reported(Struct):
    """Leaves out the subject and a bounce's message, which are content."""

    email_id: str = ""
    to: list[str] | str = []
    bounce: _Bounce | None = None
    tags: dict[str, str] | list[_Tag] | None = None  # Resend returns a map of what was sent as a list


class _Event(Struct):
    created_at: Annotated[datetime, msgspec.Meta(tz=True)]
    data: _Reported


def read_feedback(settings: StandardWebhookSettings, callback: Callback) -> list[Report]:
    ref = verify_standard_webhook(settings, callback)
    if not (feedback := _FEEDBACK.get(decode(callback.body, _Kind).type)):
        return []
    event = decode(callback.body, _Event)
    email = event.data
    if feedback == "bounced" and email.bounce and email.bounce.type in ("Transient", "Temporary"):
        feedback = "failed"  # the provider has given up, but the address may work another day
    tags = {tag.name: tag.value for tag in email.tags} if isinstance(email.tags, list) else email.tags or {}
    to = [email.to] if isinstance(email.to, str) else email.to
    return [
        Report(tags.get("delivery_id", ""), ref, event.created_at.timestamp(), email.email_id, feedback, to)
    ]
