"""Keeps the status fresh, and tells a webhook when an alert fires or clears."""

import asyncio
from contextlib import suppress
from html import escape
from typing import NoReturn

import httpx
import msgspec
import structlog

from waybill.admin.alerts import Alerts
from waybill.admin.desk import Desk
from waybill.admin.status import Alert, Status, measure
from waybill.disk import write_private

_TIMEOUT_S = 10

logger = structlog.get_logger()


class Watch:
    def __init__(self, desk: Desk) -> None:
        self.latest: Status | None = None
        self._desk = desk
        self._file = desk.data_dir / "alerts.json"
        self._told: list[Alert] = []
        """What the webhook believes is firing. It is kept on disk, so a restart neither repeats nor forgets."""
        with suppress(OSError, msgspec.DecodeError):
            self._told = msgspec.json.decode(self._file.read_bytes(), type=list[Alert])
        self._alerts = Alerts(self._told)
        self._measuring: asyncio.Task[Status] | None = None

    async def status(self) -> Status:
        """Callers who come together share one measurement."""
        if self._measuring is None or self._measuring.done():
            self._measuring = asyncio.create_task(self._measure())
        return await asyncio.shield(self._measuring)

    async def run(self) -> NoReturn:
        while True:
            await self._tell((await self.status()).alerts)
            await asyncio.sleep(self._desk.settings.alerts.interval / 1_000)

    async def _measure(self) -> Status:
        status = self.latest = await measure(self._desk)
        status.alerts = self._alerts.evaluate(status, self._desk.clock.now())
        return status

    async def _tell(self, firing: list[Alert]) -> None:
        """A call that fails is made again next time."""
        told, now = (
            {(alert.alert, alert.subject): alert for alert in group} for group in (self._told, firing)
        )
        changes = [("firing", now[key]) for key in now.keys() - told.keys()]
        changes += [("cleared", told[key]) for key in told.keys() - now.keys()]
        for state, alert in changes:
            if not await self._post(state, alert):
                return
            logger.warning(f"alert_{state}", alert=alert.alert, subject=alert.subject)
            self._told = (
                [*self._told, alert] if state == "firing" else [a for a in self._told if a is not alert]
            )
            with suppress(OSError):
                write_private(self._file, msgspec.json.encode(self._told).decode())

    async def _post(self, state: str, alert: Alert) -> bool:
        url = self._desk.settings.alerts.webhook_url.get_secret_value()
        if not url:
            return True
        title = f"{alert.alert} {alert.subject}".strip()
        text = (
            f"Waybill alert, {title}: {alert.message}"
            if state == "firing"
            else f"Waybill alert cleared: {title}"
        )
        body = {"text": escape(text, quote=False), "state": state, **msgspec.structs.asdict(alert)}
        try:
            async with (
                asyncio.timeout(_TIMEOUT_S),
                httpx.AsyncClient(trust_env=False) as client,
                client.stream("POST", url, json=body) as reply,
            ):
                cause = "" if reply.is_success else f"status {reply.status_code}"
        except Exception as error:  # httpx refuses some URLs with errors of other kinds
            cause = type(error).__name__  # its text can hold the URL, which is a secret
        if cause:
            logger.error("alert_webhook_failed", cause=cause, alert=alert.alert, subject=alert.subject)
        return not cause
