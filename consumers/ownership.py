"""Takes a shard from its last owner, and takes it again from its checkpoint after any failure."""

import asyncio
from contextlib import AsyncExitStack, aclosing

import structlog

from waybill.consumers.damage.repair import Owner, repair
from waybill.consumers.parts import ShardParts, WorkerParts
from waybill.consumers.shard_loop import Shard
from waybill.domain.checkpoint import Checkpoint
from waybill.errors import UnavailableError
from waybill.ports import Place, Reader, Transactor
from waybill.schemas import topics
from waybill.shard_state.checkpoints import last_checkpoint, open_envelopes, require_no_history, resume_from
from waybill.shard_state.damage import damaged_topics

_RETAKE_S = 0.1
_LONGEST_RETAKE_S = 2.0

logger = structlog.get_logger()


class OwnedShard:
    """One shard, for as long as the group says that it is ours."""

    def __init__(self, worker: WorkerParts, parts: ShardParts) -> None:
        self._worker = worker
        self._parts = parts
        self._trouble = "it is being taken"
        self._shard: Shard | None = None
        self.task = asyncio.create_task(self._run())

    def wake(self) -> None:
        self._parts.wake.set()

    def faults(self) -> list[str]:
        if self._trouble:
            return [self._trouble]
        return self._shard.faults() if self._shard else []

    async def end(self) -> None:
        """Finishes what is in flight, unless Kafka is not there to record it."""
        self._parts.leaving.set()
        self.wake()
        if self._shard is None:
            self.task.cancel()
        await asyncio.wait([self.task])

    async def _run(self) -> None:
        pause = _RETAKE_S
        try:
            while not self._parts.leaving.is_set():
                try:
                    await self._serve()
                except UnavailableError as error:
                    if self._trouble != str(error):
                        logger.warning("shard_interrupted", shard=self._parts.number, cause=str(error))
                    pause = min(pause * 2, _LONGEST_RETAKE_S) if self._trouble else _RETAKE_S
                    self._trouble = str(error)
                    # An ex-owner that woke late may be taking it too, and the two must not keep in step.
                    await asyncio.sleep(pause * (0.5 + self._worker.random.random()))
        finally:
            self._parts.in_flight.cancel()

    async def _serve(self) -> None:
        async with AsyncExitStack() as resources:
            self._shard = await self._take(resources)
            logger.info("shard_taken", shard=self._parts.number)
            try:
                await self._shard.run(self._running)
            finally:
                self._shard = None

    def _running(self) -> None:
        self._trouble = ""

    async def _take(self, resources: AsyncExitStack) -> Shard:
        """Always in this order: fence, load the checkpoint, check it against the log, seek."""
        parts, log, control = self._parts, self._worker.log, self._worker.config.control
        transactor = await resources.enter_async_context(aclosing(await parts.membership.fence(parts.number)))
        reader = await resources.enter_async_context(aclosing(log.reader()))
        await control.catch_up()
        checkpoint = await self._load(reader, transactor)
        await control.put_back(checkpoint.pauses, parts.time.now())
        inbound = [Place(topic, parts.number) for topic in (topics.REQUESTS, topics.URGENT, topics.COMMANDS)]
        bounds = {place.topic: span for place, span in (await log.bounds(inbound)).items()}
        starts = {topic: resume_from(checkpoint.positions.get(topic), span) for topic, span in bounds.items()}
        shard = Shard(self._worker, parts, transactor, reader, checkpoint, starts)
        resources.callback(shard.close)
        await shard.open(bounds[topics.REQUESTS].end, bounds[topics.COMMANDS].end)
        return shard

    async def _load(self, reader: Reader, transactor: Transactor) -> Checkpoint:
        """The last checkpoint, if the log still holds what it says. Its requests go back in flight."""
        parts, log, number, evidence = self._parts, self._worker.log, self._parts.number, self._parts.evidence
        saved = await last_checkpoint(log, reader, number)
        envelopes = await open_envelopes(reader, number, saved) if saved else {}
        evidence.idle_since = evidence.idle_since or parts.time.now()
        evidence.admitted_to = await parts.membership.last_progress(number)
        if await damaged_topics(log, reader, number, saved, evidence, envelopes):
            owner = Owner(log, reader, transactor, number, parts.time)
            await repair(owner, self._worker.config.control_state, evidence)
            raise UnavailableError("The log was damaged, and has been repaired.")
        evidence.suspected.clear()
        if saved is None:
            await require_no_history(log, reader, number)
        parts.in_flight.recover({offset: envelope for offset, envelope in envelopes.items() if envelope})
        return saved.checkpoint if saved else Checkpoint(at=0, lineage=self._worker.random.randbytes(8).hex())
