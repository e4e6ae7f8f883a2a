"""The last minute's activity and the last day's bounces and possible hazards, kept up to date from new rows.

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
    hazards: dict[str, int] = {}  # when each form that may report one was accepted

    def last_minute(self, now: int) -> list[Activity]:
        return [each for each in self.activity if each.second >= _first_second(now)]


def _first_second(now: int) -> int:
    return round(now / 1_000) - WINDOW_S


async def caught_up(store: Store, known: Recent, now: int) -> Recent:
    first_second, day_ago = _first_second(now), now - BOUNCES_MS
    batch, activity, bounces, hazards = known
    for news in await store.rows("status", query("inserted_since"), {"after": batch}):
        stale_from = max(news["earliest"] // 1_000, first_second)
        rows = await store.rows("status", query("activity"), {"start": stale_from * 1_000})
        activity = [each for each in activity if each.second < stale_from]
        activity += msgspec.convert(rows, list[Activity])
        bounces = await _with_new(store, "bounces", bounces, batch, day_ago)
        hazards = await _with_new(store, "possible_hazards", hazards, batch, day_ago)
        batch = news["newest"]
    return Recent(
        batch,
        [each for each in activity if each.second >= first_second],
        {delivery_id: at for delivery_id, at in bounces.items() if at > day_ago},
        {delivery_id: at for delivery_id, at in hazards.items() if at > day_ago},
    )


async def _with_new(store: Store, name: str, known: dict[str, int], batch: int, start: int) -> dict[str, int]:
    rows = await store.rows("status", query(name), {"after": batch, "start": start})
    return known | {row["id"]: max(row["last"], known.get(row["id"], 0)) for row in rows}
