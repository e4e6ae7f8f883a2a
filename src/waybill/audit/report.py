"""For each queue and period, the share of forms that were in time, and why the rest were not."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from datetime import date, timedelta

from msgspec import Struct
from msgspec.structs import asdict, replace

from waybill.audit.export import csv_file
from waybill.audit.filters import COUNTED, Filters, narrowed
from waybill.audit.in_time_queries import Count
from waybill.audit.in_time_rules import Outcome
from waybill.audit.search import Search
from waybill.errors import SettingsError

PERIODS = {"day": 1, "week": 7, "month": 31, "year": 366}
"""With the most days that each can have."""


class ReportLine(Struct, kw_only=True):
    queue: str  # empty in a total of all queues
    period: str  # its first day; empty in a total of all periods
    since: str  # as filters, these two give the part of the period that was counted
    until: str
    objective_seconds: float | None  # of its newest form; none in a total of all queues
    earlier_objectives_seconds: list[float]  # any others that its forms were accepted under
    forms: int
    met: int
    missed: int  # late, failed or bounced, whatever was done afterwards
    undecided: int  # open, and still in time
    withheld: int  # quarantined, or discarded while still in time
    share_met: float | None  # of met and missed
    causes: dict[str, int]  # the misses, commonest first


class _Sum:
    def __init__(self) -> None:
        self.outcomes: Counter[str] = Counter()
        self.causes: Counter[str] = Counter()
        self.newest: dict[int, str] = {}  # by objective

    def add(self, count: Count) -> None:
        verdict = count.verdict
        self.outcomes[verdict.outcome] += count.forms
        self.newest[verdict.objective_ms] = max(count.newest, self.newest.get(verdict.objective_ms, ""))
        if verdict.cause:
            self.causes[verdict.cause] += count.forms


async def report(search: Search, filters: Filters, period: str, now: int, totals: bool) -> list[ReportLine]:
    """A `queue` means the one that a form counts in, so that a reassignment takes no miss away from it."""
    if period not in PERIODS:
        raise SettingsError(f"{period!r} is not a period. Use one of {', '.join(PERIODS)}.")
    filters = replace(
        filters, queue="", counted_in=filters.counted_in or filters.queue, outcome=filters.outcome or COUNTED
    )
    sums: dict[tuple[str, str], _Sum] = defaultdict(_Sum)
    async for count in search.counts(filters, now, period):
        queue, start = count.verdict.queue, count.period
        keys = {(queue, start), ("", start), (queue, ""), ("", "")} if totals else {(queue, start)}
        for key in keys:
            sums[key].add(count)
    return [
        _line(queue, start, sums[queue, start], narrowed(filters, now, _days(start, period)))
        for queue, start in sorted(sums, key=lambda key: [(not part, part) for part in key])
    ]


def _days(start: str, period: str) -> tuple[date, date] | None:
    """The first and the last."""
    if not start:
        return None
    first = date.fromisoformat(start)
    following = first + timedelta(PERIODS[period])
    return first, (following if period in ("day", "week") else following.replace(day=1)) - timedelta(1)


def _line(queue: str, period: str, total: _Sum, counted: Filters) -> ReportLine:
    objectives = [ms / 1000 for ms in sorted(total.newest, key=total.newest.__getitem__)] if queue else []
    met, missed = total.outcomes[Outcome.MET], total.outcomes[Outcome.MISSED]
    return ReportLine(
        queue=queue,
        period=period,
        since=counted.since,
        until=counted.until,
        objective_seconds=objectives[-1] if objectives else None,
        earlier_objectives_seconds=objectives[:-1],
        forms=total.outcomes.total(),
        met=met,
        missed=missed,
        undecided=total.outcomes[Outcome.UNDECIDED],
        withheld=total.outcomes[Outcome.WITHHELD],
        share_met=met / (met + missed) if met or missed else None,
        causes=dict(total.causes.most_common()),
    )


def as_csv(lines: list[ReportLine], zone: str) -> bytes:
    return csv_file([*ReportLine.__struct_fields__, "timezone"], list(_spelt_out(lines, zone)))


def _spelt_out(lines: list[ReportLine], zone: str) -> Iterator[dict[str, object]]:
    for line in lines:
        yield asdict(line) | {
            "queue": line.queue or "Total",
            "period": line.period or "Total",
            "earlier_objectives_seconds": [*map(str, line.earlier_objectives_seconds)],
            "causes": [f"{cause} {forms}" for cause, forms in line.causes.items()],
            "timezone": zone,
        }
