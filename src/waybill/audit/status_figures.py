"""The audit's figures for `status`, the alerts and the console's charts."""

import asyncio
from collections import Counter, defaultdict
from collections.abc import Iterable
from typing import NamedTuple

import msgspec
from msgspec import Struct

from waybill.audit.id_ranges import chunks
from waybill.audit.incidents import DAY_MS, Incidents, incidents
from waybill.audit.open_counts import IDS_NAMED, OpenCounts, Unacknowledged, Unsettled
from waybill.audit.recent_activity import WINDOW_S, Activity, Recent, caught_up
from waybill.audit.wording import iso, iso_or_none
from waybill.domain.events import CopyFailed, ReceiptWithheld
from waybill.errors import SettingsError
from waybill.schemas.clickhouse import Row, Store, query

MAX_POINTS = 2_000
_AGEING_MS = 120_000
_RESTORED = "restored"


class QueueFigures(Struct, kw_only=True):
    open: int = 0  # pending or deferred, whether or not a worker has admitted them
    deferred: int = 0
    oldest_age_seconds: float = 0.0  # since acceptance, or since a scheduled delivery's send time
    oldest_due_at: str | None = None
    dead_letters: int = 0  # failed, but for the next
    unknown_outcomes: int = 0
    refused_outside: int = 0  # dead letters to visitors or customers that were rejected or suppressed
    quarantined: int = 0
    lost: int = 0  # dead letters whose content a damaged log no longer held
    unjudged: int = 0  # quarantined because the spam check gave no verdict
    first_spam_at: int = 0  # when the oldest of the others was quarantined
    last_quarantined_at: str | None = None
    attempts: dict[str, int] = {}  # the last minute's, by status class: 2xx, 4xx, 5xx, none
    arrivals_per_second: float = 0.0
    sent_per_second: float = 0.0
    bounces: int = 0  # deliveries that bounced in the last day
    unacknowledged: int = 0  # forms with a deadline that nobody has acknowledged
    overdue: int = 0  # those of them that have escalated, or had nobody to escalate to
    oldest_unacknowledged_at: str | None = None


class Named(Struct, frozen=True):
    """Some deliveries, with the ids of the newest few."""

    count: int = 0
    ids: list[str] = []
    last_at: int = 0


class CaseFigures(Struct, frozen=True, kw_only=True):
    to_review: int = 0
    unanswered: Named = Named()  # their escalation has ended, and nobody has acknowledged them
    overdue_after_restore: Named = Named()  # the same, because a restore may have lost their escalation
    failed_copies: Named = Named()  # in the last day
    receipts_capped_at: str | None = None  # when the daily cap last withheld one, in the last day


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
    cases: CaseFigures


class AttemptsAt(Struct):
    start: str
    attempts: dict[str, int]


class _Reading(NamedTuple):
    """All that the figures need from the store."""

    queues: list[str]
    unsettled: list[Unsettled]
    unacknowledged: list[Unacknowledged]
    bounces: Counter[str]
    set_aside: int
    possible_hazards: PossibleHazards | None
    incidents: Incidents
    cases: CaseFigures


class StatusFigures:
    """It reads the store again only after an insert, or when something may have aged out of a figure."""

    def __init__(self, store: Store, open_counts: OpenCounts) -> None:
        self._store = store
        self._open_counts = open_counts
        self._recent = Recent()
        self._version: Row = {}
        self._reading: _Reading | None = None
        self._turn = asyncio.Lock()

    async def at(self, now: int) -> Figures:
        async with self._turn:
            [version] = await self._store.rows("status", query("store_version"))
            version["period"] = now // _AGEING_MS
            if version["generation"] != self._version.get("generation"):
                self._recent = Recent()
            if version != self._version or not self._reading:
                self._reading, self._version = await self._read(now), version
        return _figures(self._reading, self._recent.last_minute(now), now)

    async def _read(self, now: int) -> _Reading:
        store = self._store
        spans = await self._open_counts.read()
        unacknowledged = [part for span in spans for part in span.unacknowledged]
        self._recent = recent = await caught_up(store, self._recent, now)
        [set_aside] = await store.rows("status", query("set_aside"))
        return _Reading(
            [row["queue"] for row in await store.rows("status", query("queue_names"))],
            [part for span in spans for part in span.unsettled],
            unacknowledged,
            await _by_queue(store, recent.bounces),
            set_aside["records"],
            await _possible_hazards(store, recent.hazards),
            await incidents(store, now),
            await _case_figures(store, sum(span.to_review for span in spans), unacknowledged, now),
        )


def _figures(reading: _Reading, last_minute: list[Activity], now: int) -> Figures:
    queues = defaultdict(QueueFigures, {name: QueueFigures() for name in reading.queues})
    for part in reading.unsettled:
        _add_unsettled(queues[part.queue], part, now)
    for waiting in reading.unacknowledged:
        if waiting.oldest_at <= now or waiting.overdue:  # or its send time has not come
            _add_unacknowledged(queues[waiting.queue], waiting)
    requests: dict[str, float] = defaultdict(float)
    for activity in last_minute:
        _add_activity(queues[activity.queue], activity)
        if activity.requests:
            requests[activity.provider] += activity.requests / WINDOW_S
    for queue, bounces in reading.bounces.items():
        queues[queue].bounces = bounces
    return Figures(
        queues=dict(queues),
        requests_per_second=dict(requests),
        set_aside=reading.set_aside,
        possible_hazards=reading.possible_hazards,
        incidents=reading.incidents,
        cases=reading.cases,
    )


async def _by_queue(store: Store, deliveries: Iterable[str]) -> Counter[str]:
    counts: Counter[str] = Counter()
    for ids in chunks(sorted(deliveries)):
        for row in await store.rows("status", query("count_by_queue"), {"ids": ids}):
            counts[row["queue"]] += row["count"]
    return counts


async def _case_figures(store: Store, to_review: int, waiting: list[Unacknowledged], now: int) -> CaseFigures:
    rows = await store.rows("status", query("case_faults"), {"day_ago": now - DAY_MS, "named": IDS_NAMED})
    faults = defaultdict(Named, {row["type"]: msgspec.convert(row, Named) for row in rows})
    return CaseFigures(
        to_review=to_review,
        unanswered=_ended([part for part in waiting if part.obstacle not in ("", _RESTORED)]),
        overdue_after_restore=_ended([part for part in waiting if part.obstacle == _RESTORED]),
        failed_copies=faults[CopyFailed.__name__],
        receipts_capped_at=iso_or_none(faults[ReceiptWithheld.__name__].last_at),
    )


def _ended(parts: list[Unacknowledged]) -> Named:
    ids = sorted((each for part in parts for each in part.ids), reverse=True)[:IDS_NAMED]
    return Named(
        sum(part.count for part in parts), ids, max((part.last_ended_at for part in parts), default=0)
    )


async def _possible_hazards(store: Store, accepted_at: dict[str, int]) -> PossibleHazards | None:
    found = [
        PossibleHazard(row["id"], row["kind"], iso(accepted_at[row["id"]]))
        for ids in chunks(sorted(accepted_at))
        for row in await store.rows("status", query("unseen_hazards"), {"ids": ids})
    ]
    found.sort(key=lambda form: form.at, reverse=True)
    return PossibleHazards(len(found), found[:IDS_NAMED]) if found else None


def _add_unsettled(queue: QueueFigures, part: Unsettled, now: int) -> None:
    queue.open += part.open
    queue.deferred += part.deferred
    queue.dead_letters += part.dead_letters
    queue.unknown_outcomes += part.unknown_outcomes
    queue.refused_outside += part.refused_outside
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


def _add_unacknowledged(queue: QueueFigures, part: Unacknowledged) -> None:
    queue.unacknowledged += part.count
    queue.overdue += part.overdue
    queue.oldest_unacknowledged_at = min(filter(None, (queue.oldest_unacknowledged_at, iso(part.oldest_at))))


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
