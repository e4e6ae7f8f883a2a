"""Real workers and real forms, on a simulated broker, clock and network. One seed decides everything."""

import asyncio
from contextlib import suppress
from functools import partial
from hashlib import sha256
from itertools import count
from random import Random

from msgspec.structs import replace

from tests.simulation.broker import Broker
from tests.simulation.content import Admin, MemoryBlobs
from tests.simulation.history import MARKER, History
from tests.simulation.index import Disk, MemoryIndex
from tests.simulation.log import MemoryLog
from tests.simulation.loop import Process, later
from tests.simulation.providers import Service
from tests.support.pipeline import merged
from waybill.config.settings import Settings
from waybill.consumers.live_config import Setup
from waybill.consumers.parts import WorkerParts
from waybill.consumers.worker import Worker
from waybill.content.store import ContentStore
from waybill.control import Control
from waybill.domain.commands import Command
from waybill.domain.content import File
from waybill.domain.control import Pause, TemplateRevision
from waybill.domain.events import Paused, Resumed
from waybill.domain.submission import Submission
from waybill.errors import UnavailableError
from waybill.ports import Write
from waybill.producers.pinning import Pinner
from waybill.producers.request_writer import RequestWriter
from waybill.schemas import codec, topics

HOUR, DAY = 3_600, 86_400
EPOCH_MS = 1_799_996_400_000  # 07:00 UTC
PRIORITIES = {"emergency": 0, "review": 2, "leasing": 3}


class MachineClock:
    """The world's wall clock, seen from a machine that is a little out."""

    def __init__(self, world, skew_ms=0):
        self.suspended_ms = 0
        self.latest_reading = 0
        self._world, self._skew_ms = world, skew_ms

    def now(self):
        now = self._world.now() + self._skew_ms
        self.latest_reading = max(self.latest_reading, now)
        return now

    def elapsed(self):
        return self._world.loop.microseconds // 1_000 - self.suspended_ms


class Files:
    def __init__(self):
        self.stored = {}
        self.reads = []
        self.down = False

    def add(self, name, content_type, data):
        file = File(name, content_type, len(data), sha256(data).hexdigest())
        self.stored[file.sha256] = data
        return file

    async def read(self, digest):
        self.reads.append(digest)
        if self.down:
            raise UnavailableError("The file store is down.")
        if digest not in self.stored:
            raise FileNotFoundError(digest)
        return self.stored[digest]


class Node:
    """One worker process."""

    def __init__(self, world, name, disk):
        self.process, self.disk = Process(name), disk
        self.clock = MachineClock(world, world.chance.randint(-world.skew_ms, world.skew_ms))
        self.stopping = False
        self._world = world
        log, open_index = MemoryLog(world.broker, self.process), partial(MemoryIndex, disk, self.process)
        chance = Random(world.chance.getrandbits(32))
        store = ContentStore(MemoryBlobs(world.admin.shelf, self.process))
        self.worker = Worker(
            WorkerParts(name, log, self.clock, chance, world.files, open_index, self._setup(), store.recall)
        )
        self.task = self.process.spawn(self.worker.run())
        self.task.add_done_callback(self._ended)

    def stop(self):
        self.stopping = True
        self.worker.stop()

    def kill(self):
        self.process.kill()
        self._world.broker.group.miss_heartbeats()

    def freeze(self, seconds, *, suspended=False):
        """A suspended machine's monotonic clock stands still too."""
        if not self.process.frozen and not self.process.dead:
            self.process.frozen = True
            self.clock.suspended_ms += int(seconds * 1_000) * suspended
            self._world.broker.group.miss_heartbeats()
            later(seconds, self.process.thaw)

    def at_step(self, number, action, matching=lambda name: True):
        """Acts just before or just after the effect of a later call to a port."""
        left = count(number, -1)

        def trap(name):
            if matching(name) and next(left) == 0:
                self.process.trap = None
                action()

        self.process.trap = trap

    def reload(self):
        async def reload(setup):
            with suppress(UnavailableError):
                await self.worker.reload(setup)

        return self.process.spawn(reload(self._setup()))

    def _setup(self):
        world = self._world
        providers = {
            name: world.services[name].connect(settings, self.process, self._leaving)
            for name, settings in world.settings.providers.items()
        }
        return Setup(world.settings, providers)

    def _leaving(self, exchange):
        self.clock.now()
        self._world.history.leaving(exchange, self.process, self.clock.latest_reading)

    def _ended(self, task):
        error = None if task.cancelled() else task.exception()
        self._world.history.require(error is None or self.process.dead, "a worker crashed", error)
        self._world.nodes.remove(self)
        self.kill()


class World:
    def __init__(self, seed=0, *, shards=2, kinds=("iresendly",), **settings):
        self.loop = asyncio.get_running_loop()
        self.chance = Random(seed)
        self.skew_ms = 3
        self.clock_steps = []
        self.history = History(shards)
        self.broker = Broker(shards, self.chance, self.now, self.history.durable)
        self.services = {
            name: Service(name, kind, self.chance, self.true_time)
            for name, kind in zip(("main", "spare"), kinds, strict=False)
        }
        self.main = self.services["main"]
        self.files = Files()
        self.admin = Admin(self, MachineClock(self))
        self.nodes = []
        self.acknowledged = {}
        self.commands = []
        self.responses = []  # the commands on cases, each written to one shard
        self.log = MemoryLog(self.broker, Process("front"))
        self._stepped_ms = 0
        self._numbers = count()
        self.document = {
            "providers": {name: service.settings for name, service in self.services.items()},
            "forms": {"contact": {}},
            "queues": {
                name: {"owner": f"{name}-team", "to": [f"{name}@example.com"], "priority": priority}
                for name, priority in PRIORITIES.items()
            },
        }
        self.configure(**settings)

    def true_time(self):
        return EPOCH_MS / 1_000 + self.loop.time()

    def now(self):
        return EPOCH_MS + self.loop.microseconds // 1_000 + self._stepped_ms

    def step_clock(self, seconds):
        self._stepped_ms += int(seconds * 1_000)
        self.clock_steps.append(seconds)

    def configure(self, layout="", **changes):
        """With a new template, for forms accepted and workers started or reloaded from now on."""
        self.document = merged(self.document, changes)
        self.settings = Settings.model_validate(self.document)
        self.revision = revision = f"revision-{next(self._numbers)}"
        text = "{{ field.message }}"
        template = TemplateRevision(
            revision=revision, name="default", subject=revision, text=text, html=layout
        )
        pinner = Pinner(self.settings, {"default": template}, self.chance.randbytes)
        self.writer = RequestWriter(pinner, self.log, MachineClock(self))

    def start_worker(self, disk=None):
        self.nodes.append(Node(self, f"worker-{next(self._numbers)}", disk or Disk()))
        return self.nodes[-1]

    async def start_workers(self, total=1):
        await self.insist(self.writer.open)
        nodes = [self.start_worker() for _ in range(total)]
        await self.until(lambda: self.is_calm)
        return nodes

    @property
    def is_calm(self):
        """Every shard has one owner, which is at work."""
        group = self.broker.group
        if not group.is_stable or {seat.process for seat in group.seats} != {n.process for n in self.nodes}:
            return False
        serving = sum(len(node.worker._shards) for node in self.nodes)
        troubled = [problem for n in self.nodes for problem in n.worker.problems() if "clock" not in problem]
        return serving == self.broker.shards and not troubled and not any(s.is_silent for s in group.seats)

    def form(self, queue="leasing", **options):
        return Submission({"category": queue, "message": f"{MARKER} {next(self._numbers)}"}, **options)

    async def submit(self, total=1, queue="leasing", *, shard=None, **options):
        batch = []
        while len(batch) < total:
            pinned = self.writer.pin("contact", self.form(queue, **options))
            if shard in (None, pinned.write(self.broker.shards).shard):
                batch.append(pinned)
        return await self.accept(batch)

    async def accept(self, batch):
        """A try whose result was unclear may have written the same records already."""
        await self.insist(partial(self.writer.append, batch))
        self.acknowledged |= {pinned.receipt.id: pinned for pinned in batch}
        return [pinned.receipt.id for pinned in batch]

    async def insist(self, call):
        while True:
            with suppress(UnavailableError):
                return await call()
            await asyncio.sleep(0.2)

    async def pause(self, queue, until=0):
        pause = Pause(queue=queue, since=self.now(), actor="ops", note="test", until=until)
        await self.publish(pause, Paused(at=self.now(), queue=queue, actor="ops", note="test", until=until))

    async def resume(self, queue, rate=0.0):
        if pause := self.history.control_state.pause(queue, self.now()):
            ended = replace(pause, until=self.now(), resumed=True, rate=rate)
            await self.publish(ended, Resumed(at=self.now(), queue=queue, actor="ops", rate=rate))

    async def publish(self, entry, *notices):
        await self.insist(self.writer.open)
        await self.insist(partial(Control(self.log).publish, [entry], notices))

    async def command(self, action, targets, **details):
        """To every shard, exactly once."""
        await self.insist(self.writer.open)
        while self.broker.out_of_disk:
            await asyncio.sleep(0.2)
        about = {"command_id": f"command-{next(self._numbers)}", "at": self.now(), "actor": "ops", "note": ""}
        command = Command(**about, action=action, targets=tuple(targets), **details)
        self.commands.append(command)
        writes = [Write(topics.COMMANDS, shard, codec.encode(command)) for shard in range(self.broker.shards)]
        self.broker.append(writes, None)

    async def until(self, condition, within=60, every=0.05):
        deadline = self.loop.time() + within
        while not (value := condition()):
            self.history.check()
            assert self.loop.time() < deadline, f"still waiting after {within} s"
            await asyncio.sleep(every)
        return value

    async def finished(self, ids, within=60):
        """The track of each, once none is open."""
        tracks = self.history.tracks
        await self.until(lambda: all(each in tracks and not tracks[each].is_open for each in ids), within)
        return [tracks[each] for each in ids]
