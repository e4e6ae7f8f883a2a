"""A backlog that can go at once is not written to a queue's topic on the way."""

import asyncio
from itertools import pairwise

import pytest

from tests.simulation.history import MARKER
from tests.simulation.judge import judge
from tests.simulation.loop import simulated
from tests.simulation.world import World
from waybill.consumers import shard_loop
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


async def submit_large_forms(world, category="leasing"):
    forms = [
        Submission({"category": category, "message": f"{MARKER} {n} " + "word " * 2_000}) for n in range(300)
    ]
    pinned = [world.writer.pin("contact", form) for form in forms]
    await asyncio.gather(*(world.accept(pinned[start : start + 10]) for start in range(0, 300, 10)))


@pytest.mark.parametrize("queue", ["leasing", "emergency"])
@simulated
async def test_forms_wait_unread_for_a_prompt_provider(monkeypatch, queue):
    world = await short_of_memory(monkeypatch)
    await submit_large_forms(world, queue)
    await judge(world)
    assert world.broker.partitions[Place(topics.queue(queue), 0)].end == 0


@simulated
async def test_a_waiting_emergency_goes_at_once_and_lends_its_room_to_no_other_form(monkeypatch):
    world = await short_of_memory(monkeypatch)
    world.main.account.script(Fault("delay", seconds=0.4, times=None))
    await submit_large_forms(world)
    [report] = await world.submit(1, "emergency")
    await world.until(lambda: any(report in each.ids for each in world.main.exchanges), within=1)
    assert len(world.history.tracks) < 100
    await judge(world)
    assert world.broker.partitions[Place(topics.queue("leasing"), 0)].end == 0


@simulated
async def test_a_slow_provider_does_not_hold_up_admission(monkeypatch):
    world = await short_of_memory(monkeypatch)
    world.main.account.script(Fault("delay", seconds=10, times=None))
    await submit_large_forms(world)
    await world.until(lambda: len(world.history.tracks) == 301, within=5)


@simulated
async def test_a_large_template_counts_against_memory(monkeypatch):
    world = await short_of_memory(monkeypatch)
    world.configure(layout="<p>Our office is open on weekdays.</p>" * 300)  # a full batch is over 1 MB
    await world.submit(500)
    await judge(world)
    left_at = [exchange.at for exchange in world.main.exchanges if len(exchange.ids) == 100]
    assert len(left_at) > 1
    assert all(later - earlier >= 0.03 for earlier, later in pairwise(left_at))  # each waited for a reply


@simulated
async def test_forms_wait_unread_when_it_is_their_template_that_fills_memory(monkeypatch):
    world = await short_of_memory(monkeypatch)
    world.configure(layout="<p>Our office is open on weekdays.</p>" * 300)
    await world.finished(await world.submit())
    await world.submit(500)
    await judge(world)
    queues = [Place(topics.queue(name), 0) for name in world.writer.pinner.settings.queues]
    assert [world.broker.partitions[place].end for place in queues] == [0] * len(queues)


async def steady_stream(kind):
    """A hundred forms a second for four seconds, and how many requests the provider had meanwhile."""
    world = World(shards=1, kinds=[kind])
    world.main.account.configure(rate=None)
    await world.start_workers()
    await world.finished(await world.submit())
    async with asyncio.TaskGroup() as posts:
        for _ in range(100):
            posts.create_task(world.submit(4))
            await asyncio.sleep(0.04)
    return world, len(world.main.exchanges)


@simulated
async def test_a_steady_stream_goes_in_few_requests():
    world, requests = await steady_stream("iresendly")
    assert 20 < requests < 35
    await judge(world)


@pytest.mark.parametrize(("at_once", "longest_wait", "most_steps"), [(4, 0.2, 35), (30, 0.5, 15)])
@simulated
async def test_no_form_in_a_stream_waits_for_two_gatherings(at_once, longest_wait, most_steps):
    world, posted_at = World(shards=1), {}
    world.main.account.configure(rate=None)
    await world.start_workers()
    await world.finished(await world.submit())

    async def post():
        began = asyncio.get_running_loop().time()
        posted_at.update(dict.fromkeys(await world.submit(at_once), began))

    async with asyncio.TaskGroup() as posts:
        for _ in range(200):
            posts.create_task(post())
            await asyncio.sleep(0.02)
    await world.finished(world.acknowledged)
    exchanges = world.main.exchanges[1:]
    assert max(each.at - posted_at[form] for each in exchanges for form in each.ids) < longest_wait
    assert len({each.at for each in exchanges}) < most_steps


@simulated
async def test_connections_do_not_stand_idle_while_forms_gather(monkeypatch):
    world, requests = await steady_stream("smtp")
    await judge(world)
    monkeypatch.setattr(shard_loop, "_CROWD", 1_000)
    _, without_gathering = await steady_stream("smtp")
    assert requests > 0.85 * without_gathering
