"""A provider with an HTTP API in the shape that iresendly and Resend share."""

import re
from collections.abc import Sequence
from importlib.metadata import version

import msgspec
from msgspec import Struct

from waybill.adapters.files import media_type
from waybill.adapters.providers.api_replies import Dialect, classify
from waybill.adapters.providers.http import HttpRequest, Transport
from waybill.adapters.providers.link import describe
from waybill.config.providers import ProviderSettings
from waybill.domain.content import Email, File
from waybill.domain.events import Reason
from waybill.domain.replies import Refusal, Reply, Traits

_USER_AGENT = f"waybill/{version('waybill-delivery')}"
_usable_key = re.compile(r"[!-~]{1,256}").fullmatch
_encode = msgspec.json.Encoder().encode

# A key that may only send cannot list domains. The same name with a 403 is a dead key.
_KEY_IS_KNOWN = ((401, "restricted_api_key"), (429, "rate_limit_exceeded"))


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
    reply_to: str = ""


class ApiProvider:
    def __init__(self, settings: ProviderSettings, dialect: Dialect, transport: Transport) -> None:
        self.traits = Traits(
            endpoint=f"{settings.kind} {settings.url}",
            max_batch=100,
            key_memory_ms=24 * 3_600_000,
            max_in_flight=64,
            max_email_bytes=settings.max_email_size,
        )
        self._settings = settings
        self._dialect = dialect
        self._transport = transport
        self._headers = {"user-agent": _USER_AGENT, "accept": "application/json"}
        if settings.api_key:
            self._headers["authorization"] = f"Bearer {settings.api_key.get_secret_value()}"

    def freeze(self, emails: Sequence[Email]) -> bytes:
        sender = self._settings.sender
        outgoing = [_Outgoing(sender, e.to, e.subject, _tags(e), e.text, e.html, e.reply_to) for e in emails]
        if len(emails) == 1:
            return _encode(outgoing[0])
        if any(email.files for email in emails):
            raise ValueError("An email with files must go alone: a batch drops them without an error.")
        return _encode(outgoing)

    def request(self, key: str, body: bytes, count: int, files: Sequence[tuple[File, bytes]]) -> HttpRequest:
        headers = {**self._headers, "content-type": "application/json", "idempotency-key": key}
        if count > 1:
            return HttpRequest("POST", "/emails/batch", {**headers, "x-batch-validation": "permissive"}, body)
        return HttpRequest("POST", "/emails", headers, _with_attachments(body, files) if files else body)

    async def send(self, key: str, body: bytes, count: int, files: Sequence[tuple[File, bytes]]) -> Reply:
        if not _usable_key(key):
            return Reply(Refusal(reason=Reason.REJECTED, error_name="invalid_idempotency_key", ours=True))
        reply = await self._transport.exchange(self.request(key, body, count, files))
        return Reply(reply) if isinstance(reply, Refusal) else classify(self._dialect, reply, count)

    async def check_key(self, recipient: str = "") -> str | None:
        reply = await self._transport.exchange(HttpRequest("GET", "/domains", self._headers))
        if isinstance(reply, Refusal):
            return describe(self._settings, reply)
        outcome = classify(self._dialect, reply, 1).outcome
        if not isinstance(outcome, Refusal) or (reply.status == 200 and b'"data"' in reply.body):
            return None
        known = (outcome.status, outcome.error_name) in _KEY_IS_KNOWN
        return None if known else describe(self._settings, outcome)

    def close_idle(self) -> None:
        """An API has no limit on connections."""

    async def aclose(self) -> None:
        await self._transport.aclose()


def _tags(email: Email) -> tuple[_Tag, ...]:
    """An alert is no delivery, and feedback about it is ignored."""
    return (_Tag("delivery_id", email.delivery_id),) if email.delivery_id else ()


def _with_attachments(body: bytes, files: Sequence[tuple[File, bytes]]) -> bytes:
    """Adds a last member to the frozen object. msgspec writes bytes as base64."""
    attachments = [
        {"filename": file.filename, "content_type": media_type(file.content_type), "content": content}
        for file, content in files
    ]
    return b'%b,"attachments":%b}' % (body[:-1], _encode(attachments))
