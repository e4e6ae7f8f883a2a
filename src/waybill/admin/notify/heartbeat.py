"""Calls a monitor while all is well. Its silence is the one alarm that needs nothing here to work."""

from waybill.admin.alerts import ADVISORY_ALERTS
from waybill.admin.job_failures import HEARTBEAT
from waybill.admin.notify.calls import call
from waybill.admin.site import Site
from waybill.admin.status import Status

_INTERVALS = 6  # a minute by default, since monitors limit how often they are called


class Heartbeat:
    def __init__(self, site: Site) -> None:
        self._site = site
        self._next_at = 0

    async def tell(self, status: Status) -> None:
        settings, elapsed = self._site.settings.alerts, self._site.clock.elapsed()
        url = settings.heartbeat_url.get_secret_value()
        if url and elapsed >= self._next_at and _is_well(status):
            await call("alerts.heartbeat_url", url)
            self._next_at = elapsed + _INTERVALS * settings.interval


def _is_well(status: Status) -> bool:
    """Its own failure is no reason to stop trying."""
    return not (status.kafka_fault or status.audit_fault or status.unowned_shards) and all(
        alert.alert in ADVISORY_ALERTS or (alert.alert, alert.subject) == ("admin_fault", HEARTBEAT)
        for alert in status.alerts
    )
