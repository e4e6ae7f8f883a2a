"""How many suspect emergencies are sent anyway. The rest are quarantined, so junk cannot spend a quota."""

from collections.abc import Mapping

from waybill.domain.events import OVER_RATE_LIMIT, DeliveryRequested
from waybill.domain.holds import DAY_MS

A_DAY = 6
"""For each kind of suspect, shared among the shards."""


class SuspectAllowance:
    """Each kind has its own, so that a bot's junk cannot use up that of a tenant on the same network, or of
    one whose browser filled in the honeypot."""

    def __init__(self, whole_at: Mapping[str, int], shards: int) -> None:
        self.whole_at = dict(whole_at)
        self._cost_ms = DAY_MS // -(-A_DAY // shards)

    def take(self, event: DeliveryRequested, now: int) -> bool:
        kind = f"{'rate' if event.suspect == OVER_RATE_LIMIT else 'spam'}/{'hazard' if event.hazard else 'other'}"
        at = min(event.at, now)
        whole_at = max(at, min(self.whole_at.get(kind, 0), now + DAY_MS)) + self._cost_ms
        if whole_at > at + DAY_MS:
            return False
        self.whole_at[kind] = whole_at
        return True
