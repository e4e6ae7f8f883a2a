"""The `Log` port over the simulated broker, as one process sees it."""

import asyncio
from contextlib import suppress

from tests.simulation.group import Seat
from tests.simulation.loop import later
from waybill.errors import UnavailableError
from waybill.schemas import topics

_FOLLOW_S = 2


class MemoryLog:
    def __init__(self, broker, process):
        self.broker, self.process = broker, process
        self.shards = broker.shards
        self._appending = asyncio.Lock()

    async def call(self, name, effect, *args):
        """A round trip. It can fail, and its process can stop, on either side of the effect."""
        try:
            await self._travel(f"before {name}")
            result = effect(*args)
            await self._travel(f"after {name}")
        except UnavailableError:
            self.process.mishap()
            raise
        return result

    async def _travel(self, name):
        broker = self.broker
        await self.process.step(name, broker.chance.uniform(0.0003, 0.002))
        if broker.down or self.process.cut_off:
            await asyncio.sleep(broker.chance.uniform(0, 4))
            raise UnavailableError("Kafka does not answer.")
        if broker.flakiness and broker.chance.random() < broker.flakiness:
            raise UnavailableError("The connection to Kafka broke.")

    async def prepare(self, names):
        await self.call("prepare", lambda: [self.broker.create(topic) for topic in names])

    async def append(self, writes):
        assert all(len(write.value) <= topics.MAX_RECORD_BYTES for write in writes)
        async with self._appending:
            return await self.call("append", self.broker.append, writes, self.process)

    def reader(self, *, follow=False):
        return _Reader(self, follow)

    async def bounds(self, places):
        return await self.call("bounds", lambda: {p: self.broker.partitions[p].bounds for p in places})

    async def offset_at(self, place, at):
        return await self.call("offset_at", self.broker.partitions[place].offset_at, at)

    async def trim(self, before):
        await self.call("trim", self.broker.trim, before)

    async def owners(self):
        return await self.call("owners", lambda: {n: s.worker for n, s in self.broker.group.owners.items()})

    async def join(self, worker, assign):
        return _Membership(self, Seat(self.broker, self.process, worker, assign))

    async def aclose(self):
        pass


class _Reader:
    def __init__(self, log, follow):
        self._log, self._broker, self._follow = log, log.broker, follow
        self._in_use = False

    async def read(self, positions):
        assert not self._in_use, "two tasks use one reader"
        self._in_use = True
        try:
            if self._follow:
                await self._wait_for_any(positions)
            return await self._log.call("read", self._fetch, dict(positions))
        finally:
            self._in_use = False

    async def _wait_for_any(self, positions):
        partitions = {self._broker.partitions[place]: offset for place, offset in positions.items()}
        if all(partition.bounds.end <= offset for partition, offset in partitions.items()):
            grown = asyncio.Event()
            timer = asyncio.get_running_loop().call_later(_FOLLOW_S, grown.set)
            for partition in partitions:
                partition.waiters[grown] = None
            try:
                await grown.wait()
            finally:
                timer.cancel()
                for partition in partitions:
                    del partition.waiters[grown]

    def _fetch(self, positions):
        broker, batches = self._broker, {}
        for place, offset in positions.items():
            if offset > broker.partitions[place].end:
                raise UnavailableError(f"{place.topic} ends before the position that was asked for.")
            short = broker.chance.random() < broker.short_batches
            if batch := broker.partitions[place].read(offset, broker.chance.randint(1, 3) if short else 500):
                batches[place] = batch
                broker.records_read += len(batch.records)
        return batches

    async def aclose(self):
        pass


class _Membership:
    fault = ""

    def __init__(self, log, seat):
        self._log, self._seat, self._group = log, seat, log.broker.group

    async def fence(self, shard):
        """Two calls, so a worker that freezes between them fences the rightful owner when it wakes."""
        if await self._log.call("confirm", self._group.owners.get, shard) is not self._seat:
            raise UnavailableError(f"The consumer group has not confirmed that shard {shard} is ours.")
        return _Transactor(self._log, shard, await self._log.call("fence", self._log.broker.fence, shard))

    async def watch(self):
        await asyncio.Event().wait()

    def progress(self, shard, offset):
        self._log.broker.progress[shard] = offset

    async def last_progress(self, shard):
        return await self._log.call("progress", self._log.broker.progress.get, shard, 0)

    async def leave(self):
        self._seat.polling.cancel()
        with suppress(UnavailableError):
            await self._log.call("leave", self._group.remove, self._seat)


class _Transactor:
    def __init__(self, log, shard, epoch):
        self._log, self._broker = log, log.broker
        self._writer = shard, epoch
        self._usable = True

    async def commit(self, writes):
        if not self._usable:
            raise UnavailableError("This shard's last transaction failed, so it must be taken again.")
        assert all(len(write.value) <= topics.MAX_RECORD_BYTES for write in writes)
        self._usable = False
        log, broker = self._log, self._broker
        transaction, offsets = await log.call("produce", broker.begin, *self._writer, writes, log.process)
        try:
            await log.call("commit", broker.commit, *self._writer, transaction)
        except UnavailableError:
            later(broker.chance.uniform(0, 0.3), self._arrive_late, transaction)
            raise
        self._usable = True
        return offsets

    def _arrive_late(self, transaction):
        """A commit that its writer has given up on may still be on its way."""
        if transaction.committed is None:
            with suppress(UnavailableError):
                self._broker.commit(*self._writer, transaction)

    async def aclose(self):
        self._usable = False
