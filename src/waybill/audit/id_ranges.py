"""Going through deliveries a range of ids at a time, so that no query's memory grows with the history."""

from collections.abc import AsyncIterator, Iterator, Mapping
from itertools import pairwise
from typing import Any, NamedTuple

from waybill.schemas.clickhouse import Store, Workload, query

EVERY_DELIVERY = "type = 'DeliveryRequested'"
IDS_PER_QUERY = 1_000
_SAMPLES_PER_SPAN = 200


class Span(NamedTuple):
    """From `low` up to but not including `high`."""

    low: str = ""
    high: str = "\U0010ffff"


class Slice(NamedTuple):
    """A condition on `deliveries` that a bounded number meet, and one on their ids alone that is no narrower."""

    conditions: str
    scope: str
    parameters: dict[str, Any]


async def divide(
    store: Store,
    workload: Workload,
    whole: Span,
    sizes: Iterator[int],
    *,
    lead: str = EVERY_DELIVERY,
    parameters: Mapping[str, Any] | None = None,
    backwards: bool = False,
) -> AsyncIterator[Span]:
    """Spans that cover the whole. Each holds about the next of `sizes` in deliveries that meet `lead`."""
    sql = query("span_edge", lead=lead, direction="DESC" if backwards else "ASC")
    while edges := await store.rows(
        workload, sql, {**(parameters or {}), **whole._asdict(), "size": next(sizes)}
    ):
        below, above = Span(whole.low, edges[0]["delivery_id"]), Span(edges[0]["delivery_id"], whole.high)
        done, whole = (above, below) if backwards else (below, above)
        yield done
    yield whole


async def divide_roughly(store: Store, size: int, lead: str, parameters: Mapping[str, Any]) -> list[Span]:
    """From the first delivery that meets `lead` to the last. It takes one query, for a question about them all."""
    step = max(1, size // _SAMPLES_PER_SPAN)
    for row in await store.rows("scan", query("id_samples", lead=lead), {**parameters, "step": step}):
        edges = {row["first"], *row["samples"][size // step :: size // step], row["last"] + "\0"}
        return [Span(*pair) for pair in pairwise(sorted(edges))]
    return []


def chunks(ids: list[str]) -> list[list[str]]:
    return [ids[start : start + IDS_PER_QUERY] for start in range(0, len(ids), IDS_PER_QUERY)]
