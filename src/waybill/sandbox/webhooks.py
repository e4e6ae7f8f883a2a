"""Posts signed feedback to the sender's webhook endpoint."""

import asyncio
import random
import time
import uuid
from collections import Counter
from collections.abc import Coroutine, Iterable
from datetime import UTC, datetime
from typing import Annotated

import aiohttp
import msgspec
from standardwebhooks.webhooks import EmptyWebhookSecretError, Webhook

from waybill.sandbox.feedback import Feedback, fate, payload
from waybill.sandbox.ledger import AcceptedEmail

RETRY_WAITS_SECONDS = (0.5, 2.0, 10.0, 60.0)


class WebhookSettings(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """`automatic` off leaves only the feedback that is asked for. `early` posts before the send's reply."""

    url: Annotated[str, msgspec.Meta(pattern=r"\Ahttps?://[^\s/]\S*\Z")] | None = None
    secret: str | None = None
    automatic: bool = True
    repeat: Annotated[int, msgspec.Meta(ge=1, le=100)] = 1
    shuffle: bool = False
    early: bool = False

    def __post_init__(self) -> None:
        if self.url is None:
            return
        try:
            Webhook(self.secret or "")
        except (ValueError, EmptyWebhookSecretError):
            raise ValueError("a webhook URL needs a webhook secret: `whsec_` and then base64") from None


class _Message(msgspec.Struct, frozen=True):
    """Repeats and retries of one event share its id and its bytes."""

    url: str
    signer: Webhook
    id: str
    body: bytes

    def headers(self) -> dict[str, str]:
        now = datetime.now(UTC)
        return {
            "content-type": "application/json",
            "svix-id": self.id,
            "svix-timestamp": str(int(now.timestamp())),
            "svix-signature": self.signer.sign(self.id, now, self.body.decode()),
        }


class Webhooks:
    def __init__(self, settings: WebhookSettings | None = None, *, seed: int = 0) -> None:
        self.settings = settings or WebhookSettings()
        self.counts: Counter[str] = Counter(delivered=0, retried=0, abandoned=0)
        self._chance = random.Random(seed)
        self._tasks: set[asyncio.Task[None]] = set()

    async def open(self) -> None:
        self._session = aiohttp.ClientSession(timeout=aiohttp.ClientTimeout(total=15))
        self._slots = asyncio.Semaphore(16)

    async def close(self) -> None:
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)
        await self._session.close()

    async def follow(self, emails: Iterable[AcceptedEmail]) -> None:
        """Reports what becomes of emails that were just accepted."""
        if self.settings.url is None or not self.settings.automatic:
            return
        awaited = []
        for accepted in emails:
            wait_seconds = accepted.email.due_at - time.time()
            task = self._spawn(self._report_fate(accepted, wait_seconds))
            if self.settings.early and wait_seconds <= 0:
                awaited.append(task)
        await asyncio.gather(*awaited)

    async def report(self, accepted: AcceptedEmail, events: list[tuple[Feedback, list[str]]]) -> None:
        """Returns once each event has had its first try. Retries go on behind."""
        settings, now = self.settings, time.time()
        if settings.url is None:
            return
        signer = Webhook(settings.secret or "")
        # A millisecond apart, so that their true order can be told after a shuffle.
        bodies = [payload(accepted, event, now + n / 1000, to) for n, (event, to) in enumerate(events)]
        messages = [
            _Message(settings.url, signer, f"msg_{uuid.uuid4().hex}", msgspec.json.encode(body))
            for body in bodies
        ] * settings.repeat
        if settings.shuffle:
            self._chance.shuffle(messages)
        for message in messages:
            if not await self._post(message):
                self._spawn(self._retry(message))

    async def _report_fate(self, accepted: AcceptedEmail, wait_seconds: float) -> None:
        await asyncio.sleep(max(wait_seconds, 0))
        await self.report(accepted, fate(accepted))

    async def _retry(self, message: _Message) -> None:
        for wait_seconds in RETRY_WAITS_SECONDS:
            await asyncio.sleep(wait_seconds)
            self.counts["retried"] += 1
            if await self._post(message):
                return
        self.counts["abandoned"] += 1

    async def _post(self, message: _Message) -> bool:
        try:
            async with (
                self._slots,
                self._session.post(
                    message.url, data=message.body, headers=message.headers(), allow_redirects=False
                ) as response,
            ):
                delivered = 200 <= response.status < 300
        except (aiohttp.ClientError, TimeoutError):
            return False
        self.counts["delivered"] += delivered
        return delivered

    def _spawn(self, work: Coroutine[None, None, None]) -> asyncio.Task[None]:
        task = asyncio.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
        return task
