"""Asking a Turnstile-style verifier about a widget's token."""

import asyncio
from typing import Any

import httpx

from waybill.config.endpoint import SpamCheckSettings
from waybill.errors import UnavailableError

_DEADLINE_S = 2
_NOT_THE_VISITORS = ("internal-error", "bad-request", "missing-input-secret", "invalid-input-secret")


class HttpVerifier:
    def __init__(self) -> None:
        self._client: httpx.AsyncClient | None = None

    async def verify(self, settings: SpamCheckSettings, token: str, key: str) -> bool:
        self._client = self._client or httpx.AsyncClient()
        question = {"secret": settings.secret.get_secret_value(), "response": token, "idempotency_key": key}
        try:
            async with asyncio.timeout(_DEADLINE_S):
                answer: Any = (await self._client.post(settings.url, data=question)).json()
            passed, codes = answer["success"] is True, answer.get("error-codes") or ()
            faults = [code for code in _NOT_THE_VISITORS if code in codes]
        except (httpx.HTTPError, TimeoutError, ValueError, LookupError, TypeError) as error:
            faults = [type(error).__name__]
        if faults:
            raise UnavailableError(f"The verifier gave no verdict ({faults[0]}). Check [intake.spam_check].")
        return passed

    async def aclose(self) -> None:
        if self._client:
            await self._client.aclose()
