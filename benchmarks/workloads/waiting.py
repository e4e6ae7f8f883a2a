"""Workloads in which emails wait: for the rate limit, or for their due time."""

import random
import time
from collections.abc import Iterator
from datetime import UTC, datetime, timedelta

from benchmarks.errors import NoFigure
from benchmarks.forms import Fields
from benchmarks.meter import Figures, Meter, percentile
from benchmarks.provider import BATCH_LIMIT, Behaviour
from benchmarks.rig import Options, Rig
from benchmarks.systems.waybill import Waybill, started_waybill

_LATENESS = """
SELECT count() AS n, countIf(late_ms < 0) AS early, quantileExact(0.99)(late_ms) AS p99_ms
FROM (
    SELECT toUnixTimestamp64Milli(attempts.at) - toUnixTimestamp64Milli(waits.due_at) AS late_ms
    FROM (
        SELECT delivery_id, toInt64(ifNull(attempt, 0)) AS turn, at
        FROM delivery_events WHERE type = 'Attempted'
    ) AS attempts
    JOIN (
        SELECT delivery_id, toInt64(ifNull(attempt, 0)) + 1 AS turn, max(next_attempt_at) AS due_at
        FROM delivery_events
        WHERE type IN ('DeliveryRequested', 'Deferred') AND toUnixTimestamp64Milli(next_attempt_at) > 0
        GROUP BY delivery_id, turn
    ) AS waits USING (delivery_id, turn)
)
""".strip()


def plan(options: Options) -> Figures:
    return {
        f"{limit}/s, {workers} working: {name}": value
        for limit in (2, 10, 25)
        for workers in (1, 4)
        for name, value in _against_limit(options, limit, workers).items()
    }


def _against_limit(options: Options, limit: int, workers: int) -> Figures:
    ceiling = limit * BATCH_LIMIT
    backlog = round(ceiling * max(8, options.seconds(20)))
    with started_waybill(options, shards=4) as (rig, waybill):
        rig.behave(Behaviour(requests_per_second=limit))
        waybill.submit_file(backlog)
        for _ in range(workers):
            waybill.start_worker()
        times = sorted(rig.arrivals().values())
        tally = rig.tally()
    # Whole windows of the provider's, or the rounding would be as large as the margin.
    first, last = int(times[backlog // 4]) + 1, int(times[backlog * 9 // 10])
    emails = sum(first <= at < last for at in times)
    return {
        "% of ceiling": 100 * emails / (last - first) / ceiling,
        "% of requests 429": 100 * tally.throttled / tally.requests,
    }


def emergency(options: Options) -> Figures:
    """Five, a little out of step with the provider's window, so that one meets its worst moment."""
    with started_waybill(options, "leasing") as (rig, waybill):
        rig.behave(Behaviour(requests_per_second=2))
        waybill.submit_file(max(5000, options.size(20_000)))
        waybill.start_workers()
        rig.wait_for_emails(1000)
        posted_at = {}
        for _ in range(5):
            fields = rig.forms.next_fields() | {"category": "emergency"}
            posted_at[rig.forms.issued - 1] = time.monotonic()
            rig.post(fields)
            time.sleep(2.2)
        # Lifting the limit any sooner would help a late emergency along.
        time.sleep(3)
        rig.behave(Behaviour(requests_per_second=1000))
        arrivals = rig.arrivals()
    waits_s = [arrivals[number] - at for number, at in posted_at.items()]
    return {"to the provider, median, s": percentile(waits_s, 0.5), "worst, s": max(waits_s)}


def _defer(rig: Rig, waybill: Waybill, count: int, delays_s: tuple[int, int]) -> dict[int, float]:
    """Makes `count` deliveries wait. Returns the due times that the bench itself chose."""
    due_at: dict[int, float] = {}
    chance = random.Random(0)

    def scheduled() -> Iterator[tuple[Fields, datetime]]:
        for _ in range(count):
            delay_s = chance.uniform(*delays_s)
            # Waybill keeps milliseconds, so the due time may be rounded down by one.
            due_at[rig.forms.issued] = time.monotonic() + delay_s - 0.001
            send_at = datetime.now(UTC) + timedelta(seconds=delay_s)
            yield rig.forms.next_fields(), send_at

    if rig.options.defer_by == "schedule":
        waybill.schedule(scheduled())
    else:
        rig.behave(Behaviour(first_try_retry_after_s=delays_s))
        waybill.submit_file(count)
    return due_at


def punctual(options: Options) -> Figures:
    count = options.size(100_000)
    with started_waybill(options) as (rig, waybill):
        waybill.start_workers()
        rig.trickle(1)
        rig.wait_for_emails(rig.forms.issued)
        due_at = _defer(rig, waybill, count, (10, 10 + round(options.seconds(30))))
        arrivals = rig.arrivals()
        waybill.settle()
        audit = waybill.sql(_LATENESS)[0]
    if int(audit["n"]) < count:
        raise NoFigure(f"the audit shows {audit['n']} attempts after a wait, for {count} deliveries")
    figures = {"early, by the audit": float(audit["early"]), "p99 late, s": float(audit["p99_ms"]) / 1000}
    if late_s := [arrivals[number] - at for number, at in due_at.items()]:
        figures["early at the provider"] = sum(late < 0 for late in late_s)
        figures["p99 late at the provider, s"] = percentile(late_s, 0.99)
    return figures


def memory(options: Options) -> Figures:
    return {
        f"largest worker, {name} of {count:,}, MB": measure(options, count)
        for count in (options.size(100_000), options.size(1_000_000))
        for name, measure in (("backlog", _backlog_mb), ("deferred set", _deferred_mb))
    }


def _backlog_mb(options: Options, count: int) -> float:
    with started_waybill(options) as (rig, waybill):
        waybill.submit_file(count)
        with Meter(rig.processes) as meter:
            waybill.start_workers()
            rig.wait_for_emails(count)
    return meter.largest_mb["worker"]


def _deferred_mb(options: Options, count: int) -> float:
    event = "DeliveryRequested" if options.defer_by == "schedule" else "Deferred"
    with started_waybill(options) as (rig, waybill):
        waybill.start_workers()
        with Meter(rig.processes) as meter:
            _defer(rig, waybill, count, (1200, 1800))
            rows = f"(SELECT DISTINCT delivery_id FROM delivery_events WHERE type = '{event}')"
            waybill.wait_for_audit(rows, count)
            time.sleep(3)
        if early := rig.tally().emails:
            raise NoFigure(f"{early} deferred emails went early")
    return meter.largest_mb["worker"]
