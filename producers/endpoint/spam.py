"""The optional widget check. It never refuses a form: it names a suspicion, and routing decides."""

import asyncio
from collections import OrderedDict
from collections.abc import Sequence
from hashlib import sha256
from typing import NamedTuple, NoReturn, Protocol
from uuid import UUID, uuid4

import structlog

from waybill.config.endpoint import SpamCheckSettings
from waybill.domain.content import Field
from waybill.domain.events import SPAM_CHECK_UNAVAILABLE, SpamCheckFailed
from waybill.domain.hidden import TOKEN_FIELDS
from waybill.errors import UnavailableError
from waybill.journal import record_events
from waybill.ports import Clock, Log

FAILED = "spam_check_failed"

_MAX_TOKEN_LENGTH = 8_192
_REMEMBERED = 1_000
_MINUTE_MS = 60_000
_RETRY_S = 5
_PROBE_TOKEN = "waybill-probe"

logger = structlog.get_logger()


class Verifier(Protocol):
    async def verify(self, settings: SpamCheckSettings, token: str, key: str) -> bool:
        """Raises `UnavailableError` if there is no verdict. Asking again with the same key is safe."""


class _Question(NamedTuple):
    settings: SpamCheckSettings
    at: int
    verdict: asyncio.Task[str]


class SpamCheck:
    """A token passes once, yet a double click or a resend brings it again. The same token with the same
    text therefore shares one verdict: here, and by its key at the verifier."""

    def __init__(self, verifier: Verifier, clock: Clock) -> None:
        self._verifier = verifier
        self._clock = clock
        self._verdicts: OrderedDict[str, asyncio.Task[str]] = OrderedDict()
        self._latest: _Question | None = None
        self._cause = ""
        self._failed = asyncio.Event()

    async def suspicion(self, settings: SpamCheckSettings, fields: Sequence[Field]) -> str:
        token = next((field.value for field in fields if field.name in TOKEN_FIELDS and field.value), "")
        if not 0 < len(token) <= _MAX_TOKEN_LENGTH:
            return SPAM_CHECK_UNAVAILABLE if await self._is_failing(settings) else FAILED
        text = "\0".join(field.value for field in fields if not field.name.startswith("_"))
        key = str(UUID(bytes=sha256(text.encode()).digest()[:16], version=4))
        if key not in self._verdicts:
            self._verdicts[key] = self._start(settings, token, key).verdict
            if len(self._verdicts) > _REMEMBERED:
                self._verdicts.popitem(last=False)
        return await asyncio.shield(self._verdicts[key])

    async def report(self, log: Log) -> NoReturn:
        """Puts failures on record for the alerts, at most one a minute, and never while a visitor waits."""
        while True:
            await self._failed.wait()
            try:
                await record_events(log, [SpamCheckFailed(at=self._clock.now(), cause=self._cause)])
            except UnavailableError as error:
                logger.warning("spam_check_notice_put_off", cause=str(error))
                await asyncio.sleep(_RETRY_S)
            else:
                self._failed.clear()
                await asyncio.sleep(_MINUTE_MS / 1_000)

    async def _is_failing(self, settings: SpamCheckSettings) -> bool:
        """While the service is down its widget gives out no tokens, so a missing one proves nothing."""
        latest = self._latest
        if not latest or latest.settings != settings or self._clock.elapsed() - latest.at > _MINUTE_MS:
            latest = self._start(settings, _PROBE_TOKEN, str(uuid4()))
        return await asyncio.shield(latest.verdict) == SPAM_CHECK_UNAVAILABLE

    def _start(self, settings: SpamCheckSettings, token: str, key: str) -> _Question:
        asking = asyncio.create_task(self._ask(settings, token, key))
        self._latest = _Question(settings, self._clock.elapsed(), asking)
        return self._latest

    async def _ask(self, settings: SpamCheckSettings, token: str, key: str) -> str:
        try:
            return "" if await self._verifier.verify(settings, token, key) else FAILED
        except UnavailableError as error:
            logger.error("spam_check_unavailable", cause=str(error))
            self._verdicts.pop(key, None)
            self._cause = str(error)
            self._failed.set()
            return SPAM_CHECK_UNAVAILABLE
