"""A backlog that can go at once is not written to a queue's topic on the way."""

from tests.simulation.history import MARKER
from tests.simulation.judge import judge
from tests.simulation.loop import simulated
from tests.simulation.world import World
from waybill.consumers.sending import in_flight
from waybill.domain.submission import Submission
from waybill.ports import Place
from waybill.sandbox import Fault
from waybill.schemas import topics


async def backlog_beyond_memory(monkeypatch):
    monkeypatch.setattr(in_flight, "_MAX_BYTES", 1_000_000)
    world = World(shards=1)
    world.main.account.configure(rate=None)
    for number in range(300):
        form = Submission({"category": "leasing", "message": f"{MARKER} {number} " + "word " * 2_000})
        await world.accept([world.acceptance.pin("contact", form)])
    return world


@simulated
async def test_forms_wait_unread_for_a_prompt_provider(monkeypatch):
    world = await backlog_beyond_memory(monkeypatch)
    world.start_worker()
    await judge(world)
    queued = world.broker.partitions[Place(topics.queue("leasing"), 0)].read(0, 10_000)
    assert sum(len(record.value) for record in queued.records) < 300 * 10_000 / 2


@simulated
async def test_a_slow_provider_does_not_hold_up_admission(monkeypatch):
    world = await backlog_beyond_memory(monkeypatch)
    world.main.account.script(Fault("delay", seconds=10, times=None))
    world.start_worker()
    await world.until(lambda: len(world.history.tracks) == 300, within=5)
