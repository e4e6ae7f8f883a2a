"""Operators' commands, where they meet a crash, a request in flight or each other."""

import asyncio

import pytest

from tests.simulation.history import kind
from tests.simulation.judge import judge
from tests.simulation.loop import simulated
from tests.simulation.world import World
from waybill.consumers.shard import commands
from waybill.sandbox import Fault


@simulated
async def test_nothing_that_was_withdrawn_while_no_worker_ran_is_sent(monkeypatch):
    monkeypatch.setattr(commands, "_TARGETS_PER_ROUND", 10)
    world = World()
    *withdrawn, other = await world.submit(41)
    for start in range(0, 40, 10):
        await world.command("discard", withdrawn[start : start + 10])
    await world.start_workers()
    await world.finished([*withdrawn, other])
    assert world.main.account.ledger.deliveries == {other: 1}
    await judge(world)


@pytest.mark.parametrize("crash", [False, True])
@simulated
async def test_what_is_erased_in_flight_is_not_tried_again(crash):
    world = World(shards=1)
    (node,) = await world.start_workers()
    world.main.account.script(Fault("hang", seconds=100))
    (hers,) = await world.submit()
    await world.until(lambda: world.history.of_kind("Attempted"), every=0.001)
    await world.command("erase", [hers])
    if crash:
        await asyncio.sleep(1)
        node.kill()
        world.start_worker()
    (track,) = await world.finished([hers], within=120)
    assert (kind(track.last), track.last.in_doubt, len(track.attempts)) == ("Discarded", True, 1)
    await judge(world)


@simulated
async def test_an_erasure_that_awaits_a_reply_holds_up_no_other():
    world = World(shards=1)
    await world.start_workers()
    await world.finished(await world.submit())
    world.main.account.script(Fault(status=503, retry_after=5), Fault("hang", seconds=100))
    (deferred,) = await world.submit()
    await world.until(lambda: world.history.of_kind("Deferred"))
    (flying,) = await world.submit()
    await world.until(lambda: world.history.of_kind("Attempted")[2:])
    for each in (flying, deferred):
        await world.command("erase", [each])
        await asyncio.sleep(1)
    tracks = await world.finished([deferred, flying], within=120)
    assert [(kind(track.last), len(track.attempts)) for track in tracks] == [("Discarded", 1)] * 2
    await judge(world)


@simulated
async def test_a_request_in_doubt_goes_on_for_those_in_it_who_are_not_erased():
    world = World(shards=1)
    await world.start_workers()
    await world.finished(await world.submit())
    world.main.account.script(Fault(status=503, retry_after=30))
    await world.submit(10)
    deferred = await world.until(lambda: world.history.of_kind("Deferred"))
    hers, *others = ids = [event.delivery_id for event in deferred]
    await world.command("erase", [hers])
    assert others and {kind(track.last) for track in await world.finished(ids, within=120)} == {"Sent"}
    assert world.history.of_kind("CommandApplied")[0].refused == {hers: "in_doubt"}
    await judge(world)


@simulated
async def test_a_command_is_refused_if_another_came_after_what_its_author_saw():
    world = World(shards=1)
    await world.pause("leasing")
    released, untouched = await world.submit(2, suspect="honeypot")
    await world.start_workers()
    await world.command("replay", [released], seen=(1,))
    await world.command("discard", [released, untouched], seen=(1, 1))
    answers = await world.until(lambda: world.history.of_kind("CommandApplied")[1:])
    assert (answers[0].applied, answers[0].refused) == (1, {released: "changed"})
    await world.resume("leasing")
    await judge(world)
