"""The audit's part of `status`, and of the console's charts."""

from collections import defaultdict

from msgspec import Struct

from waybill.audit.tally import Tally, Unsettled
from waybill.audit.wording import iso, iso_or_none
from waybill.errors import SettingsError
from waybill.schemas.clickhouse import Row, Store, query

RECENT_MS = 300_000
BOUNCES_MS = 86_400_000
MAX_POINTS = 2_000


class QueueFigures(Struct, kw_only=True):
    queue: str = ""
    open: int = 0  # pending or deferred, whether or not a worker has admitted them
    deferred: int = 0
    oldest_age_seconds: float = 0.0  # since acceptance, or since a scheduled delivery's send time
    oldest_due_at: str | None = None
    dead_letters: int = 0  # failed, but for the next
    unknown_outcomes: int = 0
    quarantined: int = 0
    attempts: dict[str, int] = {}  # recent ones by status class: 2xx, 4xx, 5xx, none
    arrivals_per_second: float = 0.0
    sent_per_second: float = 0.0
    bounces: int = 0  # deliveries that bounced in the last day


class Figures(Struct, kw_only=True):
    window_seconds: float  # what "recent" and the rates cover
    queues: dict[str, QueueFigures]  # every queue that was ever defined or named
    requests_per_second: dict[str, float]  # by provider
    set_aside: int  # records that could not be decoded, ever


class AttemptsAt(Struct):
    start: str
    attempts: dict[str, int]


async def figures(store: Store, tally: Tally, now: int, window_ms: int) -> Figures:
    queues: dict[str, QueueFigures] = defaultdict(QueueFigures)
    for row in await store.rows("status", query("queue_names")):
        queues[row["queue"]] = QueueFigures()
    for part in await tally.unsettled():
        _add_unsettled(queues[part.queue], part, now)
    requests: dict[str, float] = defaultdict(float)
    seconds = window_ms / 1000
    for row in await store.rows("status", query("recent_activity"), {"start": now - window_ms}):
        _add_activity(queues[row["queue"]], row, seconds)
        if row["requests"]:
            requests[row["provider"]] += row["requests"] / seconds
    bounces = query("bounces_by_queue", bounced=query("recent_bounces"))
    for row in await store.rows("status", bounces, {"start": now - BOUNCES_MS}):
        queues[row["queue"]].bounces = row["bounces"]
    for name, queue in queues.items():
        queue.queue = name
    [set_aside] = await store.rows("status", query("set_aside"))
    return Figures(
        window_seconds=seconds,
        queues=dict(sorted(queues.items())),
        requests_per_second=dict(requests),
        set_aside=set_aside["records"],
    )


def _add_unsettled(queue: QueueFigures, part: Unsettled, now: int) -> None:
    queue.open += part.open
    queue.deferred += part.deferred
    queue.dead_letters += part.dead_letters
    queue.unknown_outcomes += part.unknown_outcomes
    queue.quarantined += part.quarantined
    if part.open:
        queue.oldest_age_seconds = max(queue.oldest_age_seconds, (now - part.oldest_at) / 1000)
    queue.oldest_due_at = min(
        filter(None, (queue.oldest_due_at, iso_or_none(part.oldest_due_at))), default=None
    )


def _add_activity(queue: QueueFigures, row: Row, seconds: float) -> None:
    if row["reply_class"]:
        queue.attempts[row["reply_class"]] = queue.attempts.get(row["reply_class"], 0) + row["events"]
    if row["type"] == "DeliveryRequested":
        queue.arrivals_per_second += row["events"] / seconds
    elif row["type"] == "Sent":
        queue.sent_per_second += row["events"] / seconds


async def attempts_over_time(store: Store, since: int, until: int, step: int, queue: str) -> list[AttemptsAt]:
    if step <= 0 or not 0 <= until - since <= step * MAX_POINTS:
        raise SettingsError(f"A chart has between 1 and {MAX_POINTS:,} steps. Choose another step or period.")
    starts = range(since - since % step, until + 1, step)
    points = {start: AttemptsAt(iso(start), {}) for start in starts}
    parameters = {"since": starts[0], "until": starts[-1] + step, "step": step, "queue": queue}
    for row in await store.rows("scan", query("attempts_over_time"), parameters):
        points[row["start"]].attempts[row["reply_class"]] = row["attempts"]
    return list(points.values())
