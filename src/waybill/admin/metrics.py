"""The status as Prometheus gauges. A label is only ever a queue, a provider, an alert or a status class."""

from collections.abc import Iterable, Iterator, Sequence

from prometheus_client import CollectorRegistry, generate_latest
from prometheus_client.core import GaugeMetricFamily
from prometheus_client.registry import Collector

from waybill.admin.alerts import PROVIDER_ALERTS, QUEUE_ALERTS, SYSTEM_ALERTS
from waybill.admin.status import Status

_STATUS_CLASSES = ("2xx", "3xx", "4xx", "5xx", "none")
_QUEUE_GAUGES = {
    "open": "Deliveries that are pending or deferred.",
    "deferred": "Deliveries that wait for their next attempt.",
    "oldest_age_seconds": "How long the oldest open delivery has waited.",
    "objective_seconds": "The queue's objective.",
    "catch_up_seconds": "Time to clear the backlog at the last minute's rates; absent if it is not shrinking.",
    "dead_letters": "Failed deliveries that wait for a person.",
    "unknown_outcomes": "Deliveries that may or may not have been sent.",
    "quarantined": "Forms kept as likely spam.",
    "unacknowledged": "Reports with a deadline that nobody has acknowledged.",
    "overdue": "Those of them that are past it.",
    "bounces": "Deliveries that bounced in the last day.",
    "arrivals_per_second": "Forms accepted, over the last minute.",
    "sent_per_second": "Emails that the provider accepted, over the last minute.",
    "paused": "1 while the queue is paused.",
}
_PROVIDER_GAUGES = {
    "limit": "The account's limit in requests a second, as its replies state it.",
    "requests_per_second": "Requests made, over the last minute.",
    "share_of_limit": "The fraction of the limit that Waybill used over the last minute.",
}


def exposition(status: Status) -> bytes:
    registry = CollectorRegistry()
    registry.register(_Gauges(status))
    return generate_latest(registry)


class _Gauges(Collector):
    def __init__(self, status: Status) -> None:
        self._status = status

    def collect(self) -> Iterator[GaugeMetricFamily]:
        status = self._status
        for name, text in _QUEUE_GAUGES.items():
            yield _gauge(
                f"queue_{name}", text, ["queue"], (([q.queue], getattr(q, name)) for q in status.queues)
            )
        attempts = (
            ([queue.queue, kind], queue.attempts.get(kind, 0) / status.window_seconds)
            for queue in status.queues
            if queue.attempts is not None
            for kind in _STATUS_CLASSES
        )
        yield _gauge(
            "queue_attempts_per_second", "Over the last minute.", ["queue", "status_class"], attempts
        )
        for name, text in _PROVIDER_GAUGES.items():
            values = (([provider.provider], getattr(provider, name)) for provider in status.providers)
            yield _gauge(f"provider_{name}", text, ["provider"], values)
        holds = (([provider.provider], provider.hold is not None) for provider in status.providers)
        yield _gauge("provider_held", "1 while the provider is on hold.", ["provider"], holds)
        for name, text, value in (
            (
                "workers",
                "Workers that own a shard.",
                None if status.unowned_shards is None else len(status.workers),
            ),
            ("unowned_shards", "Shards that no worker owns.", status.unowned_shards),
            ("projection_lag_seconds", "How far the audit is behind the log.", status.projection_lag_seconds),
            ("set_aside_records", "Records that could not be decoded, ever.", status.set_aside),
            ("kafka_up", "1 while Kafka answers.", not status.kafka_fault),
            ("audit_up", "1 while ClickHouse answers.", not status.audit_fault),
        ):
            yield _gauge(name, text, [], [([], value)])
        yield _gauge("alert", "1 while the alert fires.", ["alert", "subject"], self._alerts())

    def _alerts(self) -> Iterator[tuple[list[str], float]]:
        status = self._status
        possible = [(alert, queue.queue) for queue in status.queues for alert in QUEUE_ALERTS]
        possible += [(alert, provider.provider) for provider in status.providers for alert in PROVIDER_ALERTS]
        possible += [(alert, "") for alert in SYSTEM_ALERTS]
        firing = {(alert.alert, alert.subject) for alert in status.alerts}
        return ((list(key), key in firing) for key in sorted({*possible, *firing}))


def _gauge(
    name: str, text: str, labels: Sequence[str], values: Iterable[tuple[Sequence[str], float | None]]
) -> GaugeMetricFamily:
    family = GaugeMetricFamily(f"waybill_{name}", text, labels=labels)
    for label_values, value in values:
        if value is not None:
            family.add_metric(label_values, float(value))
    return family
