"""A shard's loop: each step runs the stages, and commits what they decided. The commit order lives here."""

import asyncio
from collections.abc import Callable, Coroutine
from contextlib import suppress

from msgspec.structs import replace

from waybill.consumers.parts import ShardParts, WorkerParts
from waybill.consumers.sending import blocked
from waybill.consumers.sending.batching import Batcher
from waybill.consumers.sending.dispatch import Dispatched, Dispatcher
from waybill.consumers.sending.limits import Limits
from waybill.consumers.sending.probes import Probes
from waybill.consumers.sending.quotas import Drains, Reserves
from waybill.consumers.sending.rate_limit import RateLimiter
from waybill.consumers.sending.status import shard_status
from waybill.consumers.shard.admission import Admission
from waybill.consumers.shard.case_index import CaseIndex
from waybill.consumers.shard.cases import Cases
from waybill.consumers.shard.commands import Commands
from waybill.consumers.shard.delays import relay
from waybill.consumers.shard.in_flight_request import InFlightRequest
from waybill.consumers.shard.inbox import Inbox
from waybill.consumers.shard.provider_recovery import BringForward
from waybill.consumers.shard.queues import PartitionQueues
from waybill.consumers.shard.recall import Recall
from waybill.consumers.shard.receipts import ReceiptLimits
from waybill.consumers.shard.repeats import Repeats
from waybill.consumers.shard.transaction import PendingTransaction
from waybill.consumers.shard.trimming import Trimmer
from waybill.consumers.shard.urgent import Overtaking
from waybill.domain.checkpoint import Checkpoint, Position
from waybill.domain.events import ShardTaken
from waybill.domain.lifecycle import apply_steps
from waybill.domain.outcomes import Situation, decide
from waybill.domain.suppression import refused_for_good
from waybill.domain.work import DeliveryBatch
from waybill.ports import Reader, Record, Transactor, Write
from waybill.schemas import codec, topics
from waybill.shard_state.checkpoints import Saved
from waybill.shard_state.numbering import DamageError

_ADMITTED_PER_STEP = 1_500
_ADMITTED_PER_SHORT_STEP = 400
"""For a paced shard, which a long step would make miss its slots. And for one whose queues hold work that
can go, since once they are empty new work skips their topics."""

_CROWD, _GATHER_MS = 4, 150
"""A transaction costs as much as a hundred emails. So after a crowd of forms, the next step lets more gather."""
_FLOOD, _FLOOD_GATHER_MS = 100, 400
"""With that many in a step, intake needs the processor that more transactions would take."""
_SHORT_GATHER_MS = 20
"""Where waiting would waste a slot under a rate limit, or leave one of a few connections idle."""


class Shard:
    """Its memory runs ahead of the log between commits, so after any error all of it is thrown away."""

    def __init__(
        self,
        worker: WorkerParts,
        parts: ShardParts,
        transactor: Transactor,
        reader: Reader,
        saved: Checkpoint,
        starts: dict[str, Position],
    ) -> None:
        config, log, number, time = worker.config, worker.log, parts.number, parts.time
        time.resume(saved.rewound_ms, saved.at)
        self.time = time
        self._worker = worker
        self._parts = parts
        self._config = config
        self._in_flight = parts.in_flight
        self._transactor = transactor
        self._reader = reader
        self._saved = saved
        self._committed: Saved | None = None
        self._dispatched = Dispatched()
        self._requests_end = self._commands_end = 0
        self._crowd = 0  # forms that the last step admitted, if it left none behind
        self._stopped: dict[str, int] = {}
        self._tasks: list[asyncio.Task[None]] = []
        self._transaction = transaction = PendingTransaction(number, time, saved.written)
        self._partitions = partitions = PartitionQueues(log, reader, transaction, saved.positions)
        self._inbox = Inbox(log, number, starts)
        lineage = f"{saved.lineage}-{config.control_state.restored_at}"
        self._repeats = Repeats(worker.open_index(number, lineage, "repeats"))
        self._case_index = CaseIndex(worker.open_index(number, lineage, "cases"), transaction)
        self._recall = Recall(log, worker.stored_form, number)
        self._receipts = ReceiptLimits(self._repeats, number, config.shards, saved)
        self._cases = cases = Cases(
            config, transaction, partitions, self._case_index, self._recall, self._receipts, saved
        )
        self._admission = Admission(
            config, transaction, partitions, self._repeats, saved, starts[topics.REQUESTS], cases
        )
        self._overtaking = Overtaking(reader, number, self._inbox, self._admission)
        self._commands = Commands(config, transaction, partitions, self._inbox, reader, saved, cases)
        partitions.add_filter(cases.notice_failures)
        self._bring_forward = BringForward(config, transaction, partitions)
        partitions.add_filter(self._bring_forward.apply)
        self._limits = Limits(
            config,
            worker.accounts,
            time,
            parts.in_flight,
            RateLimiter(config, worker.accounts, number, time),
            Drains(config, number, time),
            Reserves(config, number, time, saved.usage),
        )
        self._dispatcher = Dispatcher(
            config,
            partitions,
            time,
            limits=self._limits,
            probes=Probes(config, number, time, parts.in_flight, worker.random),
            batcher=Batcher(worker.name, number, config, time),
            announce=worker.announcer.announce,
        )
        self._trimmer = Trimmer(
            config, transaction, partitions, self._repeats, saved.filled_at or time.now(), log
        )
        # If an earlier filler has lost its marker, no reader sees past it until this transaction's marker.
        transaction.fill(topics.REQUESTS)
        transaction.events.append(
            ShardTaken(at=self.time.now(), shard=number, worker=worker.name, idle_since=saved.at)
        )

    async def open(self, requests_end: int, commands_end: int) -> None:
        """Nothing goes before the commands that were waiting are taken up: one may withdraw it."""
        self._requests_end, self._commands_end = requests_end, commands_end
        await self._partitions.open(self._config.control_state.queues)
        await self._inbox.read_commands(self._reader, commands_end)
        self._start(self._inbox.follow(self._parts.wake.set))
        self._start(self._repeats.catch_up(self._worker.log, self._parts.number))
        self._start(self._cases.catch_up(self._worker.log))
        self._start(self._trimmer.trim(lambda: self._committed))

    def close(self) -> None:
        for task in self._tasks:
            task.cancel()
        self._recall.close()
        self._repeats.close()
        self._case_index.close()

    def faults(self) -> list[str]:
        """What it cannot do, though it goes on sending."""
        return [fault for fault in (self._trimmer.fault, self._recall.fault) if fault]

    async def run(self, running: Callable[[], None]) -> None:
        """Returns once the shard is being given up and nothing is in flight."""
        try:
            await self._run(running)
        except DamageError as error:
            self._parts.evidence.suspected.add(error.topic)
            raise

    async def _run(self, running: Callable[[], None]) -> None:
        while True:
            self._parts.wake.clear()
            leaving = self._parts.leaving.is_set()
            await (self._wind_down() if leaving else self._step())
            await self._commit()
            running()
            if leaving and not self._in_flight.open:
                return
            with suppress(TimeoutError):
                async with asyncio.timeout(self.time.nap()):
                    if self._crowd >= _CROWD and not leaving:
                        await self._gather()
                    if self._parts.wake.is_set():  # waiting would then give no other task a turn
                        await asyncio.sleep(0)
                    await self._parts.wake.wait()
                    await self._in_flight.gather_replies()
            for task in self._tasks:
                if task.done():
                    task.result()

    async def _gather(self) -> None:
        if self._is_paced or self._in_flight.on_connections:
            await asyncio.sleep(_SHORT_GATHER_MS / 1_000)
        else:
            await self._inbox.gather(_FLOOD_GATHER_MS if self._crowd >= _FLOOD else _GATHER_MS)

    async def _step(self) -> None:
        await self._partitions.open(self._config.control_state.queues)
        await self._commands.run(self._in_flight, self._admission.position.offset)
        self._settle()
        await self._admit()
        self._cases.replace_lost_timers()
        await relay(self._partitions, self.time, lambda ripe: self._cases.ripen(ripe, self._commands.names))
        if self._parts.number == 0:  # one shard checks for all
            self._worker.announcer.announce(self._worker.health_check.run())
        if self._commands.has_taken_up(self._commands_end):
            await self._bring_forward.run()
            await self._dispatch()
        await self._trimmer.run()
        self._announce()

    async def _wind_down(self) -> None:
        self._settle()
        self._transaction.moved |= not self._in_flight.open  # the next owner learns from this when we stopped
        self._announce()

    async def _commit(self) -> None:
        """1. A transaction with `Attempted` and the frozen request. 2. The request. 3. In a later
        transaction, the outcome. One transaction carries the steps of every request that is ready."""
        await self._worker.announcer.publish()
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
        writes += [Write(topics.OUTBOX, self._parts.number, codec.encode(record)) for record in outbox]

        offsets = await self._transactor.commit(writes)

        for call, offset in zip(newly_frozen, offsets[-len(outbox) :], strict=False):
            call.offset = offset
        if self._committed and offsets[-1] <= self._committed.offset:
            raise DamageError(topics.OUTBOX)
        self._committed = Saved(offsets[-1], checkpoint)
        self._parts.evidence.committed(self._committed)
        self._in_flight.launch()
        self._note_written(writes, offsets)
        self._parts.membership.progress(self._parts.number, self._admission.position.offset)

    def _note_written(self, writes: list[Write], offsets: list[int]) -> None:
        events_end = 0
        for write, offset in zip(writes, offsets, strict=True):
            if partition := self._partitions.by_topic.get(write.topic):
                partition.written(Record(offset, write.key, write.value))
            elif write.topic == topics.REPEATS and write.value:
                self._repeats.committed(offset)
            elif write.topic == topics.EVENTS:
                events_end = offset + 1
        if events_end:
            self._case_index.committed(events_end)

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
            usage=self._limits.reserves.usage,
            rulings=self._commands.rulings,
            filled_at=self._trimmer.filled_at,
            repark_at=self._commands.repark_at,
            pauses=tuple(pause for pause in self._config.control_state.pauses.values() if not pause.resumed),
            written=dict(self._transaction.written),
            admitted_ahead=tuple(sorted(self._admission.ahead)),
            suspects=dict(self._admission.suspects.whole_at),
            timers_lost=self._cases.timers_lost,
            unsure_before=self._saved.unsure_before,
            receipts_day=self._receipts.day,
            receipts_sent=self._receipts.sent,
        )

    @property
    def _is_paced(self) -> bool:
        return any(pace.rate for pace in self._config.control_state.paces.values())

    async def _admit(self) -> None:
        """Forms that a prompt reply will make room for are left unread, which saves writing them to a queue."""
        if self._repeats.is_ready:
            self._withdraw()
            paced = self._is_paced
            short = paced or self._dispatched.is_behind or not self._config.control_state.paces
            hurried = paced or self._commands.awaits_admission
            batch = self._inbox.take_requests(
                _ADMITTED_PER_SHORT_STEP if short else _ADMITTED_PER_STEP,
                None if hurried else self._in_flight.room_for_forms(urgent=False),
            )
            await self._admission.admit(batch)
            taken = sum(codec.count_requests(record.value) for record in batch.records)
            behind = taken >= _ADMITTED_PER_SHORT_STEP // 4 or not self._inbox.is_empty
            if await self._overtaking.run(self._in_flight.room_for_forms(urgent=True) if behind else 0):
                self.time.wake_in(-1)
            self._crowd = taken if self._inbox.is_caught_up else 0
            if not self._inbox.is_empty or self._commands.awaits_admission:
                self.time.wake_in(-1 if batch.records else 10)

    def _withdraw(self) -> None:
        self._repeats.withdraw(self._commands.withdrawn)
        self._commands.withdrawn.clear()

    async def _dispatch(self) -> None:
        before, self._dispatched = self._dispatched, await self._dispatcher.run()
        self._transaction.events += self._dispatched.events
        self._transaction.events += blocked.changes(
            before.blocks, self._dispatched.blocks, self._parts.number, self.time.now()
        )

    def _settle(self) -> None:
        announce, setup = self._worker.announcer.announce, self._config.setup
        for call, answer in self._in_flight.take_answered():
            reply, announcements = self._worker.breaker.observe(call, answer)
            announce(announcements)
            steps = decide(call.members, call.frozen, reply.outcome, self._situation(call))
            decision = apply_steps(call.members, steps, call.frozen)
            self._partitions.record(decision)
            self._limits.reserves.settle(call.frozen, decision, reply.used_today or 0)
            announce(
                refused_for_good(call.members[0], steps[0], reply, self._config.control_state, setup.staff)
            )

    def _situation(self, call: InFlightRequest) -> Situation:
        config, provider, now = self._config, call.frozen.provider, self.time.now()
        queue = config.queue(call.members[0].pinned.queue)
        providers = provider, config.setup.provider_of(queue)
        return Situation(
            now=now,
            rewound_ms=self.time.rewound_ms,
            queue=queue,
            policy=config.setup.policy,
            traits=config.setup.traits(provider),
            last_stoppage=config.control_state.last_stoppage(queue.name, providers, now),
            jitter=self._worker.random.random(),
            held=bool(config.control_state.hold(provider)),
        )

    def _announce(self) -> None:
        admitted_all = self._inbox.is_empty and self._admission.position.offset >= self._requests_end
        seen_all = admitted_all and self._commands.has_taken_up(self._commands_end)
        queues = self._partitions.queues if seen_all else ()
        status = shard_status(self._parts.number, self._worker.name, self._limits, self._dispatched, queues)
        status = replace(status, trim_fault=self._trimmer.fault)
        self._worker.announcer.announce(self._limits.drains.ended(status.drained))
        if status.stopped != self._stopped:
            # An ex-owner must not answer a pause for the shard, so a commit comes before the answer.
            confirmed = {q: since for q, since in status.stopped.items() if self._stopped.get(q) == since}
            self._stopped, status = status.stopped, replace(status, stopped=confirmed)
            self._transaction.moved = True
            self.time.wake_in(-1)
        shown = self._config.control_state.shards.get(status.shard)
        if status != shown:
            self._worker.announcer.announce([status])
        if shown and shown.worker != status.worker:
            self._transaction.moved = True  # a commit stops an ex-owner, which would overwrite us in turn

    def _start(self, work: Coroutine[None, None, None]) -> None:
        task = asyncio.create_task(work)
        task.add_done_callback(lambda _: self._parts.wake.set())
        self._tasks.append(task)
