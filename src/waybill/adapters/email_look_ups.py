"""Asking the admin listener about a sender's email. Intake opens neither the audit nor the content store."""

from functools import cached_property

import httpx

from waybill.domain.links import LOOK_UP_PATH
from waybill.errors import UnavailableError

_DEADLINE_S = 20


class AdminLookUps:
    def __init__(self, url: str) -> None:
        self._url = url

    @cached_property
    def _client(self) -> httpx.AsyncClient:
        return httpx.AsyncClient(base_url=self._url, timeout=_DEADLINE_S, trust_env=False)

    async def find(self, token: str) -> bytes | None:
        try:
            reply = await self._client.get(LOOK_UP_PATH + token)
        except httpx.HTTPError as error:
            raise self._unavailable(f"did not answer ({type(error).__name__})") from None
        if reply.status_code not in (200, 204):
            raise self._unavailable(f"answered {reply.status_code}")
        return reply.content or None

    async def aclose(self) -> None:
        if "_client" in vars(self):
            await self._client.aclose()

    def _unavailable(self, fault: str) -> UnavailableError:
        advice = "Check intake.admin_url, and `waybill status`."
        return UnavailableError(f"The admin listener at {self._url} {fault}. {advice}")
