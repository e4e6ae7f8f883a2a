"""Mails digests of alerts straight to a provider, so that it works while Kafka and the workers do not."""

import asyncio
from contextlib import aclosing
from dataclasses import dataclass, field
from uuid import uuid4

import msgspec
import structlog
from msgspec import Struct

from waybill.adapters.providers import open_provider
from waybill.admin.job_failures import WEBHOOK
from waybill.admin.notify.alert_digest import Digest, Ledger
from waybill.admin.site import Site
from waybill.admin.status import Status
from waybill.audit.incidents import DAY_MS
from waybill.audit.wording import in_words
from waybill.config.values import local_address
from waybill.disk import Kept
from waybill.domain.content import Email
from waybill.domain.control import AlertMail
from waybill.domain.events import Reason
from waybill.domain.replies import Processed, Refusal
from waybill.domain.routing import REVIEW
from waybill.errors import UnavailableError, WaybillError

_RETRY_INTERVALS = 3
_TIMEOUT_S = 60
_UNPROBED_MS = 60_000

logger = structlog.get_logger()


class _State(Struct):
    ledger: Ledger = msgspec.field(default_factory=Ledger)
    day: int = 0
    mailed: dict[str, int] = {}  # by provider: the day's alert mail
    used: dict[str, int] = {}  # and all its mail as last known, for when Kafka cannot say


@dataclass
class _Sending:
    """Once a provider may have taken a digest, it keeps its text and key, and counts as sent."""

    digest: Digest
    to: tuple[str, ...]
    key: str = field(default_factory=lambda: f"alert-{uuid4().hex}")
    in_doubt: set[str] = field(default_factory=set)  # providers


class AlertMailer:
    def __init__(self, site: Site) -> None:
        self._site = site
        self._kept = Kept(site.data_dir / "alert-mail.json", _State)
        self._state = self._kept.load() or _State()
        self._sending: _Sending | None = None
        self._refusals = ""  # of the last try, if no provider took it
        self._retry_at = 0
        self._kept.save(self._state)

    async def tell(self, status: Status) -> None:
        """Raises `UnavailableError` for as long as a digest waits that no provider would take."""
        site, ledger, now = self._site, self._state.ledger, self._site.clock.now()
        to = self._recipients(status)
        ledger.observe(status.alerts, now)
        self._count_usage(now)
        due = bool(to) and ledger.is_due(now, site.settings.alerts.daily_limit)
        if not to:
            ledger.entries, self._sending = [], None
        if not (due or self._sending):
            self._refusals = ""
        elif site.clock.elapsed() >= self._retry_at:
            await self._try(self._begin(to, now) if due or not self._sending else self._sending, status)
        self._kept.save(self._state)
        if not status.kafka_fault:
            await self._share_usage()
        if self._refusals:
            raise UnavailableError(f"No provider takes the email of alerts. {self._refusals}")

    def _recipients(self, status: Status) -> tuple[str, ...]:
        settings = self._site.settings
        webhook_fails = any((each.alert, each.subject) == ("admin_fault", WEBHOOK) for each in status.alerts)
        to = settings.alerts.recipients(settings.queues[REVIEW].to, webhook_fails)
        return (settings.redirect_all_to,) if to and settings.redirect_all_to else tuple(to)

    def _begin(self, to: tuple[str, ...], now: int) -> _Sending:
        """It is counted before it goes, so that a process that keeps dying cannot keep mailing."""
        self._state.ledger.sent_at.append(now)
        self._kept.save(self._state)
        console = f"http://{local_address(self._site.settings.admin.listen)}/"
        return _Sending(self._state.ledger.digest(now, console), to)

    async def _try(self, sending: _Sending, status: Status) -> None:
        site, ledger, refusals = self._site, self._state.ledger, []
        for name in sorted(
            site.settings.email_providers, key=lambda name: name != site.settings.default_provider
        ):
            try:
                cause = self._obstacle(name, status) or await self._offer(name, sending)
            except WaybillError as error:  # one that cannot even be opened leaves the others
                cause = str(error).removesuffix(".")
            if not cause:
                logger.info("alert_mail_sent", provider=name, alerts=len(sending.digest.firing))
                ledger.told(sending.digest)
                ledger.sent_at[-1:] = [site.clock.now()]
                self._sending, self._refusals = None, ""
                return
            refusals.append(f"{name}: {cause}.")
        self._sending, self._refusals = sending if sending.in_doubt else None, " ".join(refusals)
        self._retry_at = site.clock.elapsed() + _RETRY_INTERVALS * site.settings.alerts.interval
        if not sending.in_doubt:
            ledger.sent_at.pop()

    def _obstacle(self, name: str, status: Status) -> str:
        """A hold is believed only while workers go on probing it."""
        settings, hold = self._site.settings.providers[name], self._site.control.state.hold(name)
        if hold and not status.kafka_fault and self._site.clock.now() < hold.probe_at + _UNPROBED_MS:
            return in_words(hold.reason)
        if settings.daily_reserve and self._state.used[name] >= settings.daily_quota - settings.daily_reserve:
            return "what is left of its daily quota is kept for emergencies"
        return ""

    async def _offer(self, name: str, sending: _Sending) -> str:
        """Gives the reason if the provider did not take it."""
        email = Email(
            delivery_id="", to=sending.to, subject=sending.digest.subject, text=sending.digest.text, html=""
        )
        async with aclosing(open_provider(self._site.settings.providers[name])) as provider:
            if name in sending.in_doubt and not provider.traits.key_memory_ms:
                return in_words(Reason.NO_REPLY)
            try:
                async with asyncio.timeout(_TIMEOUT_S):
                    outcome = (await provider.send(sending.key, provider.freeze([email]), 1, ())).outcome
            except TimeoutError:
                outcome = Refusal(reason=Reason.NO_REPLY, in_doubt=True)
        if isinstance(outcome, Processed) and not outcome.verdicts[0].accepted:
            return in_words(Reason.REJECTED)
        if (isinstance(outcome, Processed) or outcome.in_doubt) and name not in sending.in_doubt:
            self._state.mailed[name] = self._state.mailed.get(name, 0) + 1
            self._state.used[name] += 1
        if isinstance(outcome, Processed):
            return ""
        if outcome.in_doubt:
            sending.in_doubt.add(name)
        return in_words(outcome.reason)

    def _count_usage(self, now: int) -> None:
        state, control_state = self._state, self._site.control.state
        if state.day != now // DAY_MS:
            state.day, state.mailed, state.used = now // DAY_MS, {}, {}
        for name in self._site.settings.providers:
            state.used[name] = max(state.used.get(name, 0), control_state.emails_today(name, state.day))

    async def _share_usage(self) -> None:
        """Workers leave that much less to ordinary mail, so that the reserve stays whole."""
        control, state = self._site.control, self._state
        counts = [AlertMail(name, state.day, emails) for name, emails in state.mailed.items()]
        if news := [count for count in counts if control.state.alert_mail.get(count.provider) != count]:
            await control.publish(news)
