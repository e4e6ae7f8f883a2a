"""Workloads on a large audit: asking it, and acting on what it finds."""

import asyncio
import json
import random
import time
from collections.abc import Mapping
from contextlib import aclosing
from itertools import count
from statistics import median
from typing import Any

from benchmarks.errors import NoFigure
from benchmarks.meter import Figures, Meter
from benchmarks.provider import Behaviour
from benchmarks.rig import Options, Rig, fresh_rig
from benchmarks.systems.waybill import Waybill, started_waybill
from benchmarks.workloads.operating import seconds_for
from waybill.adapters.kafka import KafkaLog
from waybill.config.kafka import KafkaSettings
from waybill.domain.events import Attempted, DeliveryRequested, Sent
from waybill.domain.ids import new_id
from waybill.journal import event_writes
from waybill.ports import Write
from waybill.stream import read_log

_REAL = 10_000
_COPY_EVERY_MS = 3_600_000


class _History:
    """Real deliveries' events, written again under earlier and earlier ids."""

    def __init__(self, waybill: Waybill) -> None:
        self.ids: list[str] = []
        self.events = 0
        self._data_dir = waybill.folder / ".waybill"
        self._copies = count(1)

    async def grow_to(self, total: int) -> None:
        async with aclosing(KafkaLog(KafkaSettings(), self._data_dir)) as log:
            if not self.events:
                kinds = (DeliveryRequested, Attempted, Sent)
                self._real = [each.event async for each in read_log(log) if isinstance(each.event, kinds)]
                self._writes = event_writes(self._real, 0)
                self.events = len(self._real)
            while self.events < total:
                await log.append(self._copy())
                self.events += len(self._real)

    def _copy(self) -> list[Write]:
        """The first five digits of an id cover nine hours, so changing them gives distinct ids."""
        number, prefixes = next(self._copies), {event.delivery_id[:5] for event in self._real}
        changes = {
            old: new_id(self._real[0].at - (2 * number + turn) * 10 * _COPY_EVERY_MS, b"")[:5]
            for turn, old in enumerate(sorted(prefixes))
        }
        writes = self._writes
        for old, new in changes.items():
            writes = [
                write._replace(value=write.value.replace(old.encode(), new.encode())) for write in writes
            ]
        sample = random.Random(number).choice(self._real).delivery_id
        self.ids.append(changes[sample[:5]] + sample[5:])
        return writes


def audit(options: Options) -> Figures:
    figures: Figures = {}
    with fresh_rig(options) as rig:
        waybill = Waybill(rig)
        waybill.audit_field("name")
        waybill.start()
        waybill.start_workers()
        waybill.submit_file(_REAL)
        rig.wait_for_emails(_REAL)
        waybill.settle()
        figures |= _export(waybill, "CSV of everything", {})
        history = _History(waybill)
        for events in (options.size(1_000_000), options.size(10_000_000)):
            asyncio.run(history.grow_to(events))
            rig.processes.wait_until(
                "the projector", lambda: waybill.knows(history.ids[-1], "sent"), timeout_s=900
            )
            waybill.get("/api/status")
            time.sleep(5)
            asked = iter(random.Random(0).choices(history.ids, k=31))
            why_s = seconds_for(lambda asked=asked: waybill.get(f"/api/deliveries/{next(asked)}"), 31)
            figures[f"{events:,} events: why, ms"] = why_s * 1000
            figures[f"{events:,} events: status, ms"] = (
                seconds_for(lambda: waybill.get("/api/status"), 9) * 1000
            )
            figures |= {f"{events:,} events: {what}": taken for what, taken in _searches(waybill).items()}
        waits_s = [_until_queryable(rig, waybill, turn) for turn in range(15)]
    return figures | {"form to queryable as sent, median, s": median(waits_s), "  worst, s": max(waits_s)}


def _searches(waybill: Waybill) -> Figures:
    def find(**which: object) -> Any:
        return waybill.post("/api/find", which=which, limit=50, newest_first=True).text.splitlines()

    newest = json.loads(find()[0])
    by_field = {"audit_fields": newest["audit_fields"]}
    return {
        "find 50, ms": seconds_for(find, 3) * 1000,
        "find 50 by rule, ms": seconds_for(lambda: find(rule=newest["rule"]), 3) * 1000,
        "find 50 by field, ms": seconds_for(lambda: find(**by_field), 3) * 1000,
        "report, s": seconds_for(lambda: waybill.post("/api/report")),
        **_export(waybill, "CSV by field", by_field),
    }


def _export(waybill: Waybill, name: str, which: Mapping[str, object]) -> Figures:
    began = time.monotonic()
    rows = waybill.post("/api/export", which=which).content.count(b"\n") - 1
    return {f"{name}, s": time.monotonic() - began, f"{name}, rows": rows}


def _until_queryable(rig: Rig, waybill: Waybill, turn: int) -> float:
    time.sleep(turn % 7 / 10)  # out of step with the projector's turns
    began, delivery_id = time.monotonic(), rig.post(rig.forms.next_fields())
    while not waybill.knows(delivery_id, "sent"):
        time.sleep(0.04)
    return time.monotonic() - began


def replay(options: Options) -> Figures:
    total = options.size(100_000)
    with started_waybill(options) as (rig, waybill):
        rig.behave(Behaviour(refuse_all=True))
        waybill.submit_file(total)
        waybill.start_workers()
        waybill.wait_for_audit("deliveries WHERE state = 'failed'", total)
        rig.behave(Behaviour())
        with Meter(rig.processes) as meter:
            said = waybill.command("replay", "--state", "failed", "--reason", "benchmark", "--yes")
        rig.arrivals()
    if f"Replayed: {total:,}." not in said:
        raise NoFigure(f"replay said: {said}")
    return {
        f"{total:,} dead letters, s": meter.seconds,
        "largest worker, MB": meter.largest_mb["worker"],
        "admin with ClickHouse, MB": meter.largest_mb["audit"],
    }
