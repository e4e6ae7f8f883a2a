"""A member of the consumer group: runs the shards that it is given, through any outage."""

import asyncio
from collections.abc import Coroutine
from contextlib import AsyncExitStack, suppress

import structlog

from waybill.consumers.sending.breaker import Breaker
from waybill.consumers.sending.health_check import HealthCheck
from waybill.consumers.sending.in_flight import InFlight
from waybill.consumers.shard import loop as shards
from waybill.consumers.shard.clock import ShardTime
from waybill.consumers.station import Setup, Station
from waybill.control import PLACE as CONTROL
from waybill.errors import UnavailableError
from waybill.ports import Membership

_RETAKE_S = 0.1
_LONGEST_RETAKE_S = 2.0
_CLOCK_STEP_SHOWN_MS = 10_000
_WATCH_S = 3

logger = structlog.get_logger()


class _Tenure:
    """One shard, for as long as the group says that it is ours."""

    def __init__(self, post: shards.Post) -> None:
        self.post = post
        self.trouble = "it is being taken"
        self.shard: shards.Shard | None = None
        self.task = asyncio.create_task(self._run())

    def faults(self) -> list[str]:
        if self.trouble:
            return [self.trouble]
        return self.shard.faults() if self.shard else []

    async def end(self) -> None:
        """Finishes what is in flight, unless Kafka is not there to record it."""
        self.post.leaving.set()
        self.post.wake.set()
        if self.shard is None:
            self.task.cancel()
        await asyncio.wait([self.task])

    async def _run(self) -> None:
        pause = _RETAKE_S
        try:
            while not self.post.leaving.is_set():
                try:
                    await self._serve()
                except UnavailableError as error:
                    if self.trouble != str(error):
                        logger.warning("shard_interrupted", shard=self.post.number, cause=str(error))
                    pause = min(pause * 2, _LONGEST_RETAKE_S) if self.trouble else _RETAKE_S
                    self.trouble = str(error)
                    # An ex-owner that woke late may be taking it too, and the two must not keep in step.
                    await asyncio.sleep(pause * (0.5 + self.post.station.random.random()))
        finally:
            self.post.in_flight.cancel()

    async def _serve(self) -> None:
        async with AsyncExitStack() as resources:
            self.shard = await shards.take(self.post, resources)
            logger.info("shard_taken", shard=self.post.number)
            try:
                await self.shard.run(self._running)
            finally:
                self.shard = None

    def _running(self) -> None:
        self.trouble = ""


class Worker:
    def __init__(self, station: Station) -> None:
        self._station = station
        self._breaker = Breaker(station)
        self._health_check = HealthCheck(station)
        self._tenures: dict[int, _Tenure] = {}
        self._times: dict[int, ShardTime] = {}
        self._membership: Membership | None = None
        self._trouble = "Connecting to Kafka."
        self._stopping = asyncio.Event()
        self._failure: BaseException | None = None

    async def run(self) -> None:
        """Returns after `stop`, once every shard is handed over."""
        if not await self._open():
            return
        self._health_check.operator_acted()
        watchers = [
            self._watched(self._station.control.follow(self._wake)),
            self._watched(self._watch_kafka()),
        ]
        try:
            self._membership = await self._station.log.join(self._station.worker, self._assign)
            watchers.append(self._watched(self._membership.watch()))
            await self._stopping.wait()
            await self._assign(frozenset())
            await self._membership.leave()
        finally:
            for task in (*watchers, *(tenure.task for tenure in self._tenures.values())):
                task.cancel()
        if self._failure:
            raise self._failure

    def stop(self) -> None:
        self._stopping.set()

    async def reload(self, setup: Setup) -> None:
        """Requests in flight finish with the old providers, which the caller closes afterwards."""
        await self._station.control.open(setup.queues.values())
        self._station.setup = setup
        self._breaker.probe_now()
        self._health_check.operator_acted()
        self._wake()

    def problems(self) -> list[str]:
        """Why it cannot do its job just now, if it cannot."""
        faults = (
            self._trouble,
            self._station.control.fault,
            self._membership.fault if self._membership else "",
        )
        found = list(dict.fromkeys(filter(None, faults)))
        found += [f"Shard {n}: {fault}" for n, tenure in self._tenures.items() for fault in tenure.faults()]
        if any(time.stepped_within(_CLOCK_STEP_SHOWN_MS) for time in self._times.values()):
            found.append("The clock has just stepped.")
        return found

    async def _open(self) -> bool:
        while not self._stopping.is_set():
            try:
                await self._station.control.open(self._station.setup.queues.values())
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
                await self._station.log.bounds([CONTROL])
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
        ending = {number: tenure for number, tenure in self._tenures.items() if number not in numbers}
        await asyncio.gather(*(tenure.end() for tenure in ending.values()))
        self._tenures = {number: t for number, t in self._tenures.items() if ending.get(number) is not t}
        self._station.shard_count = max(len(numbers), 1)
        for number in sorted(numbers - self._tenures.keys() if not self._stopping.is_set() else ()):
            self._tenures[number] = tenure = _Tenure(self._post(number, self._membership))
            tenure.task.add_done_callback(self._ended)

    def _post(self, number: int, membership: Membership) -> shards.Post:
        station, wake = self._station, asyncio.Event()
        return shards.Post(
            number=number,
            station=station,
            membership=membership,
            breaker=self._breaker,
            health_check=self._health_check,
            time=self._times.setdefault(number, ShardTime(station.clock)),
            in_flight=InFlight(station, wake.set),
            wake=wake,
            leaving=asyncio.Event(),
        )

    def _wake(self) -> None:
        for tenure in self._tenures.values():
            tenure.post.wake.set()

    def _watched(self, work: Coroutine[None, None, None]) -> asyncio.Task[None]:
        task = asyncio.create_task(work)
        task.add_done_callback(self._ended)
        return task

    def _ended(self, task: asyncio.Task[None]) -> None:
        """An error that is not an outage is a fault: the worker leaves, and others take its shards."""
        if not task.cancelled() and task.exception():
            self._failure = self._failure or task.exception()
            self.stop()
