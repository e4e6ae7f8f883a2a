"""The last minute's activity and the last day's bounces, kept up to date from what has been inserted since.

A second is counted afresh when it gains a row, so a repeated insert cannot make a count drift.
"""

from typing import NamedTuple

import msgspec
from msgspec import Struct

from waybill.schemas.clickhouse import Store, query

WINDOW_S = 60
BOUNCES_MS = 86_400_000


class Activity(Struct, frozen=True):
    """The events of one kind in one second."""

    second: int
    type: str
    queue: str
    provider: str
    reply_class: str
    events: int
    requests: float


class Recent(NamedTuple):
    batch: int = -1  # every insert up to this one is counted
    activity: list[Activity] = []
    bounces: dict[str, int] = {}  # when each delivery last bounced


async def caught_up(store: Store, known: Recent, now: int) -> Recent:
    first_second, day_ago = round(now / 1_000) - WINDOW_S, now - BOUNCES_MS
    batch, activity, bounces = known
    for news in await store.rows("status", query("inserted_since"), {"after": batch}):
        stale_from = max(news["earliest"] // 1_000, first_second)
        rows = await store.rows("status", query("activity"), {"start": stale_from * 1_000})
        activity = [each for each in activity if each.second < stale_from]
        activity += msgspec.convert(rows, list[Activity])
        rows = await store.rows("status", query("bounces"), {"after": batch, "start": day_ago})
        bounces = bounces | {row["id"]: max(row["last"], bounces.get(row["id"], 0)) for row in rows}
        batch = news["newest"]
    return Recent(
        batch,
        [each for each in activity if each.second >= first_second],
        {delivery_id: at for delivery_id, at in bounces.items() if at > day_ago},
    )
