"""Finds and reports what a damaged log has lost, by comparing it with the audit, which is the only other copy."""

import asyncio
from collections import defaultdict
from collections.abc import Awaitable, Callable, Iterator, Mapping
from contextlib import aclosing

import msgspec
import structlog
from msgspec.structs import replace

from waybill.control import Control
from waybill.domain.checkpoint import Checkpoint
from waybill.domain.content import Content, Request
from waybill.domain.control import Entry, Pause, QueueDefinition, SettingsRevision, TemplateRevision
from waybill.domain.events import DeliveryRequested, LogDamaged, Paused, Resumed
from waybill.domain.lifecycle import FINAL
from waybill.errors import SettingsError
from waybill.journal import event_writes, record_events, scan
from waybill.ports import Clock, Log, Place, Reader, Write
from waybill.schemas import codec, topics
from waybill.schemas.clickhouse import Row, Store, query
from waybill.shard_state.checkpoints import last_checkpoint

_DEFINITIONS: dict[str, type[Entry]] = {
    cls.__name__: cls for cls in (TemplateRevision, SettingsRevision, QueueDefinition)
}
_LOOK_S = 1
_FORMS_AT_ONCE = 1_000

_logger = structlog.get_logger()


class LogDamage:
    """Rows from before the latest restore do not count: that log is older than the audit on purpose."""

    def __init__(self, log: Log, store: Store, clock: Clock) -> None:
        self._log = log
        self._store = store
        self._clock = clock
        self._control = Control(log)

    async def restored_at(self) -> int:
        await self._control.catch_up()
        return self._control.state.restored_at

    async def put_back_control(self) -> None:
        since = {"since": await self.restored_at()}
        entries: list[Entry] = [
            msgspec.json.decode(row["document"], type=_DEFINITIONS[row["kind"]])
            for row in await self._store.rows("write", query("definitions_since"), since)
        ]
        entries += _pauses(await self._store.rows("write", query("last_pauses"), since))
        await self._control.catch_up()
        await self._control.put_back(entries, self._clock.now())

    async def report_events(self, shard: int, before_batch: int) -> bool:
        """Once a shard's events have been projected again, any older row is one that the log lacks.
        True if there are some. From then on, `rebuild` deletes no row that is older than the notice."""
        parameters = {"shard": shard, "since": await self.restored_at(), "before": before_batch}
        [found] = await self._store.rows("write", query("events_not_rewritten"), parameters)
        if found["count"]:
            at = max(self._clock.now(), before_batch)
            notice = LogDamaged(at=at, shard=shard, topics=(topics.EVENTS,), recovered=0, lost=0)
            await record_events(self._log, [notice], shard)
            _logger.error("events_lost", shard=shard, count=found["count"])
        return bool(found["count"])

    async def park_lost_forms(
        self, before_batch: int, cut: Mapping[int, int], projected: Callable[[], Awaitable[None]]
    ) -> None:
        """Of the forms that the audit showed as waiting by that batch, and of the open ones that `events` has
        lost. It first waits for a worker to admit or recover all that it can.

        `cut` has the shards whose `events` were cut, each with the last batch before they were projected again.
        `projected` returns once all that is in `events` now is in the audit.
        """
        rows = await self._store.rows("scan", query("waiting_shards"), {"before": before_batch})
        async with aclosing(self._log.reader()) as reader:
            for shard in sorted({*cut, *(row["shard"] for row in rows)}):
                await self._await_admission(reader, shard)
                await projected()
                await self._park(reader, shard, "still_waiting", before=before_batch)
                if shard in cut:
                    since = await self.restored_at()
                    await self._park(reader, shard, "open_and_not_rewritten", since=since, before=cut[shard])

    async def _await_admission(self, reader: Reader, shard: int) -> None:
        """An old checkpoint may be about the log as it was, so a filler makes the owner write another."""
        place = Place(topics.REQUESTS, shard)
        old = await self._checkpoint(reader, shard)
        await self._log.append([Write(*place, b"")])
        end = (await self._log.bounds([place]))[place].end
        while True:
            await asyncio.sleep(_LOOK_S)
            saved = await self._checkpoint(reader, shard)
            if (
                saved
                and saved != old
                and not saved.repairing
                and saved.positions[topics.REQUESTS].offset >= end
            ):
                return

    async def _checkpoint(self, reader: Reader, shard: int) -> Checkpoint | None:
        try:
            saved = await last_checkpoint(self._log, reader, shard)
        except SettingsError:  # the workers refuse it and say why, and the audit must go on meanwhile
            return None
        return saved.checkpoint if saved else None

    async def _park(self, reader: Reader, shard: int, candidates: str, **batches: int) -> None:
        parameters = {
            **batches,
            "final": [*map(str, FINAL)],
            "shard": shard,
            "limit": _FORMS_AT_ONCE,
            "after": "",
        }
        while rows := await self._store.rows("scan", query(candidates), parameters):
            parameters["after"] = rows[-1]["delivery_id"]
            fields = [row | msgspec.json.decode(row["details"] or "{}") for row in rows]
            waiting = msgspec.convert(fields, list[DeliveryRequested])
            if lost := await self._not_held(reader, Place(topics.REQUESTS, shard), waiting):
                notice = LogDamaged(
                    at=self._clock.now(), shard=shard, topics=(topics.REQUESTS,), recovered=0, lost=len(lost)
                )
                await self._log.append([*event_writes([notice], shard), *(_stand_in(e, shard) for e in lost)])
                _logger.error("forms_lost", shard=shard, count=len(lost))

    async def _not_held(
        self, reader: Reader, place: Place, waiting: list[DeliveryRequested]
    ) -> list[DeliveryRequested]:
        """A worker has had one that is still held, and what was lost is only the event that says so."""
        end, lost = (await self._log.bounds([place]))[place].end, []
        for event in waiting:
            batches = scan(reader, place, event.offset, min(event.offset + 1, end))
            if not [r async for records in batches for r in records if event.delivery_id.encode() in r.value]:
                lost.append(event)
        return lost


def _stand_in(event: DeliveryRequested, shard: int) -> Write:
    request = Request(replace(event, offset=-1), Content(), lost=True)
    return Write(topics.REQUESTS, shard, codec.encode(request), event.delivery_id.encode())


def _pauses(rows: list[Row]) -> Iterator[Pause]:
    """From each queue's last `Paused` and last `Resumed`."""
    by_series: dict[str, dict[str, str]] = defaultdict(dict)
    for row in rows:
        by_series[row["series"]][row["type"]] = row["document"]
    for last in by_series.values():
        if Paused.__name__ in last:
            paused = msgspec.json.decode(last[Paused.__name__], type=Paused)
            pause = Pause(
                queue=paused.queue, since=paused.at, actor=paused.actor, note=paused.note, until=paused.until
            )
            resumed = Resumed.__name__ in last and msgspec.json.decode(last[Resumed.__name__], type=Resumed)
            if resumed and resumed.at >= paused.at:
                pause = replace(pause, resumed=True, until=resumed.at, rate=resumed.rate)
            yield pause
