"""Asking a Turnstile-style verifier about a widget's token."""

from urllib.parse import urlencode

import msgspec

from waybill.adapters.providers.http import HttpReply, HttpRequest, HttpTransport
from waybill.config.endpoint import SpamCheckSettings
from waybill.domain.replies import Refusal
from waybill.errors import SettingsError, UnavailableError

_DEADLINE_MS = 2_000
_HEADERS = {"content-type": "application/x-www-form-urlencoded"}
_NOT_THE_VISITORS = (
    *("internal-error", "bad-request", "missing-input-secret", "invalid-input-secret"),
    *("invalid-keys", "sitekey-secret-mismatch", "not-using-dummy-secret"),
)


class _Answer(msgspec.Struct, rename="kebab"):
    success: bool
    error_codes: list[str] | None = None
    score: float | None = None


class HttpVerifier:
    def __init__(self) -> None:
        self._transports: dict[str, HttpTransport] = {}  # by URL, which a reload can change

    async def verify(self, settings: SpamCheckSettings, token: str, key: str) -> bool:
        question = {"secret": settings.secret.get_secret_value(), "response": token, "idempotency_key": key}
        request = HttpRequest("POST", "", _HEADERS, urlencode(question).encode())
        reply = await self._transport(settings.url).exchange(request)
        if isinstance(reply, Refusal):
            raise _no_verdict(reply.error_name)
        answer = _answer(reply)
        if answer.score is None or "hcaptcha" in settings.url:  # whose score runs the other way
            return answer.success
        return answer.success and answer.score >= settings.min_score

    async def aclose(self) -> None:
        for transport in self._transports.values():
            await transport.aclose()

    def _transport(self, url: str) -> HttpTransport:
        if url not in self._transports:
            try:
                self._transports[url] = HttpTransport(url, _DEADLINE_MS)
            except SettingsError as error:  # of the proxy, which must not cost a form
                raise _no_verdict(str(error)) from None
        return self._transports[url]


def _answer(reply: HttpReply) -> _Answer:
    try:
        answer = msgspec.json.decode(reply.body, type=_Answer)
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError):
        raise _no_verdict(f"status {reply.status}, unreadable") from None
    for code in _NOT_THE_VISITORS:
        if code in (answer.error_codes or ()):
            raise _no_verdict(code)
    if reply.status not in (200, 400):  # a malformed token can get a 400
        raise _no_verdict(f"status {reply.status}")
    return answer


def _no_verdict(cause: str) -> UnavailableError:
    return UnavailableError(f"The verifier gave no verdict ({cause}). Check [intake.spam_check].")
