"""Going through deliveries a range of ids at a time, so that no query's memory grows with the history."""

from collections.abc import Mapping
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


_NONE = Span("", "")


async def first_span(
    store: Store,
    workload: Workload,
    whole: Span,
    size: int,
    lead: str = EVERY_DELIVERY,
    parameters: Mapping[str, Any] | None = None,
    backwards: bool = False,
) -> tuple[Span, Span]:
    """The part that holds about `size` deliveries that meet `lead`, and the rest, which is empty at the end."""
    sql = query("span_edge", lead=lead, direction="DESC" if backwards else "ASC")
    for row in await store.rows(workload, sql, {**(parameters or {}), **whole._asdict(), "size": size}):
        below, above = Span(whole.low, row["delivery_id"]), Span(row["delivery_id"], whole.high)
        return (above, below) if backwards else (below, above)
    return whole, _NONE


async def first_ids(
    store: Store, whole: Span, size: int, lead: str, parameters: Mapping[str, Any], backwards: bool
) -> tuple[list[str], Span]:
    """The same, with the ids in place of the part."""
    sql = query("first_ids", lead=lead, direction="DESC" if backwards else "ASC")
    rows = await store.rows("scan", sql, {**parameters, **whole._asdict(), "size": size})
    ids = [row["delivery_id"] for row in rows]
    if len(ids) < size:
        return ids, _NONE
    return ids, Span(whole.low, ids[-1]) if backwards else Span(ids[-1] + "\0", whole.high)


async def divide_roughly(store: Store, size: int, period: Mapping[str, Any]) -> list[Span]:
    """The deliveries from `since` to `until`, in one query, for a question about them all."""
    step = max(1, size // _SAMPLES_PER_SPAN)
    for row in await store.rows("scan", query("id_samples"), {**period, "step": step}):
        edges = {row["first"], *row["samples"][size // step :: size // step], row["last"] + "\0"}
        return [Span(*pair) for pair in pairwise(sorted(edges))]
    return []


def chunks(ids: list[str]) -> list[list[str]]:
    return [ids[start : start + IDS_PER_QUERY] for start in range(0, len(ids), IDS_PER_QUERY)]
