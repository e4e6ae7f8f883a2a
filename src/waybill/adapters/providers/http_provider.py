"""What every provider over HTTP shares: its connection, its check, and what a status means."""

import re
from abc import ABC, abstractmethod
from base64 import b64encode
from collections.abc import Mapping, Sequence
from importlib.metadata import version
from typing import Generic, TypeVar

import msgspec
from msgspec.structs import replace

from waybill.adapters.providers.email_parts import Files
from waybill.adapters.providers.http import HttpReply, HttpRequest, HttpTransport, Transport
from waybill.adapters.providers.link import blaming_the_email, describe, traits_without_keys
from waybill.adapters.providers.mime import UNUSABLE_ADDRESS, FrozenEmail, frozen
from waybill.config.providers import ProviderSettings
from waybill.domain.content import Email
from waybill.domain.events import Reason
from waybill.domain.replies import Processed, Refusal, Reply, Verdict
from waybill.domain.tokens import printable, redacted, token

T = TypeVar("T")
SettingsT = TypeVar("SettingsT", bound=ProviderSettings)

JSON = {"content-type": "application/json", "accept": "application/json"}
FORM = {"content-type": "application/x-www-form-urlencoded", "accept": "application/json"}

_USER_AGENT = f"waybill/{version('waybill-delivery')}"
_IN_DOUBT = (Reason.PROVIDER_ERROR, Reason.NO_REPLY, Reason.IN_PROGRESS, Reason.OUTCOME_UNKNOWN)
_ACCOUNT_STATUSES = (401, 402, 403, 404, 405, 407, 410)


class HttpProvider(ABC, Generic[SettingsT]):
    """A kind that has batches or idempotency keys replaces `traits`."""

    def __init__(self, settings: SettingsT, transport: Transport | None) -> None:
        self.settings = settings
        self.traits = traits_without_keys(settings)
        self._key = settings.api_key.get_secret_value()
        self._transport = transport or HttpTransport(settings.address, settings.timeout, settings.ca_file)

    @abstractmethod
    async def _try_key(self) -> Refusal | None:
        """Sends nothing."""

    async def check_key(self, recipient: str = "") -> str | None:
        refusal = await self._try_key()
        return describe(self.settings, refusal) if refusal else None

    def close_idle(self) -> None:
        """An API has no limit on idle connections."""

    async def aclose(self) -> None:
        await self._transport.aclose()

    async def _call(
        self, method: str, path: str, headers: Mapping[str, str], body: bytes = b""
    ) -> HttpReply | Refusal:
        request = HttpRequest(method, path, {"user-agent": _USER_AGENT, **headers}, body)
        return await self._transport.exchange(request)


class KeylessMailApi(HttpProvider[SettingsT]):
    """An email API with no idempotency keys. A kind says how to post emails, and how to read the reply."""

    @abstractmethod
    async def _post(self, key: str, emails: list[FrozenEmail], files: Files) -> Processed | Refusal:
        """Raises `ValueError`, before it posts, if an address cannot be written."""

    def freeze(self, emails: Sequence[Email]) -> bytes:
        return msgspec.json.encode([frozen(self.settings.sender, email) for email in emails])

    async def send(self, key: str, body: bytes, count: int, files: Files) -> Reply:
        emails = msgspec.json.decode(body, type=list[FrozenEmail])
        try:
            outcome = await self._post(key, emails, files)
        except ValueError:
            return Reply(UNUSABLE_ADDRESS)
        return Reply(blaming_the_email(outcome) if any(each.email.message for each in emails) else outcome)


def basic_auth(user: str, password: str) -> str:
    return "Basic " + b64encode(f"{user}:{password}".encode()).decode()


def is_success(reply: HttpReply) -> bool:
    return 200 <= reply.status < 300


def read_json(reply: HttpReply, shape: type[T]) -> T | None:
    try:
        return msgspec.json.decode(reply.body, type=shape)
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError):
        return None


def number_in(header: str | None) -> int | None:
    """A policy may follow it, as in `10, 10;w=1`."""
    found = header and re.match(r"\s*([0-9]{1,10})\s*(?:[,;]|$)", header)
    return int(found[1]) if found else None


def accepted(reply: HttpReply, message_id: str) -> Processed:
    return Processed(verdicts=(Verdict(True, token(message_id)),), status=reply.status)


def unreadable(reply: HttpReply) -> Refusal:
    """A 2xx that does not say what became of the email."""
    return refusal_for(reply, Reason.NO_REPLY, "unreadable_reply")


def failure(reply: HttpReply, error_name: str | None, reason: Reason | None = None) -> Refusal:
    """For a service with no keys. The error's name is None if the reply is not in the service's own shape."""
    if is_success(reply):
        return unreadable(reply)
    explained = error_name is not None
    refusal = refusal_for(reply, reason or reason_for(reply.status, explained), error_name or "")
    # A proxy's bare 503 can follow an acceptance. The service's own says that it did not take the request.
    declined = reply.status == 503 and (explained or "retry-after" in reply.headers)
    is_firewall = reply.status == 403 and not explained
    return replace(
        refusal,
        in_doubt=refusal.in_doubt and not declined,
        may_be_the_email=is_firewall,
        may_be_the_files=is_firewall,
    )


def reason_for(status: int, explained: bool) -> Reason:
    """By the status alone. An error that is not `explained` is a proxy's page, which says nothing of the email."""
    if not 300 <= status < 500 or status in (408, 425):
        return Reason.PROVIDER_ERROR
    if status < 400 or status in _ACCOUNT_STATUSES:
        return Reason.ACCOUNT_FAULT
    if known := {409: Reason.IN_PROGRESS, 413: Reason.REJECTED, 429: Reason.RATE_LIMITED}.get(status):
        return known
    if not explained:
        return Reason.PROVIDER_ERROR
    return Reason.REJECTED if status in (400, 422) else Reason.ACCOUNT_FAULT


def refusal_for(
    reply: HttpReply, reason: Reason, error_name: str, id_header: str = "x-request-id"
) -> Refusal:
    return Refusal(
        reason=reason,
        status=reply.status,
        error_name=token(error_name),
        request_id=redacted(reply.headers.get(id_header, "")),
        retry_after=printable(reply.headers.get("retry-after", "")),
        date=printable(reply.headers.get("date", "")),
        in_doubt=reason in _IN_DOUBT or reply.status == 303,  # alone among redirects, it says "done"
    )
