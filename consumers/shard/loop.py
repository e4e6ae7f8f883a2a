"""One shard, from taking it to a failed transaction or a handover. The commit order lives here."""

import asyncio
from collections.abc import Callable, Coroutine
from contextlib import AsyncExitStack, aclosing, suppress
from dataclasses import dataclass, field

from msgspec.structs import replace

from waybill.consumers.damage.detection import Evidence, damaged_topics
from waybill.consumers.damage.numbering import DamageError
from waybill.consumers.damage.repair import Owner, repair
from waybill.consumers.sending.breaker import Breaker
from waybill.consumers.sending.dispatch import Dispatch
from waybill.consumers.sending.health_check import HealthCheck
from waybill.consumers.sending.in_flight import InFlight, InFlightRequest
from waybill.consumers.sending.quotas import Reserves
from waybill.consumers.shard.admission import Admission
from waybill.consumers.shard.checkpoints import Saved, last_checkpoint, open_envelopes, require_no_history
from waybill.consumers.shard.clock import ShardTime
from waybill.consumers.shard.commands import Commands
from waybill.consumers.shard.delays import relay
from waybill.consumers.shard.inbox import Inbox
from waybill.consumers.shard.queues import PartitionQueues, resume_from
from waybill.consumers.shard.repeats import Repeats
from waybill.consumers.shard.transaction import PendingTransaction
from waybill.consumers.shard.trimming import Trimmer
from waybill.consumers.shard.urgent import Overtaking
from waybill.consumers.station import Station
from waybill.domain.checkpoint import Checkpoint, Position
from waybill.domain.events import ShardTaken
from waybill.domain.outcomes import Situation, decide
from waybill.domain.replies import Reply
from waybill.domain.work import DeliveryBatch
from waybill.errors import UnavailableError
from waybill.ports import Membership, Place, Reader, Record, Transactor, Write
from waybill.schemas import codec, topics

_ADMITTED_PER_STEP = 1_500
_ADMITTED_PER_SHORT_STEP = 400
"""For a paced shard, which a long step would make miss its slots. And for one whose queues hold work that
can go, since once they are empty new work skips their topics."""

_CROWD = 4
_GATHER_MS = 80
_PACED_GATHER_MS = 20
"""A transaction costs as much as fifty emails. So after a crowd of forms, the next step lets more gather."""


@dataclass(frozen=True)
class Post:
    """What a shard keeps when it has to be taken again."""

    number: int
    station: Station
    membership: Membership
    breaker: Breaker
    health_check: HealthCheck
    time: ShardTime
    in_flight: InFlight
    wake: asyncio.Event
    leaving: asyncio.Event
    evidence: Evidence = field(default_factory=Evidence)


async def take(post: Post, resources: AsyncExitStack) -> "Shard":
    """Always in this order: fence, load the checkpoint, check it against the log, seek."""
    station, log, number = post.station, post.station.log, post.number
    transactor = await resources.enter_async_context(aclosing(await post.membership.fence(number)))
    reader = await resources.enter_async_context(aclosing(log.reader()))
    await station.control.catch_up()
    saved = await last_checkpoint(log, reader, number)
    post.evidence.idle_since = post.evidence.idle_since or post.time.now()
    post.evidence.admitted_to = await post.membership.last_progress(number)
    if await damaged_topics(log, reader, number, saved, post.evidence):
        owner = Owner(log, reader, transactor, number, post.time)
        await repair(owner, station.control_state, post.evidence)
        raise UnavailableError("The log was damaged, and has been repaired.")
    post.evidence.suspected.clear()
    if saved is None:
        await require_no_history(log, reader, number)
    envelopes = await open_envelopes(reader, number, saved) if saved else {}
    post.in_flight.recover({offset: envelope for offset, envelope in envelopes.items() if envelope})
    checkpoint = saved.checkpoint if saved else Checkpoint(at=0, lineage=station.random.randbytes(8).hex())
    await station.control.put_back(checkpoint.pauses, post.time.now())
    bounds = await log.bounds([Place(t, number) for t in (topics.REQUESTS, topics.URGENT, topics.COMMANDS)])
    starts = {topic: resume_from(checkpoint.positions.get(topic), at) for (topic, _), at in bounds.items()}
    shard = Shard(post, transactor, reader, checkpoint, starts)
    resources.callback(shard.close)
    await shard.open(*(bounds[Place(topic, number)].end for topic in (topics.REQUESTS, topics.COMMANDS)))
    return shard


class Shard:
    """Its memory runs ahead of the log between commits, so after any error all of it is thrown away."""

    def __init__(
        self,
        post: Post,
        transactor: Transactor,
        reader: Reader,
        saved: Checkpoint,
        starts: dict[str, Position],
    ) -> None:
        station, number = post.station, post.number
        self.time = post.time
        self.time.resume(saved.rewound_ms, saved.at)
        self._post = post
        self._station = station
        self._in_flight = post.in_flight
        self._transactor = transactor
        self._reader = reader
        self._saved = saved
        self._committed: Saved | None = None
        self._requests_end = self._commands_end = 0
        self._gather_ms = 0
        self._stopped: dict[str, int] = {}
        self._tasks: list[asyncio.Task[None]] = []
        self._transaction = transaction = PendingTransaction(number, self.time, saved.written)
        self._partitions = partitions = PartitionQueues(station.log, reader, transaction, saved.positions)
        self._inbox = Inbox(station.log, number, starts)
        self._repeats = Repeats(
            station.open_index(number, f"{saved.lineage}-{station.control_state.restored_at}")
        )
        self._admission = Admission(
            station, transaction, partitions, self._repeats, saved, starts[topics.REQUESTS]
        )
        self._overtaking = Overtaking(station.log, reader, number, self._inbox.signals, self._admission)
        self._commands = Commands(station, transaction, partitions, self._inbox, reader, saved)
        self._reserves = Reserves(station, number, self.time, saved.usage)
        self._dispatch = Dispatch(station, transaction, partitions, post.in_flight, self._reserves)
        self._trimmer = Trimmer(
            station, transaction, partitions, self._repeats, saved.filled_at or self.time.now()
        )
        # If an earlier filler has lost its marker, no reader sees past it until this transaction's marker.
        transaction.fill(topics.REQUESTS)
        transaction.events.append(
            ShardTaken(at=self.time.now(), shard=number, worker=station.worker, idle_since=saved.at)
        )

    async def open(self, requests_end: int, commands_end: int) -> None:
        """Nothing goes before the commands that were waiting are taken up: one may withdraw it."""
        self._requests_end, self._commands_end = requests_end, commands_end
        await self._partitions.open(self._station.control_state.queues)
        await self._inbox.read_commands(self._reader, commands_end)
        self._start(self._inbox.follow(self._post.wake.set))
        self._start(self._repeats.catch_up(self._station.log, self._post.number))
        self._start(self._trimmer.trim(lambda: self._committed))

    def close(self) -> None:
        for task in self._tasks:
            task.cancel()
        self._repeats.close()

    def faults(self) -> list[str]:
        """What it cannot do, though it goes on sending."""
        return [self._trimmer.fault] if self._trimmer.fault else []

    async def run(self, running: Callable[[], None]) -> None:
        """Returns once the shard is being given up and nothing is in flight."""
        try:
            await self._run(running)
        except DamageError as error:
            self._post.evidence.suspected.add(error.topic)
            raise

    async def _run(self, running: Callable[[], None]) -> None:
        while True:
            self._post.wake.clear()
            leaving = self._post.leaving.is_set()
            await (self._wind_down() if leaving else self._step())
            await self._commit()
            running()
            if leaving and not self._in_flight.open:
                return
            with suppress(TimeoutError):
                async with asyncio.timeout(self.time.nap()):
                    if self._gather_ms and not leaving:
                        await asyncio.sleep(self._gather_ms / 1_000)
                    await self._post.wake.wait()
            for task in self._tasks:
                if task.done():
                    task.result()

    async def _step(self) -> None:
        await self._partitions.open(self._station.control_state.queues)
        await self._commands.run(self._in_flight, self._admission.position.offset)
        self._settle()
        await self._admit()
        await relay(self._partitions, self.time)
        if self._post.number == 0:  # one shard checks for all
            self._post.health_check.run()
        if self._commands.has_taken_up(self._commands_end):
            await self._dispatch.run()
        await self._trimmer.run()
        self._announce()

    async def _wind_down(self) -> None:
        self._settle()
        self._transaction.moved |= not self._in_flight.open  # the next owner learns from this when we stopped
        self._announce()

    async def _commit(self) -> None:
        """1. A transaction with `Attempted` and the envelope. 2. The request. 3. In a later transaction,
        the outcome. One transaction carries the steps of every envelope that is ready."""
        await self._station.publish()
        self._partitions.flush()
        self._withdraw()
        if sightings := self._repeats.record():
            self._transaction.write(topics.REPEATS, sightings)
        moved, writes = self._transaction.moved, self._transaction.take()
        rewound = self._committed and self._committed.checkpoint.rewound_ms != self.time.rewound_ms
        if not writes and not moved and not rewound:
            return
        newly_frozen = [call for call in self._in_flight.open if call.offset is None]
        checkpoint = self._checkpoint(len(newly_frozen))
        outbox = [*(DeliveryBatch(call.members, call.frozen) for call in newly_frozen), checkpoint]
        writes += [Write(topics.OUTBOX, self._post.number, codec.encode(record)) for record in outbox]

        offsets = await self._transactor.commit(writes)

        for call, offset in zip(newly_frozen, offsets[-len(outbox) :], strict=False):
            call.offset = offset
        if self._committed and offsets[-1] <= self._committed.offset:
            raise DamageError(topics.OUTBOX)
        self._committed = Saved(offsets[-1], checkpoint)
        self._post.evidence.committed(self._committed)
        self._in_flight.launch()
        for write, offset in zip(writes, offsets, strict=True):
            if partition := self._partitions.by_topic.get(write.topic):
                partition.written(Record(offset, write.key, write.value))
            elif write.topic == topics.REPEATS and write.value:
                self._repeats.committed(offset)
        self._post.membership.progress(self._post.number, self._admission.position.offset)

    def _checkpoint(self, newly_frozen: int) -> Checkpoint:
        """The envelopes of this transaction lie just before it, since nothing else writes the partition."""
        earlier = [call.offset for call in self._in_flight.open if call.offset is not None]
        return Checkpoint(
            at=self.time.now(),
            lineage=self._saved.lineage,
            stale_progress=self._saved.stale_progress,
            positions={
                **self._partitions.positions(),
                topics.REQUESTS: self._admission.position,
                topics.URGENT: self._inbox.signals_position,
                topics.COMMANDS: self._inbox.commands_position(self._commands.position),
            },
            envelopes=(*earlier, *range(-newly_frozen, 0)),
            rewound_ms=self.time.rewound_ms,
            usage=self._reserves.usage,
            rulings=self._commands.rulings,
            filled_at=self._trimmer.filled_at,
            repark_at=self._commands.repark_at,
            pauses=tuple(pause for pause in self._station.control_state.pauses.values() if not pause.resumed),
            written=dict(self._transaction.written),
            admitted_ahead=tuple(sorted(self._admission.ahead)),
            suspects=dict(self._admission.suspects.whole_at),
        )

    async def _admit(self) -> None:
        if self._repeats.is_ready:
            self._withdraw()
            paced = any(pace.rate for pace in self._station.control_state.paces.values())
            short = paced or self._dispatch.is_behind or not self._station.control_state.paces
            batch = self._inbox.take_requests(_ADMITTED_PER_SHORT_STEP if short else _ADMITTED_PER_STEP)
            await self._admission.admit(batch)
            taken = sum(codec.count_requests(record.value) for record in batch.records)
            behind = taken >= _ADMITTED_PER_SHORT_STEP // 4 or not self._inbox.is_empty
            if await self._overtaking.run(behind=behind):
                self.time.wake_in(-1)
            crowd = taken >= _CROWD and self._inbox.is_caught_up
            self._gather_ms = (_PACED_GATHER_MS if paced else _GATHER_MS) if crowd else 0
            if not self._inbox.is_empty or self._commands.awaits_admission:
                self.time.wake_in(-1 if batch.records else 10)

    def _withdraw(self) -> None:
        self._repeats.withdraw(self._commands.withdrawn)
        self._commands.withdrawn.clear()

    def _settle(self) -> None:
        for call, reply in self._in_flight.take_answered():
            self._decide(call, self._post.breaker.observe(call, reply))

    def _decide(self, call: InFlightRequest, reply: Reply) -> None:
        station, frozen, now = self._station, call.frozen, self.time.now()
        queue = station.queue(call.members[0].pinned.queue)
        providers = frozen.provider, station.setup.provider_of(queue)
        situation = Situation(
            now=now,
            rewound_ms=self.time.rewound_ms,
            queue=queue,
            policy=station.setup.policy,
            traits=station.setup.traits(frozen.provider),
            last_stoppage=station.control_state.last_stoppage(queue.name, providers, now),
            jitter=station.random.random(),
            held=bool(station.control_state.hold(frozen.provider)),
        )
        decision = decide(call.members, frozen, reply.outcome, situation)
        self._partitions.record(decision)
        unsent = 0 if decision.may_have_gone else len(decision.kept.members)
        self._reserves.count(frozen.provider, -unsent, frozen.attempted_at, reply.used_today or 0)

    def _announce(self) -> None:
        admitted_all = self._inbox.is_empty and self._admission.position.offset >= self._requests_end
        seen_all = admitted_all and self._commands.has_taken_up(self._commands_end)
        status = replace(self._dispatch.status(seen_all=seen_all), trim_fault=self._trimmer.fault)
        if status.stopped != self._stopped:
            # An ex-owner must not answer a pause for the shard, so a commit comes before the answer.
            confirmed = {q: since for q, since in status.stopped.items() if self._stopped.get(q) == since}
            self._stopped, status = status.stopped, replace(status, stopped=confirmed)
            self._transaction.moved = True
            self.time.wake_in(-1)
        shown = self._station.control_state.shards.get(status.shard)
        if status != shown:
            self._station.announce(status)
        if shown and shown.worker != status.worker:
            self._transaction.moved = True  # a commit stops an ex-owner, which would overwrite us in turn

    def _start(self, work: Coroutine[None, None, None]) -> None:
        task = asyncio.create_task(work)
        task.add_done_callback(lambda _: self._post.wake.set())
        self._tasks.append(task)
