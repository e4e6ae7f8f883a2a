"""A member of the consumer group: runs the shards that it is given, through any outage."""

import asyncio
from collections.abc import Coroutine
from contextlib import suppress

import structlog

from waybill.consumers.live_config import Setup
from waybill.consumers.ownership import OwnedShard
from waybill.consumers.parts import ShardParts, WorkerParts
from waybill.consumers.shard.clock import ShardTime
from waybill.control import PLACE as CONTROL
from waybill.errors import UnavailableError
from waybill.ports import Membership

_CLOCK_STEP_SHOWN_MS = 10_000
_WATCH_S = 3

logger = structlog.get_logger()


class Worker:
    def __init__(self, parts: WorkerParts) -> None:
        self._parts = parts
        self._config = parts.config
        self._shards: dict[int, OwnedShard] = {}
        self._times: dict[int, ShardTime] = {}
        self._membership: Membership | None = None
        self._trouble = "Connecting to Kafka."
        self._stopping = asyncio.Event()
        self._failure: BaseException | None = None

    async def run(self) -> None:
        """Returns after `stop`, once every shard is handed over."""
        if not await self._open():
            return
        self._parts.health_check.operator_acted()
        watchers = [
            self._watched(self._config.control.follow(self._wake)),
            self._watched(self._watch_kafka()),
        ]
        try:
            self._membership = await self._parts.log.join(self._parts.name, self._assign)
            watchers.append(self._watched(self._membership.watch()))
            await self._stopping.wait()
            await self._assign(frozenset())
            await self._membership.leave()
        finally:
            for task in (*watchers, *(shard.task for shard in self._shards.values())):
                task.cancel()
        if self._failure:
            raise self._failure

    def stop(self) -> None:
        self._stopping.set()

    async def reload(self, setup: Setup) -> None:
        """Requests in flight finish with the old providers, which the caller closes afterwards."""
        await self._config.control.open(setup.queues.values())
        self._config.setup = setup
        self._parts.announcer.announce(self._parts.breaker.probe_now())
        self._parts.health_check.operator_acted()
        self._wake()

    def problems(self) -> list[str]:
        """Why it cannot do its job just now, if it cannot."""
        faults = (
            self._trouble,
            self._config.control.fault,
            self._membership.fault if self._membership else "",
        )
        found = list(dict.fromkeys(filter(None, faults)))
        found += [f"Shard {n}: {fault}" for n, shard in self._shards.items() for fault in shard.faults()]
        if any(time.stepped_within(_CLOCK_STEP_SHOWN_MS) for time in self._times.values()):
            found.append("The clock has just stepped.")
        return found

    async def _open(self) -> bool:
        while not self._stopping.is_set():
            try:
                await self._config.control.open(self._config.setup.queues.values())
            except UnavailableError as error:
                self._wait_for_kafka(error)
                with suppress(TimeoutError):
                    await asyncio.wait_for(self._stopping.wait(), 0.5)
            else:
                self._trouble = ""
                return True
        return False

    async def _watch_kafka(self) -> None:
        """A worker with no work, or with no shards, would not otherwise notice an outage."""
        while True:
            await asyncio.sleep(_WATCH_S)
            try:
                await self._parts.log.bounds([CONTROL])
                self._trouble = ""
            except UnavailableError as error:
                self._wait_for_kafka(error)

    def _wait_for_kafka(self, error: UnavailableError) -> None:
        if self._trouble != str(error):
            logger.warning("waiting_for_kafka", cause=str(error))
        self._trouble = str(error)

    async def _assign(self, numbers: frozenset[int]) -> None:
        assert self._membership
        if self._stopping.is_set():
            numbers = frozenset()
        ending = {number: shard for number, shard in self._shards.items() if number not in numbers}
        await asyncio.gather(*(shard.end() for shard in ending.values()))
        self._shards = {n: shard for n, shard in self._shards.items() if ending.get(n) is not shard}
        self._parts.accounts.own_shards = max(len(numbers), 1)
        for number in sorted(numbers - self._shards.keys() if not self._stopping.is_set() else ()):
            time = self._times.setdefault(number, ShardTime(self._parts.clock))
            shard = OwnedShard(self._parts, ShardParts(self._parts, number, self._membership, time))
            self._shards[number] = shard
            shard.task.add_done_callback(self._ended)

    def _wake(self) -> None:
        for shard in self._shards.values():
            shard.wake()

    def _watched(self, work: Coroutine[None, None, None]) -> asyncio.Task[None]:
        task = asyncio.create_task(work)
        task.add_done_callback(self._ended)
        return task

    def _ended(self, task: asyncio.Task[None]) -> None:
        """An error that is not an outage is a fault: the worker leaves, and others take its shards."""
        if not task.cancelled() and task.exception():
            self._failure = self._failure or task.exception()
            self.stop()
