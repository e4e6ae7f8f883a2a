"""Suspect emergencies rank below clean ones, and above the rest."""

import asyncio

import pytest

from tests.simulation.history import kind
from tests.simulation.loop import simulated
from tests.simulation.test_outages import break_provider
from tests.simulation.test_recovery import is_held
from tests.simulation.world import World


def order(world):
    return [email.delivery_id for email in world.main.account.ledger.emails]


@simulated
async def test_a_suspect_goes_after_clean_emergencies_and_before_other_queues():
    world = World(shards=1)
    world.main.max_batch = 1
    world.main.account.configure(rate=2)
    other = await world.submit(2, "review")
    suspect = await world.submit(2, "emergency", suspect="honeypot")
    clean = await world.submit(2, "emergency")
    await world.start_workers()
    await world.finished(other + suspect + clean)
    assert order(world) == clean + suspect + other


@simulated
async def test_a_suspect_never_uses_the_reserve_and_its_wait_is_not_laid_to_clean_emergencies():
    world = World(shards=1, providers={"main": {"daily_quota": 12, "daily_reserve": 10}})
    await world.start_workers()
    await world.finished(await world.submit(2))
    (suspect,) = await world.submit(1, "emergency", suspect="honeypot")
    await asyncio.sleep(5)
    await world.finished(await world.submit(1, "emergency"), within=1)
    assert kind(world.history.tracks[suspect].last) == "DeliveryRequested"
    kept_back = {event.queue for event in world.history.of_kind("Blocked") if event.cause == "daily_quota"}
    assert kept_back - {"leasing"} == {"suspect.emergency"}


@pytest.mark.parametrize("shard", [0, 1])
@simulated
async def test_the_last_of_a_quota_goes_to_a_clean_emergency_and_not_to_a_suspect(shard):
    world = World()
    break_provider(world.main, "quota")
    await world.start_workers(2)
    await world.submit(1, "emergency", suspect="honeypot", shard=shard)
    await world.until(lambda: is_held(world))
    clean = await world.submit(1, "emergency", shard=0)
    await asyncio.sleep(1)
    before = len(world.main.exchanges)
    await asyncio.sleep(300)
    world.main.account.configure(daily_quota=1)
    await world.finished(clean, within=11)
    assert order(world) == clean
    assert {each for exchange in world.main.exchanges[before:-1] for each in exchange.ids} <= set(clean)
