"""The optional widget check. It never refuses a form: it names a suspicion, and routing decides."""

import asyncio
from collections import OrderedDict
from collections.abc import Sequence
from hashlib import sha256
from typing import Protocol
from uuid import UUID

import structlog

from waybill.config.endpoint import SpamCheckSettings
from waybill.domain.content import Field
from waybill.domain.hidden import TOKEN_FIELDS
from waybill.errors import UnavailableError

FAILED = "spam_check_failed"
UNAVAILABLE = "spam_check_unavailable"

_MAX_TOKEN_LENGTH = 8_192
_REMEMBERED = 1_000

logger = structlog.get_logger()


class Verifier(Protocol):
    async def verify(self, settings: SpamCheckSettings, token: str, key: str) -> bool:
        """Raises `UnavailableError` if there is no verdict. Asking again with the same key is safe."""


class SpamCheck:
    """A token passes once, yet a double click or a resend brings it again. The same token with the same
    text therefore shares one verdict: here, and by its key at the verifier."""

    def __init__(self, verifier: Verifier) -> None:
        self._verifier = verifier
        self._verdicts: OrderedDict[str, asyncio.Task[str]] = OrderedDict()

    async def suspicion(self, settings: SpamCheckSettings, fields: Sequence[Field]) -> str:
        token = next((field.value for field in fields if field.name in TOKEN_FIELDS and field.value), "")
        if not 0 < len(token) <= _MAX_TOKEN_LENGTH:
            return FAILED
        text = "\0".join(field.value for field in fields if not field.name.startswith("_"))
        key = str(UUID(bytes=sha256(text.encode()).digest()[:16], version=4))
        if key not in self._verdicts:
            self._verdicts[key] = asyncio.create_task(self._ask(settings, token, key))
            if len(self._verdicts) > _REMEMBERED:
                self._verdicts.popitem(last=False)
        return await self._verdicts[key]

    async def _ask(self, settings: SpamCheckSettings, token: str, key: str) -> str:
        try:
            return "" if await self._verifier.verify(settings, token, key) else FAILED
        except UnavailableError as error:
            logger.error("spam_check_unavailable", cause=str(error))
            self._verdicts.pop(key, None)
            return UNAVAILABLE
