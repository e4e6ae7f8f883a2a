"""Asks the store which forms were in time, for the report, its lists and the exports alike."""

from collections import Counter, defaultdict
from collections.abc import Collection
from typing import Any, NamedTuple

import msgspec

from waybill.audit.filters import COUNTED, UNDELIVERED, Filters, zone_of
from waybill.audit.history import read_histories, read_waits
from waybill.audit.id_ranges import Slice, chunks
from waybill.audit.in_time_rules import Fact, Objectives, Outcome, Verdict, judge
from waybill.audit.wait_causes import QUEUED
from waybill.audit.waits import Wait
from waybill.domain.events import Reason
from waybill.ports import Log
from waybill.schemas.clickhouse import Row, Store, query

_VERDICT = {"outcome": "String", "counted_in": "String", "objective_ms": "Int64"}
COLUMNS = _VERDICT | {"acknowledge_seconds": "Int64", "close_seconds": "Int64"}
"""What a judged row has besides those of `deliveries`."""


class Chosen(NamedTuple):
    """Forms to count, as two conditions: on their ids, and on their first events."""

    ids: str
    request: str
    parameters: dict[str, Any]


class Count(NamedTuple):
    period: str  # its first day
    group: str  # the value of the audit field that was asked for
    verdict: Verdict
    forms: int
    newest: int  # when the last of them was accepted
    acknowledged: dict[int, int]  # how many took each number of seconds
    closed: dict[int, int]


class Judge:
    """For one question. It gives only what meets the filters on the verdict."""

    def __init__(self, store: Store, log: Log, filters: Filters, now: int) -> None:
        self._store = store
        self._log = log
        self._now = now
        self._zone = zone_of(filters).key
        self._queue, self._cause = filters.counted_in.strip().lower(), filters.missed_for.strip().lower()
        self._outcomes = _outcomes_meant(filters.outcome.strip().lower())
        self._objectives: Objectives | None = None

    async def rows(self, part: Slice, direction: str) -> list[Row]:
        slots = {"chosen": part.scope, "request": query("in_period"), "conditions": part.conditions}
        sql = query("sifted_rows", direction=direction, **slots)
        asked = {"now": self._now, "outcomes": self._outcomes}
        rows = await self._store.rows("scan", sql, part.parameters | asked)
        verdicts = await self._verdicts([row["delivery_id"] for row in rows if not row["outcome"]])
        wanted = []
        for row in rows:
            if verdict := verdicts.get(row["delivery_id"]):
                row.update(zip(_VERDICT, verdict, strict=False))
            if self._is_wanted(verdict or _plain_verdict(row)):
                wanted.append(row)
        return wanted

    async def counts(self, chosen: Chosen, period: str, field: list[str]) -> list[Count]:
        """`field` has the spellings of a name to group by. With no `period` it gives no causes."""
        group = query("field_value") if field else "''"
        sql = query("sifted_counts", chosen=chosen.ids, request=chosen.request, group=group)
        asked = {"now": self._now, "period": period or "year", "zone": self._zone, "names": field}
        rows = await self._store.rows("scan", sql, chosen.parameters | asked)
        unjudged = [form for row in rows for form, *_ in row["unjudged"]]
        verdicts = await self._verdicts(unjudged, causes=bool(period))
        counts = [_plain_count(row) for row in rows if row["outcome"]]
        counts += [
            Count(row["period"], row["group"], verdicts[form], 1, at, _once(acknowledged), _once(closed))
            for row in rows
            for form, at, acknowledged, closed in row["unjudged"]
            if form in verdicts
        ]
        return [count for count in counts if self._is_wanted(count.verdict)]

    def _is_wanted(self, verdict: Verdict) -> bool:
        return (
            verdict.outcome in self._outcomes
            and self._queue in ("", verdict.queue)
            and self._cause in ("", verdict.cause)
        )

    async def _verdicts(self, forms: Collection[str], *, causes: bool = False) -> dict[str, Verdict]:
        found: dict[str, Verdict] = {}
        for some in chunks(sorted(forms)):
            facts, objectives = await self._facts(some), await self._known_objectives()
            verdicts = {form: judge(form, facts, objectives, self._now) for form in some if form in facts}
            found |= await self._with_causes(verdicts) if causes or self._cause else verdicts
        return found

    async def _facts(self, forms: list[str]) -> dict[str, list[Fact]]:
        """Theirs, and those of their forwards."""
        found: dict[str, list[Fact]] = {}
        while forms:
            facts: dict[str, list[Fact]] = defaultdict(list)
            for ids in chunks(forms):
                asked = {"ids": ids, "undelivered": [*UNDELIVERED]}
                for fact in msgspec.convert(
                    await self._store.rows("scan", query("decisive_events"), asked), list[Fact]
                ):
                    facts[fact.delivery_id].append(fact)
            found |= {key: own for key, own in facts.items() if own[0].type == "DeliveryRequested"}
            forwards = {fact.ref for own in facts.values() for fact in own if fact.type == "Forwarded"}
            forms = sorted(forwards - found.keys())
        return found

    async def _known_objectives(self) -> Objectives:
        if self._objectives is None:
            rows = await self._store.rows("scan", query("objectives"))
            self._objectives = {(row["settings_revision"], row["queue"]): row["objective_ms"] for row in rows}
        return self._objectives

    async def _with_causes(self, verdicts: dict[str, Verdict]) -> dict[str, Verdict]:
        """Every queue's are read together, since their rows lie together."""
        late = {each.missed_by: form for form, each in verdicts.items() if each.missed_by and not each.cause}
        histories = await read_histories(self._store, "scan", late)
        for missed_by, waited in (
            await read_waits(self._store, self._log, "scan", histories, self._now)
        ).items():
            form = late[missed_by]
            verdicts[form] = verdicts[form]._replace(cause=_longest_wait(waited, verdicts[form].missed_at))
        return verdicts


def _outcomes_meant(word: str) -> list[str]:
    if word == COUNTED:
        return [each.value for each in (Outcome.MET, Outcome.MISSED, Outcome.UNDECIDED, Outcome.WITHHELD)]
    return [word] if word else [outcome.value for outcome in Outcome]


def _plain_verdict(row: Row) -> Verdict:
    return Verdict(row["outcome"], row["counted_in"], row["objective_ms"])


def _plain_count(row: Row) -> Count:
    times = (dict(zip(*row[name], strict=True)) for name in ("acknowledged", "closed"))
    return Count(row["period"], row["group"], _plain_verdict(row), row["forms"], row["newest"], *times)


def _once(seconds: int | None) -> dict[int, int]:
    return {} if seconds is None else {seconds: 1}


def _longest_wait(waits: list[Wait], missed_at: int) -> str:
    """What it waited for after that did not cause the miss."""
    waited: Counter[str] = Counter()
    for wait in waits:
        if wait.cause != Reason.SCHEDULED and wait.start < missed_at:
            waited[wait.cause] += min(wait.end, missed_at) - wait.start
    return max(waited, key=waited.__getitem__, default=QUEUED.name)
