"""Reads deliveries' events back from the store, with the notices that bear on them."""

import asyncio
from collections import defaultdict
from collections.abc import Collection, Iterable
from typing import NamedTuple

import msgspec
import structlog

from waybill.audit.id_ranges import chunks
from waybill.audit.wait_causes import Conditions
from waybill.audit.waits import Wait, waits
from waybill.domain.control import QueueDefinition
from waybill.domain.events import BroughtForward, DeliveryRequested, Event, Linked, Notice
from waybill.domain.lifecycle import FINAL, PARKED
from waybill.errors import UnavailableError
from waybill.ports import Log
from waybill.schemas import codec, topics
from waybill.schemas.clickhouse import Row, Store, Workload, query, series

KAFKA_PATIENCE_S = 1.0
_logger = structlog.get_logger()
_TYPES = {cls.__name__: cls for cls in codec.EVENT_TYPES}


class History(NamedTuple):
    """One delivery's rows and events, side by side: its steps in order, then its remarks by time."""

    rows: list[Row]
    events: list[Event]

    @property
    def requested(self) -> DeliveryRequested:
        assert isinstance(self.events[0], DeliveryRequested)
        return self.events[0]

    @property
    def id(self) -> str:
        return self.requested.delivery_id

    @property
    def cause(self) -> str:
        """Why it was made from another delivery, if it was."""
        return str(self.rows[0]["link"])

    @property
    def shard(self) -> int:
        return int(self.rows[0]["shard"])

    @property
    def admitted(self) -> bool:
        return bool(self.rows[0]["standing"] == "logged")

    @property
    def latest(self) -> Row:
        """The row that gives its state."""
        return next(row for row in reversed(self.rows) if row["state"])

    @property
    def reason(self) -> str:
        """Of its state. Being brought forward leaves a deferral's as it was."""
        steps = (row for row in reversed(self.rows) if row["state"])
        return str(next(row for row in steps if row["type"] != BroughtForward.__name__)["reason"])

    @property
    def feedback(self) -> str:
        """The weightiest."""
        row = max(self.rows, key=lambda row: row["feedback_weight"])
        return str(row["feedback"]) if row["feedback_weight"] else ""

    @property
    def is_open(self) -> bool:
        return self.latest["state"] not in FINAL | PARKED


async def read_histories(store: Store, workload: Workload, ids: Collection[str]) -> list[History]:
    """Of those of the ids that are deliveries."""
    by_id: dict[str, list[Row]] = defaultdict(list)
    for some in chunks(sorted(ids)):
        for row in await store.rows(workload, query("events_of"), {"ids": some}):
            by_id[row["delivery_id"]].append(row | msgspec.json.decode(row["details"] or "{}"))
    histories = []
    for rows in by_id.values():
        rows.sort(key=_place_in_history)
        if rows[0]["type"] == DeliveryRequested.__name__ and rows[0]["standing"] != "void":
            histories.append(History(rows, [msgspec.convert(row, _TYPES[row["type"]]) for row in rows]))
    return histories


def _place_in_history(row: Row) -> tuple[object, ...]:
    """A link comes before the deadline that is set with it."""
    is_remark = row["seq"] == 0 and row["type"] != DeliveryRequested.__name__
    return is_remark, row["seq"], row["at"], row["type"] != Linked.__name__, row["type"], row["ref"]


async def read_waits(
    store: Store, log: Log, workload: Workload, histories: Iterable[History], now: int
) -> dict[str, list[Wait]]:
    """Each one's, under its id."""
    groups = defaultdict(list)
    for history in histories:
        groups[history.is_open, history.admitted].append(history)
    found: dict[str, list[Wait]] = {}
    for alike in groups.values():
        conditions = await _read_conditions(store, log, workload, alike, now)
        found |= {each.id: waits(each.events, conditions, each.shard, now) for each in alike}
    return found


async def _read_conditions(
    store: Store, log: Log, workload: Workload, histories: Collection[History], now: int
) -> Conditions:
    """For deliveries that are alike in `is_open` and in `admitted`."""
    unserved = await _unserved(store, log, workload, [history for history in histories if history.is_open])
    rows = await store.rows(workload, query("queue_definitions"))
    definitions = (msgspec.json.decode(row["document"], type=QueueDefinition) for row in rows)
    providers = {definition.name: definition.provider for definition in definitions}
    steps = [(history.shard, row) for history in histories for row in history.rows if row["state"]]
    wanted = {
        name
        for shard, queue in {(shard, row["queue"]) for shard, row in steps}
        for name in (
            series.pauses(queue),
            series.holds(providers.get(queue, "")),
            series.takeovers(shard),
            series.blocks(shard, queue),
            series.blocks(shard, topics.suspect(queue)),
        )
    }
    times = [row["at"] for _, row in steps] + [now for history in histories if history.is_open]
    parameters = {"series": sorted(wanted), "start": min(times), "end": max(times)}
    rows = await store.rows(workload, query("notices_during"), parameters)
    notices: list[Notice] = [msgspec.json.decode(row["document"], type=_TYPES[row["type"]]) for row in rows]
    return Conditions(notices, providers, unserved)


async def _unserved(store: Store, log: Log, workload: Workload, waiting: list[History]) -> dict[int, int]:
    """An absence of workers is recorded when it ends. One that goes on is known only to Kafka."""
    if not waiting:
        return {}
    served: Collection[int] = {history.shard for history in waiting if history.admitted}
    try:
        async with asyncio.timeout(KAFKA_PATIENCE_S):
            served = await log.owners()
    except (UnavailableError, TimeoutError) as error:
        _logger.warning("workers_unknown", cause=str(error) or "Kafka did not answer in time.")
    unserved = {history.shard: 0 for history in waiting if history.shard not in served}
    for shard in unserved:
        if start := max(
            (each.latest["at"] for each in waiting if each.shard == shard and each.admitted), default=0
        ):
            parameters = {"shard": shard, "series": series.takeovers(shard), "start": start}
            [last] = await store.rows(workload, query("last_served"), parameters)
            unserved[shard] = max(last["at"], start)
    return unserved
