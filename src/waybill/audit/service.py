"""`Audit`: everything that the admin API, the commands and the console ask of the audit."""

from collections.abc import AsyncIterator, Callable, Collection, Iterable
from operator import itemgetter

import msgspec

from waybill.audit import cases, in_time_queries
from waybill.audit.export import MEDIA_TYPES, WRITERS, Export, Pages, spread, started
from waybill.audit.filters import Filters, check
from waybill.audit.history import read_histories
from waybill.audit.known_values import Offer, common_values, held, offer
from waybill.audit.lag import Lag, measure_lag
from waybill.audit.open_counts import OpenCounts
from waybill.audit.references import AmbiguousError, firsts, named, printable
from waybill.audit.report import ReportLine, report
from waybill.audit.search import Search
from waybill.audit.sql import run_sql
from waybill.audit.status_figures import AttemptsAt, Figures, StatusFigures, attempts_over_time
from waybill.audit.why import NotFoundError, stories, why
from waybill.consumers.projector.loop import RebuildProgress, rebuild
from waybill.domain.events import CommandApplied
from waybill.errors import SettingsError, WaybillError
from waybill.ports import Clock, Log
from waybill.schemas.clickhouse import Row, Store, query, series

__all__ = ["AmbiguousError", "Audit", "Filters", "NotFoundError"]


class Audit:
    """Make one and keep it: it remembers the status figures between calls.

    Any method raises `UnavailableError` while ClickHouse is down, and `SettingsError` for a bad argument.
    Those that stream check their arguments when called, before the first item is asked for.
    Every result can be given to `msgspec.json.encode`.
    """

    def __init__(self, store: Store, log: Log, clock: Clock) -> None:
        self._store = store
        self._log = log
        self._clock = clock
        self._open_counts = OpenCounts(store)
        self._search = Search(store, log, self._open_counts)
        self._figures = StatusFigures(store, self._open_counts)
        self._rebuilding = False

    async def why(self, reference: str) -> Row:
        """Raises `NotFoundError` or `AmbiguousError`. `waybill.audit.timeline` puts the result into words."""
        return await why(self._store, self._log, reference, self._clock.now())

    async def stories(self, ids: Collection[str]) -> list[Row]:
        """`why` for some hundreds of exact ids, in their order. Any that the audit lacks is left out."""
        histories = {each.id: each for each in await read_histories(self._store, "scan", ids)}
        found = [histories[each] for each in ids if each in histories]
        return await stories(self._store, self._log, "scan", found, self._clock.now())

    async def linked_to(self, ids: Iterable[str]) -> dict[str, list[str]]:
        """For each, its forwards, copies, escalations and receipts, at every remove."""
        return await cases.linked_to(self._store, "scan", ids)

    async def field_values(self, name: str) -> list[str]:
        """Those that recent forms gave for an audit field, the commonest first, in one spelling each."""
        return await common_values(self._store, name)

    async def revision(self, revision: str) -> Row:
        """A row of `revisions`: a template's sources, or the settings. Raises `NotFoundError`."""
        wanted = printable(revision).strip().lower()
        for row in await self._store.rows("lookup", query("revision"), {"revision": wanted}):
            return row
        raise NotFoundError(f"The audit has no template or settings revision {wanted!r}.")

    def find(
        self, filters: Filters, *, limit: int | None = None, newest_first: bool = False, after: str = ""
    ) -> AsyncIterator[Row]:
        """Rows of `deliveries` in order of id, which is also given as `id`. For the next page, pass the
        last id as `after`. Each also has its case's `acknowledge_by`, `acknowledged_at` and `closed_at`."""
        check(filters, now := self._clock.now())
        pages = self._search.pages(filters, now, limit, newest_first, printable(after))
        handled = self._with_handling(pages, lambda row: row["case_id"] or row["delivery_id"])
        return ({"id": row["delivery_id"], **row} async for rows in handled for row in rows)

    async def _with_handling(self, pages: Pages, case_of: Callable[[Row], str]) -> Pages:
        async for rows in pages:
            handling = await cases.handling_of(self._store, "scan", map(case_of, rows), self._clock.now())
            yield [row | handling[case_of(row)] for row in rows]

    async def delivery(self, delivery_id: str) -> Row:
        """As `find` gives it, for an id that `why` gave."""
        (row,) = [row async for row in self.find(Filters(ids=(delivery_id,)))]
        return row

    async def firsts(self, ids: Iterable[str]) -> dict[str, str]:
        """For each exact id that the audit has: that of the form which it repeats, or else itself."""
        return await firsts(self._store, "scan", ids)

    async def named(self, references: Iterable[str], *, several: bool = False) -> dict[str, list[str]]:
        """The ids for each id or short reference that the audit knows, as a person typed it.

        Raises `AmbiguousError` for one that names more than one form, unless `several` are wanted.
        """
        return await named(self._store, "scan", references, several=several)

    async def count(self, filters: Filters) -> int:
        return await self._search.count(filters, self._clock.now())

    async def export(self, filters: Filters, file_format: str, office: str = "UTC") -> Export:
        """Each row has its verdict. CSV also has times in the `office`'s zone."""
        if file_format not in WRITERS:
            raise SettingsError(f"{file_format!r} is not a format. Use one of {', '.join(WRITERS)}.")
        judged = self._search.pages(filters, self._clock.now(), judged=True)
        # Only a form's first row has its handling, so that a sum over the rows counts each form once.
        has_rows, pages = await started(self._with_handling(judged, itemgetter("delivery_id")))
        columns = (
            {row["name"]: row["type"] for row in await self._store.rows("scan", query("delivery_columns"))}
            | in_time_queries.COLUMNS
            | cases.COLUMNS
        )
        if file_format == "csv":
            pages, columns = spread(pages, columns, await held(self._store, "field"), office)
        return Export(MEDIA_TYPES[file_format], has_rows, WRITERS[file_format](pages, columns))

    async def report(
        self, filters: Filters, period: str = "month", *, totals: bool = False, by: str = ""
    ) -> list[ReportLine]:
        """By queue and then period. Totals have an empty queue, period or both, and follow what they add up.

        With `by`, the name of an audit field, each of its values has such lines of its own.
        """
        return await report(self._search, filters, period, self._clock.now(), totals, printable(by).strip())

    async def offers(self, filters: Filters) -> list[Offer]:
        """Values that deliveries have, and that the field filters may have meant but do not match."""
        found = [await offer(self._store, *field) for field in filters.audit_fields.items()]
        return [each for each in found if each.values]

    async def figures(self) -> Figures:
        return await self._figures.at(self._clock.now())

    async def attempts_over_time(self, period_ms: int, step_ms: int) -> list[AttemptsAt]:
        """Up to now, with a point for every step, even an empty one."""
        now = self._clock.now()
        return await attempts_over_time(self._store, now - period_ms, now, step_ms)

    async def command_results(self, command_id: str) -> list[CommandApplied]:
        """One for each part of the command that a shard's owner has finished."""
        rows = await self._store.rows(
            "lookup", query("command_results"), {"series": series.results(command_id)}
        )
        return [msgspec.json.decode(row["document"], type=CommandApplied) for row in rows]

    async def lag(self) -> Lag:
        """Needs Kafka as well."""
        return await measure_lag(self._store, self._log, self._clock.now())

    async def sql(self, sql: str) -> list[Row]:
        """Raises `WaybillError` with the cause if the query is wrong, refused or over a limit."""
        return await run_sql(self._store, sql)

    async def rebuild(self) -> AsyncIterator[RebuildProgress]:
        """It goes on as long as it is iterated, and is safe to abandon."""
        if self._rebuilding:
            raise WaybillError("A rebuild is already under way. Wait for it to finish.")
        self._rebuilding = True
        try:
            async for progress in rebuild(self._log, self._store, self._clock):
                yield progress
        finally:
            self._rebuilding = False
