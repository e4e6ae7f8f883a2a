"""The real content store and archiver, on files in memory that fail, in an admin process that can be killed."""

import asyncio
from contextlib import suppress
from hashlib import sha256

from tests.simulation.log import MemoryLog
from tests.simulation.loop import Process
from waybill.content.archiver import Archiver
from waybill.content.segment import Segment
from waybill.content.store import ContentStore
from waybill.control import Control
from waybill.domain.commands import Action
from waybill.domain.content import Request
from waybill.errors import UnavailableError
from waybill.schemas import codec, topics

_SAVE_EVERY_S = 600


class Shelf:
    """What outlasts any process."""

    def __init__(self, chance):
        self.files = {}
        self.down = False
        self.flakiness = 0.0  # the share of calls that fail, before or after their effect
        self.chance = chance

    def ids(self):
        """Of the forms that are durable."""
        return {each for data in self.files.values() for each in _at_once(_ids_in(data))}


async def _ids_in(data):
    return await (await Segment.in_memory(data)).column("ids", list[str])


def _at_once(coroutine):
    try:
        coroutine.send(None)
    except StopIteration as done:
        return done.value
    raise AssertionError("it had to wait")


class MemoryBlobs:
    """The `Blobs` port over a shelf, as one process sees it."""

    def __init__(self, shelf, process):
        self._shelf, self._process = shelf, process

    async def write(self, data):
        name = sha256(data).hexdigest()
        await self._call("store write", lambda: self._shelf.files.update({name: data}))
        return name

    async def read(self, name):
        if (data := await self._call("store read", lambda: self._shelf.files.get(name))) is None:
            raise FileNotFoundError(name)
        return data

    async def read_part(self, name, start, length):
        return (await self.read(name))[start : start + length]

    async def names(self):
        return await self._call("store list", lambda: set(self._shelf.files))

    async def delete(self, name):
        await self._call("store delete", lambda: self._shelf.files.pop(name, None))
        return True

    async def _call(self, name, effect):
        await self._travel(f"before {name}")
        result = effect()
        await self._travel(f"after {name}")
        return result

    async def _travel(self, name):
        shelf = self._shelf
        await self._process.step(name, 0.001)
        if shelf.down or (shelf.flakiness and shelf.chance.random() < shelf.flakiness):
            raise UnavailableError("The content store is down.")


class Admin:
    """Stores content now and then, or when it is woken, and deletes what was erased."""

    def __init__(self, world, clock):
        self.shelf = Shelf(world.chance)
        self._world, self._clock = world, clock
        self._woken = asyncio.Event()
        world.broker.trimming = self._trimming
        self._start()

    def wake(self):
        self._woken.set()

    def restart(self):
        self.process.kill()
        self._start()

    def _start(self):
        self.process = process = Process("admin")
        log, self.store = (
            MemoryLog(self._world.broker, process),
            ContentStore(MemoryBlobs(self.shelf, process)),
        )
        self.archiver = Archiver(self.store, log, Control(log), self._clock)
        process.spawn(self._run(self.store, self.archiver)).add_done_callback(self._ended)

    async def _run(self, store, archiver):
        while True:
            timer = self._world.loop.call_later(_SAVE_EVERY_S, self._woken.set)
            await self._woken.wait()
            timer.cancel()
            self._woken.clear()
            if self._world.history.control_state.queues:  # so the topics have been made
                with suppress(UnavailableError):
                    await store.refresh()
                    await archiver.save()
                    await store.delete(self._erased())
                    await store.compact()

    def _ended(self, task):
        self._world.history.require(task.cancelled(), "admin crashed", task.cancelled() or task.exception())

    def _erased(self):
        return {
            each for order in self._world.commands if order.action == Action.ERASE for each in order.targets
        }

    def _trimming(self, place, records):
        if place.topic == topics.REQUESTS and (ids := set(_forms_in(records))):
            missing = ids - self.shelf.ids() - self._erased()
            self._world.history.require(not missing, "trimmed before it was stored", missing)


def _forms_in(records):
    for record in codec.split_requests(records):
        with suppress(codec.UndecodableError):
            if not (request := codec.decode(record.value, Request)).lost:
                yield request.event.delivery_id
