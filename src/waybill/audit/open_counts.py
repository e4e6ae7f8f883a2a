"""Counts of what is open, parked or waiting for a person, kept up to date without reading finished history again.

The ids are divided into spans, each with its own counts. A span is counted afresh when it gains a row, so
a repeated insert cannot make a count drift.
"""

import asyncio
from bisect import bisect_right
from collections.abc import Callable
from typing import NamedTuple

import msgspec
from msgspec import Struct

from waybill.audit.id_ranges import Span, first_span
from waybill.domain.events import State
from waybill.domain.lifecycle import FINAL
from waybill.schemas.clickhouse import Row, Store, query

SPAN_SIZE = 50_000
"""Planning a span's queries takes 50 ms, which is as long as running them on 30,000 deliveries."""
IDS_NAMED = 5
_SAVE_EVERY_MS = 60_000
_MARK = "open-counts-3"  # counts that were saved with other fields are not read


class Unsettled(Struct, frozen=True):
    """One queue's part of one span."""

    queue: str
    open: int
    deferred: int
    dead_letters: int
    unknown_outcomes: int
    refused_outside: int
    quarantined: int
    lost: int
    unjudged: int
    first_spam_at: int
    last_quarantined_at: int
    oldest_at: int
    oldest_due_at: int


class Unacknowledged(Struct, frozen=True):
    """The cases of one queue in one span that wait for a person, and whose escalation met the same obstacle."""

    queue: str
    count: int
    overdue: int
    oldest_at: int
    obstacle: str
    last_ended_at: int
    ids: list[str]  # the newest few


class SpanCounts(NamedTuple):
    span: Span
    unsettled: list[Unsettled]
    unacknowledged: list[Unacknowledged]
    to_review: int


_COUNT_OF: dict[str, Callable[[Unsettled], int]] = {
    State.PENDING: lambda part: part.open - part.deferred,
    State.DEFERRED: lambda part: part.deferred,
    State.FAILED: lambda part: part.dead_letters + part.unknown_outcomes,
    State.QUARANTINED: lambda part: part.quarantined,
}


class _Counts(Struct):
    generation: int  # of the store's contents: a rebuild starts another
    batch: int  # every insert up to this one is counted
    spans: list[SpanCounts]


class OpenCounts:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._counts = _Counts(-1, 0, [])
        self._saved_batch = 0
        self._refreshing: asyncio.Task[None] | None = None
        self._turn = asyncio.Lock()

    async def read(self) -> list[SpanCounts]:
        await self._refresh()
        return self._counts.spans

    async def spans_holding(self, state: str, queue: str = "") -> list[Span]:
        """In order, with neighbours joined. What is not settled is a small part of the history."""
        if state not in _COUNT_OF:
            return [Span()]
        await self._refresh()
        found: list[Span] = []
        for span, parts, *_ in self._counts.spans:
            if any(_COUNT_OF[state](part) for part in parts if queue in ("", part.queue)):
                found.append(
                    Span(found.pop().low, span.high) if found and found[-1].high == span.low else span
                )
        return found

    async def _refresh(self) -> None:
        """A caller that gives up waiting does not undo a long first count."""
        async with self._turn:
            if self._refreshing:
                await asyncio.wait([self._refreshing])
            self._refreshing = asyncio.create_task(self._catch_up())
            self._refreshing.add_done_callback(lambda task: task.cancelled() or task.exception())
            await asyncio.shield(self._refreshing)

    async def _catch_up(self) -> None:
        marks = await self._store.rows("status", query("read_mark"), {"name": "generation"})
        generation = marks[0]["serial"] if marks else 0
        if self._counts.generation != generation:
            self._counts = await self._load(generation) or await self._count_all(generation)
        touched = await self._store.rows("status", query("touched"), {"after": self._counts.batch})
        if touched:
            spans = await self._recount([(row["first"], row["last"]) for row in touched])
            self._counts = _Counts(generation, max(row["newest"] for row in touched), spans)
            if self._counts.batch - self._saved_batch > _SAVE_EVERY_MS:
                await self._save(self._counts)

    async def _recount(self, stretches: list[tuple[str, str]]) -> list[SpanCounts]:
        lows = [each.span.low for each in self._counts.spans]
        stale = {
            index
            for first, last in stretches
            for index in range(bisect_right(lows, first) - 1, bisect_right(lows, last))
        }
        spans = []
        for index, counted in enumerate(self._counts.spans):
            spans += await self._count(counted.span) if index in stale else [counted]
        return spans

    async def _count_all(self, generation: int) -> _Counts:
        [newest] = await self._store.rows("status", query("newest_batch"))
        counts = _Counts(generation, newest["batch"], await self._count(Span()))
        await self._save(counts)
        return counts

    async def _count(self, whole: Span) -> list[SpanCounts]:
        counted, rest = [], whole
        while rest.low < rest.high:
            span, rest = await first_span(self._store, "status", rest, SPAN_SIZE)
            counted.append(await self._count_one(span))
        return counted

    async def _count_one(self, span: Span) -> SpanCounts:
        async def rows(name: str) -> list[Row]:
            asked = {**span._asdict(), "final": [*map(str, FINAL)], "named": IDS_NAMED}
            return await self._store.rows("status", query(name), asked)

        [has] = await rows("span_has")
        return SpanCounts(
            span,
            msgspec.convert(await rows("unsettled"), list[Unsettled]),
            msgspec.convert(await rows("unacknowledged"), list[Unacknowledged]) if has["deadlines"] else [],
            (await rows("to_review"))[0]["count"] if has["review"] else 0,
        )

    async def _load(self, generation: int) -> _Counts | None:
        for mark in await self._store.rows("status", query("read_mark"), {"name": _MARK}):
            counts = msgspec.json.decode(mark["document"], type=_Counts)
            if counts.generation == generation:
                return counts
        return None

    async def _save(self, counts: _Counts) -> None:
        mark = {"name": _MARK, "serial": counts.batch, "document": msgspec.json.encode(counts).decode()}
        await self._store.insert("marks", "FORMAT JSONEachRow", msgspec.json.encode(mark))
        self._saved_batch = counts.batch
