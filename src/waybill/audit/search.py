"""Finding and counting deliveries."""

import asyncio
from collections.abc import AsyncIterator, Iterator
from itertools import chain
from typing import Any

from msgspec.structs import replace

from waybill.audit.filters import Clauses, Filters, as_sql, check
from waybill.audit.id_ranges import IDS_PER_QUERY, Slice, Span, chunks, divide_roughly, first_ids, first_span
from waybill.audit.in_time_queries import Chosen, Count, Judge
from waybill.audit.known_values import field_meant, names_meant, rules_meant
from waybill.audit.open_counts import OpenCounts
from waybill.audit.references import named
from waybill.ports import Log
from waybill.schemas.clickhouse import Row, Store, query

SPAN_SIZE = 10_000
_COUNTED_AT_ONCE = 2  # the store's connections for scans

_EVERY_ID = Span()
_ALL = 2**31


class Search:
    def __init__(self, store: Store, log: Log, open_counts: OpenCounts) -> None:
        self._store = store
        self._log = log
        self._open_counts = open_counts

    async def pages(
        self,
        filters: Filters,
        now: int,
        limit: int | None = None,
        newest_first: bool = False,
        after: str = "",
        *,
        judged: bool = False,
    ) -> AsyncIterator[list[Row]]:
        """Rows have their verdicts if they are to be `judged`, or if a filter is on the verdict."""
        left = _ALL if limit is None else min(max(limit, 0), _ALL)
        whole = Span(high=after) if newest_first and after else Span(low=after and after + "\0")
        judge = Judge(self._store, self._log, filters, now) if judged or filters.on_verdict else None
        direction = "DESC" if newest_first else "ASC"
        async for part in self.slices(filters, now, whole, left, newest_first):
            found = judge.rows(part, direction) if judge else self._rows(part, direction, left)
            if rows := (await found)[:left]:
                yield rows
            if not (left := left - len(rows)):
                return

    async def _rows(self, part: Slice, direction: str, limit: int) -> list[Row]:
        threads = "2" if "ids" in part.parameters else "1"  # a page is brief, and a person waits for it
        sql = query("find", conditions=part.conditions, direction=direction, threads=threads)
        return await self._store.rows("scan", sql, {**part.parameters, "limit": limit})

    async def count(self, filters: Filters, now: int) -> int:
        if filters.on_verdict:
            return sum([count.forms async for count in self.counts(filters, now)])
        clauses = await self._clauses(filters, now)
        if filters.ids is None and clauses.by_request:
            sql = query("count_requests", lead=clauses.lead)
            [row] = await self._store.rows("scan", sql, clauses.parameters)
            return int(row["count"])
        total = 0
        async for conditions, _, parameters in self.slices(filters, now):
            [row] = await self._store.rows("scan", query("count", conditions=conditions), parameters)
            total += row["count"]
        return total

    async def counts(
        self, filters: Filters, now: int, period: str = "", by: str = ""
    ) -> AsyncIterator[Count]:
        """By verdict. With a `period`, by that, by the cause of a miss and by the audit field `by` as well."""
        judge = Judge(self._store, self._log, filters, now)
        field = await names_meant(self._store, by) if by else []
        parts = await self._chosen(filters, now)
        for start in range(0, len(parts), _COUNTED_AT_ONCE):
            counting = (judge.counts(part, period, field) for part in parts[start : start + _COUNTED_AT_ONCE])
            for count in chain(*await asyncio.gather(*counting)):
                yield count

    async def _chosen(self, filters: Filters, now: int) -> list[Chosen]:
        """What matches, in large parts, since a count holds no rows."""
        clauses = await self._clauses(replace(filters, counted_in=""), now)
        if filters.ids is None and clauses.by_request:
            spans = await divide_roughly(self._store, 30 * SPAN_SIZE, clauses.parameters)
            return [
                Chosen(query("in_span"), clauses.lead, clauses.parameters | span._asdict()) for span in spans
            ]
        return [
            Chosen(query("among_deliveries", conditions=part.conditions), query("in_period"), part.parameters)
            async for part in self.slices(filters, now, most=4 * SPAN_SIZE)
        ]

    async def slices(
        self,
        filters: Filters,
        now: int,
        whole: Span = _EVERY_ID,
        wanted: int = _ALL,
        backwards: bool = False,
        most: int = 0,
    ) -> AsyncIterator[Slice]:
        """The first is little more than the number `wanted`, since matches that lie far apart are slow to read."""
        clauses = await self._clauses(filters, now)
        if filters.ids is not None:
            meant = await named(self._store, "scan", filters.ids)
            for ids in chunks(sorted(set(chain(*meant.values())), reverse=backwards)):
                yield _of_ids(clauses, whole, ids)
            return
        shared, lead = clauses.parameters, clauses.lead
        likely = await self._open_counts.spans_holding(shared.get("state", ""), shared.get("queue", ""))
        sizes = _growing(wanted + 1, most or SPAN_SIZE)
        for low, high in sorted(likely, reverse=backwards):
            rest = Span(max(low, whole.low), min(high, whole.high))
            while rest.low < rest.high:
                if (size := next(sizes)) <= IDS_PER_QUERY:  # to name so few saves searching for them twice
                    ids, rest = await first_ids(self._store, rest, size, lead, shared, backwards)
                    if ids:
                        yield _of_ids(clauses, whole, ids)
                else:
                    span, rest = await first_span(self._store, "scan", rest, size, lead, shared, backwards)
                    yield _slice(clauses, span, query("has_lead", lead=lead), {})

    async def _clauses(self, filters: Filters, now: int) -> Clauses:
        check(filters, now)
        rules = await rules_meant(self._store, filters.rule) if filters.rule.strip() else []
        fields = [await field_meant(self._store, *field) for field in filters.audit_fields.items()]
        return as_sql(filters, now, rules, fields)


def _of_ids(clauses: Clauses, whole: Span, ids: list[str]) -> Slice:
    span = Span(max(whole.low, min(ids)), min(whole.high, max(ids) + "\0"))
    return _slice(clauses, span, query("in_ids"), {"ids": ids})


def _slice(clauses: Clauses, span: Span, among: str, parameters: dict[str, Any]) -> Slice:
    scope = f"{query('in_span')} AND {among}"
    return Slice(
        " AND ".join([scope, *clauses.conditions]), scope, clauses.parameters | span._asdict() | parameters
    )


def _growing(size: int, most: int) -> Iterator[int]:
    while True:
        yield (size := min(size, most))
        size *= 4
