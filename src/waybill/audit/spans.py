"""Going through deliveries a range of ids at a time, so that no query's memory grows with the history."""

from collections.abc import AsyncIterator, Mapping
from typing import Any, NamedTuple

from waybill.schemas.clickhouse import Lane, Store, query

EVERY_DELIVERY = "type = 'DeliveryRequested'"


class Span(NamedTuple):
    """From `low` up to but not including `high`."""

    low: str = ""
    high: str = "\U0010ffff"


async def divide(
    store: Store,
    lane: Lane,
    whole: Span,
    size: int,
    *,
    lead: str = EVERY_DELIVERY,
    parameters: Mapping[str, Any] | None = None,
    backwards: bool = False,
) -> AsyncIterator[Span]:
    """Spans that cover the whole. Each holds about `size` deliveries with an event that meets `lead`."""
    sql = query("span_edge", lead=lead, direction="DESC" if backwards else "ASC")
    while edges := await store.rows(lane, sql, {**(parameters or {}), **whole._asdict(), "size": size}):
        below, above = Span(whole.low, edges[0]["delivery_id"]), Span(edges[0]["delivery_id"], whole.high)
        done, whole = (above, below) if backwards else (below, above)
        yield done
    yield whole
