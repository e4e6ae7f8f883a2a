"""A backlog that can go at once is not written to a queue's topic on the way."""

import asyncio

from tests.simulation.history import MARKER
from tests.simulation.judge import judge
from tests.simulation.loop import simulated
from tests.simulation.world import World
from waybill.consumers.sending import in_flight
from waybill.domain.submission import Submission
from waybill.ports import Place
from waybill.sandbox import Fault
from waybill.schemas import topics


async def short_of_memory(monkeypatch):
    monkeypatch.setattr(in_flight, "_MAX_BYTES", 1_000_000)
    world = World(shards=1)
    world.main.account.configure(rate=None)
    await world.start_workers()
    await world.finished(await world.submit())
    return world


async def submit_large_forms(world):
    forms = [
        Submission({"category": "leasing", "message": f"{MARKER} {n} " + "word " * 2_000}) for n in range(300)
    ]
    pinned = [world.writer.pin("contact", form) for form in forms]
    await asyncio.gather(*(world.accept(pinned[start : start + 10]) for start in range(0, 300, 10)))


@simulated
async def test_forms_wait_unread_for_a_prompt_provider(monkeypatch):
    world = await short_of_memory(monkeypatch)
    await submit_large_forms(world)
    await judge(world)
    assert world.broker.partitions[Place(topics.queue("leasing"), 0)].end == 0


@simulated
async def test_a_slow_provider_does_not_hold_up_admission(monkeypatch):
    world = await short_of_memory(monkeypatch)
    world.main.account.script(Fault("delay", seconds=10, times=None))
    await submit_large_forms(world)
    await world.until(lambda: len(world.history.tracks) == 301, within=5)
