"""The audit's part of `status`, and of the console's charts."""

from collections import defaultdict

from msgspec import Struct

from waybill.audit.id_ranges import chunks
from waybill.audit.incidents import Incidents, incidents
from waybill.audit.open_counts import Unsettled
from waybill.audit.recent_activity import WINDOW_S, Activity, Recent
from waybill.audit.wording import iso, iso_or_none
from waybill.errors import SettingsError
from waybill.schemas.clickhouse import Store, query

MAX_POINTS = 2_000
_HAZARDS_NAMED = 5


class QueueFigures(Struct, kw_only=True):
    open: int = 0  # pending or deferred, whether or not a worker has admitted them
    deferred: int = 0
    oldest_age_seconds: float = 0.0  # since acceptance, or since a scheduled delivery's send time
    oldest_due_at: str | None = None
    dead_letters: int = 0  # failed, but for the next
    unknown_outcomes: int = 0
    quarantined: int = 0
    lost: int = 0  # dead letters whose content a damaged log no longer held
    unjudged: int = 0  # quarantined because the spam check gave no verdict
    first_spam_at: int = 0  # when the oldest of the others was quarantined
    last_quarantined_at: str | None = None
    attempts: dict[str, int] = {}  # the last minute's, by status class: 2xx, 4xx, 5xx, none
    arrivals_per_second: float = 0.0
    sent_per_second: float = 0.0
    bounces: int = 0  # deliveries that bounced in the last day


class PossibleHazard(Struct, frozen=True):
    id: str
    kind: str
    at: str


class PossibleHazards(Struct, frozen=True):
    """The last day's forms that may report a hazard, and that nobody has acted on."""

    count: int
    newest: list[PossibleHazard]


class Figures(Struct, kw_only=True):
    queues: dict[str, QueueFigures]  # every queue that was ever defined or named
    requests_per_second: dict[str, float]  # by provider
    set_aside: int  # records that could not be decoded, ever
    possible_hazards: PossibleHazards | None
    incidents: Incidents


class AttemptsAt(Struct):
    start: str
    attempts: dict[str, int]


async def figures(store: Store, unsettled: list[Unsettled], recent: Recent, now: int) -> Figures:
    queues: dict[str, QueueFigures] = defaultdict(QueueFigures)
    for row in await store.rows("status", query("queue_names")):
        queues[row["queue"]] = QueueFigures()
    for part in unsettled:
        _add_unsettled(queues[part.queue], part, now)
    requests: dict[str, float] = defaultdict(float)
    for activity in recent.activity:
        _add_activity(queues[activity.queue], activity)
        if activity.requests:
            requests[activity.provider] += activity.requests / WINDOW_S
    for ids in chunks(sorted(recent.bounces)):
        for row in await store.rows("status", query("count_by_queue"), {"ids": ids}):
            queues[row["queue"]].bounces += row["count"]
    [set_aside] = await store.rows("status", query("set_aside"))
    return Figures(
        queues=dict(queues),
        requests_per_second=dict(requests),
        set_aside=set_aside["records"],
        possible_hazards=await _possible_hazards(store, recent.hazards),
        incidents=await incidents(store, now),
    )


async def _possible_hazards(store: Store, accepted_at: dict[str, int]) -> PossibleHazards | None:
    found = [
        PossibleHazard(row["id"], row["kind"], iso(accepted_at[row["id"]]))
        for ids in chunks(sorted(accepted_at))
        for row in await store.rows("status", query("unseen_hazards"), {"ids": ids})
    ]
    found.sort(key=lambda form: form.at, reverse=True)
    return PossibleHazards(len(found), found[:_HAZARDS_NAMED]) if found else None


def _add_unsettled(queue: QueueFigures, part: Unsettled, now: int) -> None:
    queue.open += part.open
    queue.deferred += part.deferred
    queue.dead_letters += part.dead_letters
    queue.unknown_outcomes += part.unknown_outcomes
    queue.quarantined += part.quarantined
    queue.lost += part.lost
    queue.unjudged += part.unjudged
    queue.first_spam_at = min(filter(None, (queue.first_spam_at, part.first_spam_at)), default=0)
    queue.last_quarantined_at = max(
        filter(None, (queue.last_quarantined_at, iso_or_none(part.last_quarantined_at))), default=None
    )
    if part.oldest_at:
        queue.oldest_age_seconds = max(queue.oldest_age_seconds, (now - part.oldest_at) / 1000)
    queue.oldest_due_at = min(
        filter(None, (queue.oldest_due_at, iso_or_none(part.oldest_due_at))), default=None
    )


def _add_activity(queue: QueueFigures, activity: Activity) -> None:
    if kind := activity.reply_class:
        queue.attempts[kind] = queue.attempts.get(kind, 0) + activity.events
    if activity.type == "DeliveryRequested":
        queue.arrivals_per_second += activity.events / WINDOW_S
    elif activity.type == "Sent":
        queue.sent_per_second += activity.events / WINDOW_S


async def attempts_over_time(store: Store, since: int, until: int, step: int) -> list[AttemptsAt]:
    if step <= 0 or not 0 <= until - since <= step * MAX_POINTS:
        raise SettingsError(f"A chart has between 1 and {MAX_POINTS:,} steps. Choose another step or period.")
    starts = range(since - since % step, until + 1, step)
    points = {start: AttemptsAt(iso(start), {}) for start in starts}
    parameters = {"since": starts[0], "until": starts[-1] + step, "step": step}
    for row in await store.rows("scan", query("attempts_over_time"), parameters):
        points[row["start"]].attempts[row["reply_class"]] = row["attempts"]
    return list(points.values())
