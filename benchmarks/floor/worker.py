"""Renders one shard's forms, commits `Attempted`, sends them, and commits `Sent`."""

import asyncio
import sys
from collections import deque
from pathlib import Path
from typing import NoReturn

from msgspec import msgpack

from benchmarks.floor import TOPIC
from waybill.adapters.clock import SystemClock
from waybill.adapters.kafka import KafkaLog
from waybill.adapters.providers import open_provider
from waybill.cli.wiring.process import run_role
from waybill.cli.wiring.publishing import load_pinner
from waybill.domain.content import Email, Request
from waybill.domain.events import Attempted, Event, Sent
from waybill.domain.work import MAX_BATCH_BYTES
from waybill.ports import Place, Write
from waybill.rendering import Part, variables
from waybill.schemas import codec, topics

_BATCHES_AHEAD = 16
_TOGETHER_S = 0.020
_CROWD, _GATHER_S = 4, 0.4
_BACKLOG_BYTES = 512 * 1024

_decode = msgpack.Decoder(list[Request]).decode


class Worker:
    def __init__(self, config: Path, shard: int) -> None:
        pinner = load_pinner(config)
        settings = pinner.settings
        template = pinner.templates[settings.queues["maintenance"].template]
        self._log = KafkaLog(settings.kafka, settings.data_dir)
        self._place = Place(TOPIC, shard)
        self._provider = open_provider(settings.provider_for("maintenance"))
        self._subject = Part(template.subject, html=False).render
        self._text = Part(template.text, html=False).render
        self._html = Part(template.html, html=True).render
        self._clock = SystemClock()
        self._waiting: deque[Request] = deque()
        self._batch_size = self._provider.traits.max_batch
        self._in_flight: set[asyncio.Task[None]] = set()
        self._events: list[Event] = []
        self._wake, self._taken = asyncio.Event(), asyncio.Event()
        self._caught_up = False
        self._gathering = asyncio.Lock()

    async def run(self) -> NoReturn:
        await self._log.prepare([TOPIC])
        transactor = await self._log.transactor(f"{TOPIC}-{self._place.shard}")
        connections = self._provider.traits.connections // self._log.shards
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(self._read())
            while True:
                await self._wake.wait()
                if connections and self._in_flight:  # replies that come together share a transaction
                    await asyncio.wait(self._in_flight, timeout=_TOGETHER_S)
                self._wake.clear()
                self._in_flight = {task for task in self._in_flight if not task.done()}
                room = (connections or _BATCHES_AHEAD) - len(self._in_flight)
                ready = [self._attempt() for _ in range(room) if self._waiting]
                self._taken.set()
                records, self._events = codec.encode_events(self._events), []
                if records:
                    await transactor.commit([Write(topics.EVENTS, self._place.shard, r) for r in records])
                self._in_flight |= {tasks.create_task(self._send(*each)) for each in ready}
                if not connections and self._caught_up and sum(len(batch) for batch, _ in ready) >= _CROWD:
                    async with self._gathering:  # as Waybill does, to make fewer transactions and fetches
                        await asyncio.sleep(_GATHER_S - _TOGETHER_S)
                    await asyncio.sleep(_TOGETHER_S)

    async def _read(self) -> NoReturn:
        reader, offset = self._log.reader(follow=True), 0
        while True:
            for fetched in (await reader.read({self._place: offset})).values():
                for record in fetched.records:
                    self._waiting += (requests := _decode(record.value))
                    most = MAX_BATCH_BYTES * len(requests) // len(record.value)
                    self._batch_size = min(self._batch_size, most)
                offset = fetched.next_offset
                self._caught_up = sum(len(record.value) for record in fetched.records) < _BACKLOG_BYTES
                self._wake.set()
            async with self._gathering:
                pass
            while len(self._waiting) >= _BATCHES_AHEAD * self._batch_size:
                self._taken.clear()
                await self._taken.wait()

    def _attempt(self) -> tuple[list[Request], bytes]:
        batch = [self._waiting.popleft() for _ in range(min(self._batch_size, len(self._waiting)))]
        key, now = batch[0].event.delivery_id, self._clock.now()
        self._events += [request.event for request in batch]
        self._events += [
            Attempted(
                delivery_id=request.event.delivery_id,
                seq=1,
                at=now,
                queue=request.event.queue,
                attempt=1,
                provider="main",
                request_key=key,
                batch_size=len(batch),
                worker=TOPIC,
            )
            for request in batch
        ]
        return batch, self._provider.freeze([self._email(request) for request in batch])

    def _email(self, request: Request) -> Email:
        event, values = request.event, variables(request.event, request.content)
        return Email(
            delivery_id=event.delivery_id,
            to=event.recipients,
            subject=self._subject(**values),
            text=self._text(**values),
            html=self._html(**values),
        )

    async def _send(self, batch: list[Request], body: bytes) -> None:
        reply = await self._provider.send(batch[0].event.delivery_id, body, len(batch), ())
        now = self._clock.now()
        self._events += [
            Sent(
                delivery_id=request.event.delivery_id,
                seq=2,
                at=now,
                queue=request.event.queue,
                attempt=1,
                provider="main",
                provider_message_id=verdict.message_id,
            )
            for request, verdict in zip(batch, reply.outcome.verdicts, strict=True)
        ]
        self._wake.set()


if __name__ == "__main__":
    run_role(lambda: Worker(Path(sys.argv[1]), int(sys.argv[2])).run())
