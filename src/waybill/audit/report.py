"""For each queue and period, the share of forms that were in time, and how soon people dealt with them."""

from bisect import bisect_right
from collections import Counter, defaultdict
from collections.abc import Iterator
from datetime import date, timedelta
from itertools import accumulate
from statistics import fmean
from typing import NamedTuple

from msgspec import Struct
from msgspec.structs import asdict, replace

from waybill.audit.export import csv_file
from waybill.audit.filters import COUNTED, Filters, narrowed
from waybill.audit.in_time_queries import Count
from waybill.audit.in_time_rules import Outcome
from waybill.audit.search import Search
from waybill.domain.spelling import fold_choice
from waybill.errors import SettingsError

PERIODS = {"day": 1, "week": 7, "month": 31, "year": 366}
"""With the most days that each can have."""


class ReportLine(Struct, kw_only=True):
    queue: str  # empty in a total of all queues
    period: str  # its first day; empty in a total of all periods
    group: str | None = (
        None  # the value of the audit field that the report is by; none in a total of them all
    )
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
    acknowledged: int
    median_acknowledge_seconds: float | None  # from acceptance or the send time, as is the next
    closed: int
    median_close_seconds: float | None


class _Key(NamedTuple):
    group: str | None
    queue: str
    period: str


class _Sum:
    def __init__(self) -> None:
        self.outcomes: Counter[str] = Counter()
        self.causes: Counter[str] = Counter()
        self.newest: dict[int, int] = {}  # by objective
        self.acknowledged: Counter[int] = Counter()  # by the seconds taken, as is the next
        self.closed: Counter[int] = Counter()

    def add(self, count: Count) -> None:
        verdict = count.verdict
        self.outcomes[verdict.outcome] += count.forms
        self.newest[verdict.objective_ms] = max(count.newest, self.newest.get(verdict.objective_ms, 0))
        self.acknowledged.update(count.acknowledged)
        self.closed.update(count.closed)
        if verdict.cause:
            self.causes[verdict.cause] += count.forms


async def report(
    search: Search, filters: Filters, period: str, now: int, totals: bool, by: str
) -> list[ReportLine]:
    """A `queue` means the one that a form counts in, so that a reassignment takes no miss away from it."""
    if period not in PERIODS:
        raise SettingsError(f"{period!r} is not a period. Use one of {', '.join(PERIODS)}.")
    filters = replace(
        filters, queue="", counted_in=filters.counted_in or filters.queue, outcome=filters.outcome or COUNTED
    )
    sums: dict[_Key, _Sum] = defaultdict(_Sum)
    spellings: dict[str, str] = {}
    async for count in search.counts(filters, now, period, by):
        group = spellings.setdefault(fold_choice(count.group), count.group) if by else None
        own = _Key(group, count.verdict.queue, count.period)
        for key in _with_totals(own) if totals else (own,):
            sums[key].add(count)
    return [
        _line(key, sums[key], narrowed(filters, now, _days(key.period, period)))
        for key in sorted(sums, key=_order)
    ]


def _with_totals(key: _Key) -> set[_Key]:
    within = {_Key(key.group, queue, period) for queue in (key.queue, "") for period in (key.period, "")}
    return {*within, _Key(None, "", "")}


def _order(key: _Key) -> list[tuple[bool, str]]:
    """A total follows what it adds up."""
    return [(key.group is None, ""), *((not part, (part or "").casefold()) for part in key)]


def _days(start: str, period: str) -> tuple[date, date] | None:
    """The first and the last."""
    if not start:
        return None
    first = date.fromisoformat(start)
    following = first + timedelta(PERIODS[period])
    return first, (following if period in ("day", "week") else following.replace(day=1)) - timedelta(1)


def _median(seconds: Counter[int]) -> float | None:
    values = sorted(seconds)
    ranks = list(accumulate(seconds[value] for value in values))
    middles = ((ranks[-1] - 1) // 2, ranks[-1] // 2) if values else ()
    return fmean(values[bisect_right(ranks, middle)] for middle in middles) if values else None


def _line(key: _Key, total: _Sum, counted: Filters) -> ReportLine:
    group, queue, period = key
    objectives = [ms / 1000 for ms in sorted(total.newest, key=total.newest.__getitem__)] if queue else []
    met, missed = total.outcomes[Outcome.MET], total.outcomes[Outcome.MISSED]
    return ReportLine(
        queue=queue,
        period=period,
        group=group,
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
        acknowledged=total.acknowledged.total(),
        median_acknowledge_seconds=_median(total.acknowledged),
        closed=total.closed.total(),
        median_close_seconds=_median(total.closed),
    )


def as_csv(lines: list[ReportLine], zone: str) -> bytes:
    later = ("acknowledged", "median_acknowledge_seconds", "closed", "median_close_seconds", "group")
    first = [name for name in ReportLine.__struct_fields__ if name not in later]
    return csv_file([*first, "timezone", *later], list(_spelt_out(lines, zone)))


def _spelt_out(lines: list[ReportLine], zone: str) -> Iterator[dict[str, object]]:
    for line in lines:
        yield asdict(line) | {
            "queue": line.queue or "Total",
            "period": line.period or "Total",
            "earlier_objectives_seconds": [*map(str, line.earlier_objectives_seconds)],
            "causes": [f"{cause} {forms}" for cause, forms in line.causes.items()],
            "timezone": zone,
        }
