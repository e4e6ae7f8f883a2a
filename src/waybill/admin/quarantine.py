"""Which quarantined forms are discarded with nobody having read them, and when."""

from waybill.admin.content_lookup import retention_of
from waybill.admin.site import Site
from waybill.domain.control import URGENT
from waybill.domain.events import SPAM_CHECK_UNAVAILABLE

_WARNING_MS = 2 * 86_400_000


def may_expire(site: Site, queue: str, reason: str = "") -> bool:
    """An emergency, or a form that nothing has judged, waits for a person however long that takes."""
    definition = (site.control.state.queues | site.settings.definitions()).get(queue)
    return reason != SPAM_CHECK_UNAVAILABLE and not (definition and definition.priority == URGENT)


def expires_soon_in(site: Site, queue: str, quarantined_at: int) -> float | None:
    """In seconds, once it is time to warn of it."""
    retention = retention_of(site, queue)
    left = max(0, quarantined_at + retention - site.clock.now())
    return left / 1_000 if left <= min(_WARNING_MS, retention // 2) and may_expire(site, queue) else None
