"""Content leaves Kafka only for the content store, whatever fails on the way."""

import asyncio
from itertools import count

import pytest

from tests.simulation.history import BrokenGuaranteeError
from tests.simulation.judge import judge
from tests.simulation.loop import simulated
from tests.simulation.world import DAY, HOUR, World
from waybill.content.store import ContentStore
from waybill.ports import Place
from waybill.schemas import topics


def in_kafka(world, ids):
    stored = [each.record.value for part in world.broker.partitions.values() for each in part.stored]
    texts = {each: world.acknowledged[each].request.content.fields[-1].value.encode() for each in ids}
    return {each for each, text in texts.items() if any(text in value for value in stored)}


async def hours_pass(world, hours):
    await world.loop.doze(hours * HOUR)
    await asyncio.sleep(130)


async def saved(world):
    await world.insist(world.admin.archiver.save)


@simulated
async def test_a_sent_form_leaves_kafka_within_hours_whatever_the_retention():
    world = World(content_retention="2190d")
    await world.start_workers()
    ids = await world.submit(3)
    await world.finished(ids)
    await hours_pass(world, 2)
    assert in_kafka(world, ids) == set(ids)
    await hours_pass(world, 2)
    assert (in_kafka(world, ids), world.admin.shelf.ids()) == (set(), set(ids))


@simulated
async def test_with_the_store_down_mail_goes_and_nothing_is_trimmed_until_it_is_back():
    world = World(content_retention="1h")
    world.admin.shelf.down = True
    await world.start_workers()
    ids = await world.submit(3)
    await world.finished(ids)
    await world.loop.doze(3 * DAY)
    assert in_kafka(world, ids) == set(ids)
    world.admin.shelf.down = False
    await hours_pass(world, 1)
    assert (in_kafka(world, ids), world.admin.shelf.ids()) == (set(), set(ids))
    await judge(world)


@simulated
async def test_forms_at_offsets_that_a_damaged_log_has_used_before_are_stored_too():
    world = World(shards=1)
    lost = [each for _ in range(3) for each in await world.submit()]
    await saved(world)
    world.broker.partitions[Place(topics.REQUESTS, 0)].lose(1)
    later = [each for _ in range(4) for each in await world.submit()]
    await saved(world)
    assert world.admin.shelf.ids() == {*lost, *later}


@simulated
async def test_a_worker_does_not_trim_reused_offsets_on_the_stores_earlier_word():
    world = World(shards=1)
    for _ in range(3):
        await world.submit()
    await saved(world)
    world.admin.shelf.down = True
    await asyncio.sleep(1)
    world.broker.partitions[Place(topics.REQUESTS, 0)].lose(0)
    later = [each for _ in range(3) for each in await world.submit()]
    await world.start_workers()
    await world.finished(later)
    await hours_pass(world, 5)
    assert in_kafka(world, later) == set(later)


async def trimmed_by_format_1():
    """A paused form that only its queue still holds, and a sent one on `requests`."""
    world = World(shards=1)
    world.admin.shelf.down = True
    await world.start_workers()
    await world.pause("review")
    (waiting,) = await world.submit(1, "review")
    await world.until(lambda: waiting in world.history.tracks)
    requests = world.broker.partitions[Place(topics.REQUESTS, 0)]
    requests.trim(requests.bounds.end)
    (sent,) = await world.submit()
    await world.finished([sent])
    world.admin.shelf.down = False
    return world, {waiting, sent}


async def killed_at_step(number):
    """Whether the first copy had that many steps."""
    world, ids = await trimmed_by_format_1()
    admin, steps = world.admin, count(1)
    first = admin.process
    first.trap = lambda name: next(steps) == number and admin.restart()
    admin.wake()
    await asyncio.sleep(5)
    was_killed, first.trap = first.dead, None
    await saved(world)
    assert admin.shelf.ids() == ids
    world.history.check()
    return was_killed


def test_the_first_copy_of_a_format_1_log_can_be_killed_at_any_step():
    outcomes = []

    @simulated
    async def attempt(number):
        outcomes.append(await killed_at_step(number))

    while not outcomes or outcomes[-1]:
        attempt(len(outcomes) + 1)
    assert len(outcomes) > 20


@simulated
async def test_an_archiver_that_tells_the_workers_before_it_has_written_is_caught(monkeypatch):
    async def forgets(self):
        pass

    monkeypatch.setattr(ContentStore, "flush", forgets)
    world = World()
    await world.start_workers()
    await world.finished(await world.submit())
    await hours_pass(world, 5)
    with pytest.raises(BrokenGuaranteeError, match="trimmed before it was stored"):
        world.history.check()
