"""Tells a webhook when an alert fires, grows or clears."""

from html import escape

from waybill.admin.alerts import Key, by_key
from waybill.admin.notify.calls import call
from waybill.admin.site import Site
from waybill.admin.status import Alert, Status
from waybill.disk import Kept

_AGAIN_MS = 900_000


class Webhook:
    def __init__(self, site: Site) -> None:
        self._site = site
        self._kept = Kept(site.data_dir / "alerts.json", list[Alert])
        self._told = by_key(self._kept.load() or [])
        self._told_at: dict[Key, int] = {}
        self._kept.save(self.told)

    @property
    def told(self) -> list[Alert]:
        """What the webhook believes is firing, or would if there were one."""
        return list(self._told.values())

    async def tell(self, status: Status) -> None:
        """A call that fails is made again next time."""
        firing = by_key(status.alerts)
        try:
            for key, alert in firing.items():
                if self._is_news(key, alert):
                    await self._post("firing", f"Waybill alert, {alert.title}: {alert.message}", alert)
                    self._told[key], self._told_at[key] = alert, self._site.clock.elapsed()
                elif alert.mark < self._told[key].mark:
                    self._told[key] = alert
            for key in self._told.keys() - firing.keys():
                await self._post(
                    "cleared", f"Waybill alert cleared: {self._told[key].title}", self._told[key]
                )
                del self._told[key]
        finally:
            self._kept.save(self.told)

    def _is_news(self, key: Key, alert: Alert) -> bool:
        rested = key not in self._told_at or self._site.clock.elapsed() - self._told_at[key] >= _AGAIN_MS
        return key not in self._told or (alert.mark > self._told[key].mark and rested)

    async def _post(self, state: str, text: str, alert: Alert) -> None:
        if url := self._site.settings.alerts.webhook_url.get_secret_value():
            fields = {name: getattr(alert, name) for name in ("alert", "subject", "message", "since")}
            await call(
                "alerts.webhook_url", url, {"text": escape(text, quote=False), "state": state, **fields}
            )
