"""Microsoft 365, by Graph's `sendMail` with an application's own credentials. It gives no feedback: a bounce is
an email in the sender's mailbox."""

import asyncio
import time
from base64 import b64encode
from email.utils import parseaddr
from typing import Self
from urllib.parse import quote, urlencode

from msgspec import Struct
from msgspec.structs import replace
from pydantic import Field, model_validator

from waybill.adapters.providers import email_parts as parts
from waybill.adapters.providers.http import HttpReply, HttpRequest, HttpTransport, Transport
from waybill.adapters.providers.http_provider import (
    FORM,
    KeylessMailApi,
    accepted,
    failure,
    is_success,
    read_json,
)
from waybill.adapters.providers.mime import FrozenEmail, mailbox_header
from waybill.config.providers import ProviderSettings
from waybill.domain.events import Reason
from waybill.domain.replies import Processed, Refusal

_TOKEN_MARGIN_S = 300
_REASONS = {
    "ErrorExceededMessageLimit": Reason.DAILY_QUOTA,
    "ErrorSubmissionQuotaExceeded": Reason.DAILY_QUOTA,
    "ErrorQuotaExceeded": Reason.ACCOUNT_FAULT,  # the mailbox is full
    "ErrorInvalidUser": Reason.ACCOUNT_FAULT,
    "ErrorSendAsDenied": Reason.ACCOUNT_FAULT,
    "ErrorMessageSubmissionBlocked": Reason.ACCOUNT_FAULT,
    "ErrorMessageSizeExceeded": Reason.REJECTED,
}


class Settings(ProviderSettings):
    # A mailbox takes four requests at once, and 30 emails a minute.
    defaults = {"url": "https://graph.microsoft.com", "connections": 4, "rate": "30/m"}
    size_limit = 3_000_000  # a request may be 4 MB, with the whole email in base64
    send_route = r"/v1\.0"
    login = "tenant_id, client_id, api_key, and that the application has Mail.Send"

    tenant_id: str = Field(pattern=r"^[\w.-]+$")
    """`microsoft`: the directory's id."""
    client_id: str = Field(min_length=1)
    """`microsoft`: the application's id. Its client secret is `api_key`."""
    login_url: str = Field(default="https://login.microsoftonline.com", pattern=r"^https?://[^\s?#@]+[^/]$")
    """`microsoft`: where tokens come from. A national cloud has its own."""

    @model_validator(mode="after")
    def _secret_stays_private(self) -> Self:
        self.require_encryption(self.login_url, "the client secret")
        return self


class _Token(Struct):
    access_token: str
    expires_in: int


class _LoginError(Struct):
    error: str


class _Code(Struct):
    code: str


class _Error(Struct):
    error: _Code


class Provider(KeylessMailApi[Settings]):
    def __init__(self, settings: Settings, transport: Transport | None) -> None:
        super().__init__(settings, transport)
        self._login = transport or HttpTransport(settings.login_url, settings.timeout, settings.ca_file)
        self._logging_in = asyncio.Lock()
        self._token, self._expires_at = "", 0.0

    async def _post(self, key: str, emails: list[FrozenEmail], files: parts.Files) -> Processed | Refusal:
        (frozen,) = emails
        # Graph has no envelope. Exchange takes this header out of what it sends.
        bcc = ", ".join(mailbox_header(parseaddr(each)[1]) for each in parts.bcc_of(frozen.email))
        message = await frozen.mime(key, files)
        message = b"Bcc: %b\r\n%b" % (bcc.replace(", ", ",\r\n ").encode(), message) if bcc else message
        if isinstance(token := await self._access_token(), Refusal):
            return token
        headers = {"authorization": f"Bearer {token}", "content-type": "text/plain"}
        path = f"/v1.0/users/{quote(frozen.address, safe='@')}/sendMail"
        reply = await self._call("POST", path, headers, b64encode(message))
        if isinstance(reply, Refusal):
            return reply
        if reply.status in (401, 403):
            self._expires_at = 0  # a token has only the rights that were granted before it was made
        return (
            accepted(reply, reply.headers.get("request-id", "")) if reply.status == 202 else _failure(reply)
        )

    async def _try_key(self) -> Refusal | None:
        """`Mail.Send` allows nothing but sending, so this goes only as far as a token."""
        self._expires_at = 0
        token = await self._access_token()
        return token if isinstance(token, Refusal) else None

    async def aclose(self) -> None:
        await self._login.aclose()
        await super().aclose()

    async def _access_token(self) -> str | Refusal:
        async with self._logging_in:
            if time.time() >= self._expires_at:
                granted = await self._log_in()
                if isinstance(granted, Refusal):
                    return replace(granted, in_doubt=False, may_be_the_email=False, may_be_the_files=False)
                self._token = granted.access_token
                self._expires_at = time.time() + granted.expires_in - _TOKEN_MARGIN_S
            return self._token

    async def _log_in(self) -> _Token | Refusal:
        settings = self.settings
        form = {
            "grant_type": "client_credentials",
            "client_id": settings.client_id,
            "client_secret": self._key,
            "scope": f"{settings.url}/.default",
        }
        path = f"/{settings.tenant_id}/oauth2/v2.0/token"
        reply = await self._login.exchange(HttpRequest("POST", path, FORM, urlencode(form).encode()))
        if isinstance(reply, Refusal):
            return replace(reply, reason=Reason.UNREACHABLE, error_name=f"login_{reply.error_name}")
        if is_success(reply):
            return read_json(reply, _Token) or Refusal(
                reason=Reason.UNREACHABLE, error_name="login_unreadable"
            )
        name = read.error if (read := read_json(reply, _LoginError)) else None
        return failure(reply, name, Reason.ACCOUNT_FAULT if reply.status == 400 else None)


def _failure(reply: HttpReply) -> Refusal:
    code = read.error.code if (read := read_json(reply, _Error)) else None
    return failure(reply, code, _REASONS.get(code or ""))
