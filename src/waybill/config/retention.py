"""The times that follow from `content_retention` and `kafka.segment_age`."""

from waybill.config.settings import Settings

_REQUESTS_KEPT_MS = 3 * 3_600_000
_SEGMENT_AGES = 3


def shortest_retention_ms(settings: Settings) -> int:
    own = [queue.content_retention for queue in settings.queues.values() if queue.content_retention]
    return min([settings.content_retention, *own])


def requests_kept_ms(settings: Settings) -> int:
    """How long a form stays on `requests` though it is admitted and stored. A damaged shard is repaired from
    there, and an erasure waits for it."""
    return min(_REQUESTS_KEPT_MS, _SEGMENT_AGES * settings.kafka.segment_age, shortest_retention_ms(settings))
