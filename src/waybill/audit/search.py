"""Finding and counting deliveries."""

from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from typing import Any, NamedTuple

from waybill.audit.filters import Filters, select
from waybill.audit.spans import Span, divide
from waybill.audit.why import printable
from waybill.domain.events import State
from waybill.domain.ids import normalise_reference
from waybill.schemas.clickhouse import Row, Store, query

IDS_PER_QUERY = 1_000
SPAN_SIZE = 10_000


class Slice(NamedTuple):
    """A condition on `deliveries` that a bounded number meet."""

    conditions: str
    parameters: dict[str, Any]


class Search:
    def __init__(self, store: Store, open_spans: Callable[[], Awaitable[list[Span]]]) -> None:
        self._store = store
        self._open_spans = open_spans

    async def pages(
        self,
        filters: Filters,
        now: int,
        limit: int | None = None,
        newest_first: bool = False,
        after: str = "",
    ) -> AsyncIterator[list[Row]]:
        left = 2**31 if limit is None else max(limit, 0)
        whole = Span(high=after) if newest_first and after else Span(low=after and after + "\0")
        size = min(max(left * 10, 2_000), SPAN_SIZE)
        async for conditions, parameters in self.slices(filters, now, whole, size, newest_first):
            sql = query("find", conditions=conditions, direction="DESC" if newest_first else "ASC")
            if rows := await self._store.rows("scan", sql, {**parameters, "limit": left}):
                yield rows
            if not (left := left - len(rows)):
                return

    async def count(self, filters: Filters, now: int) -> int:
        total = 0
        async for conditions, parameters in self.slices(filters, now, Span(), SPAN_SIZE):
            total += (await self._store.rows("scan", query("count", conditions=conditions), parameters))[0][
                "count"
            ]
        return total

    async def slices(
        self, filters: Filters, now: int, whole: Span, size: int, backwards: bool = False
    ) -> AsyncIterator[Slice]:
        selection = select(filters, now)
        shared, conditions = selection.parameters, [query("in_span"), *selection.conditions]
        if filters.ids:
            where = " AND ".join([*conditions, "delivery_id IN {ids:Array(String)}"])
            for ids in chunks(sorted(await self._deliveries_named(filters.ids), reverse=backwards)):
                yield Slice(where, {**shared, **whole._asdict(), "ids": ids})
            return
        where = " AND ".join([*conditions, query("has_lead", lead=selection.lead)])
        # Open work is a small part of the history, and the status figures know where it is.
        is_open = shared.get("state") in (State.PENDING, State.DEFERRED)
        for low, high in sorted(await self._open_spans() if is_open else [whole], reverse=backwards):
            part = Span(max(low, whole.low), min(high, whole.high))
            spans = divide(
                self._store, "scan", part, size, lead=selection.lead, parameters=shared, backwards=backwards
            )
            async for span in spans:
                yield Slice(where, {**shared, **span._asdict()})

    async def _deliveries_named(self, references: Sequence[str]) -> set[str]:
        typed = {printable(reference) for reference in references}
        found: set[str] = set()
        for ids in chunks(sorted(typed | set(map(normalise_reference, typed)))):
            rows = await self._store.rows("scan", query("first_references"), {"ids": ids})
            found |= {row["repeats"] or row["delivery_id"] for row in rows}
        return found


def chunks(ids: list[str]) -> list[list[str]]:
    return [ids[start : start + IDS_PER_QUERY] for start in range(0, len(ids), IDS_PER_QUERY)]
