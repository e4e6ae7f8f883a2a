"""For each queue and period, the share that was sent within its objective, and why the rest was not."""

from collections import Counter, defaultdict

from msgspec import Struct

from waybill.audit.conditions import QUEUED, Conditions
from waybill.audit.filters import Filters, zone_of
from waybill.audit.history import History, read_conditions, read_histories
from waybill.audit.search import Search
from waybill.audit.spans import chunks
from waybill.audit.waits import waits
from waybill.domain.events import State
from waybill.errors import SettingsError
from waybill.ports import Log
from waybill.schemas.clickhouse import Row, Store, query

PERIODS = ("day", "week", "month", "year")


class ReportLine(Struct, kw_only=True):
    queue: str = ""
    period: str = ""  # its first day
    objective_seconds: float = 0
    met: int = 0
    missed: int = 0  # sent late, failed, or still open past the objective
    undecided: int = 0  # open, and still in time
    withheld: int = 0  # quarantined or discarded
    share_met: float | None = None  # of met and missed
    causes: dict[str, int] = {}  # the misses, commonest first


async def report(
    store: Store, log: Log, search: Search, filters: Filters, period: str, now: int
) -> list[ReportLine]:
    if period not in PERIODS:
        raise SettingsError(f"{period!r} is not a period. Use one of {', '.join(PERIODS)}.")
    asked = {"period": period, "zone": zone_of(filters).key, "now": now}
    lines: dict[tuple[str, str], ReportLine] = defaultdict(ReportLine)
    async for conditions, parameters in search.slices(filters, now):
        rows = await store.rows("scan", query("objectives", conditions=conditions), parameters | asked)
        causes = await _causes(store, log, [missed for row in rows for missed in row["missed"]], now)
        for row in rows:
            _add(lines[row["queue"], row["period"]], row, causes)
    return [lines[key] for key in sorted(lines)]


def _add(line: ReportLine, row: Row, causes: dict[str, str]) -> None:
    line.queue, line.period, line.objective_seconds = row["queue"], row["period"], row["objective"] / 1000
    line.met += row["met"]
    line.missed += len(row["missed"])
    line.undecided += row["undecided"]
    line.withheld += row["withheld"]
    line.share_met = line.met / (line.met + line.missed) if line.met or line.missed else None
    found = Counter(causes[missed] for missed in row["missed"] if missed in causes)
    line.causes = dict((Counter(line.causes) + found).most_common())


async def _causes(store: Store, log: Log, missed: list[str], now: int) -> dict[str, str]:
    """By id. Every queue's are read together, since their rows lie together."""
    causes: dict[str, str] = {}
    for ids in chunks(sorted(missed)):
        histories = await read_histories(store, "scan", ids)
        groups = defaultdict(list)
        for history in histories:
            groups[history.is_open, history.admitted].append(history)
        for alike in groups.values():
            conditions = await read_conditions(store, log, "scan", alike, now)
            causes |= {each.requested.delivery_id: _main_cause(each, conditions, now) for each in alike}
    return causes


def _main_cause(history: History, conditions: Conditions, now: int) -> str:
    """Why it failed, or else what it waited for longest."""
    if history.latest["state"] == State.FAILED:
        return str(history.latest["reason"])
    waited: Counter[str] = Counter()
    for wait in waits(history.events, conditions, history.shard, now):
        if wait.cause != "scheduled":
            waited[wait.cause] += wait.end - wait.start
    return max(waited, key=waited.__getitem__, default=QUEUED.name)
