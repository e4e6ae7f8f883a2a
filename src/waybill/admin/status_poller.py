"""Keeps the status fresh, and hands each one to those who tell people of its alerts."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import NoReturn

import structlog

from waybill.admin.alerts import Alerts, by_key
from waybill.admin.context import AdminContext
from waybill.admin.job_failures import HEARTBEAT, MAIL, WEBHOOK, JobFailures
from waybill.admin.notify.heartbeat import Heartbeat
from waybill.admin.notify.mail import AlertMailer
from waybill.admin.notify.webhook import Webhook
from waybill.admin.status import Alert, Status, measure
from waybill.consumers.projector.loop import Projector

logger = structlog.get_logger()


class StatusPoller:
    def __init__(self, context: AdminContext) -> None:
        self.latest: Status | None = None
        self.faults = JobFailures()
        self.projector: Projector | None = None  # if it runs in this process
        self._context = context
        self._webhook = Webhook(context)
        self._firing = self._webhook.told
        self._alerts = Alerts(self._firing)
        self._measuring: asyncio.Task[Status] | None = None
        self._evaluated = asyncio.Condition()

    async def status(self) -> Status:
        """Callers who come together share one measurement."""
        if self._measuring is None or self._measuring.done():
            self._measuring = asyncio.create_task(self._measure())
        return await asyncio.shield(self._measuring)

    async def run(self) -> None:
        """Each way of telling has a task of its own, so that one that hangs delays no other."""
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(self._tell(WEBHOOK, self._webhook.tell))
            tasks.create_task(self._tell(MAIL, AlertMailer(self._context).tell))
            tasks.create_task(self._tell(HEARTBEAT, Heartbeat(self._context).tell))
            while True:
                await self.status()
                async with self._evaluated:
                    self._evaluated.notify_all()
                await asyncio.sleep(self._context.settings.alerts.interval / 1_000)

    async def _tell(self, job: str, tell: Callable[[Status], Awaitable[None]]) -> NoReturn:
        while True:
            async with self._evaluated:
                await self._evaluated.wait()
            if self.latest:
                with self.faults.job(job):
                    await tell(self.latest)

    async def _measure(self) -> Status:
        self.faults.relay("projector", self.projector.fault if self.projector else "")
        status = await measure(self._context, self.faults)
        status.alerts = self._alerts.evaluate(status, self._context.clock.now())
        _log_changes(self._firing, status.alerts)
        self.latest, self._firing = status, status.alerts
        return status


def _log_changes(before: list[Alert], after: list[Alert]) -> None:
    was, firing = by_key(before), by_key(after)
    for name, subject in firing.keys() - was.keys():
        logger.warning("alert_firing", alert=name, subject=subject, message=firing[name, subject].message)
    for name, subject in was.keys() - firing.keys():
        logger.warning("alert_cleared", alert=name, subject=subject)
