"""Who gets the provider's requests, and how many there are. The times are virtual."""

import asyncio
from collections import Counter

import pytest

from tests.simulation.judge import judge
from tests.simulation.loop import simulated
from tests.simulation.world import HOUR, World


async def backlog(total, *, workers=1, rate=10, shard=None, **settings):
    """One email to a request, so that a small backlog keeps the provider busy."""
    world = World(shards=4, **settings)
    world.main.max_batch = 1
    world.main.account.configure(rate=rate)
    await world.start_workers(workers)
    await world.submit(total, shard=shard)
    return world


async def watch(world, seconds):
    """Requests accepted in a second, and the share of all requests that got a 429."""
    before = world.main.account.ledger.statuses.copy()
    await asyncio.sleep(seconds)
    statuses = world.main.account.ledger.statuses - before
    return statuses[200] / seconds, statuses[429] / statuses.total()


@pytest.mark.parametrize(
    ("rate", "workers", "shard"),
    [(2, 1, None), (2, 4, None), (10, 1, None), (10, 4, None), (25, 1, None), (25, 4, None), (10, 4, 2)],
)
@simulated
async def test_a_backlog_uses_the_limit_and_keeps_within_it(rate, workers, shard):
    seconds = {2: 40, 10: 15, 25: 12}[rate]
    world = await backlog(rate * seconds * 2, workers=workers, rate=rate, shard=shard)
    used, refused = await watch(world, seconds)
    assert used >= 0.9 * rate
    assert refused <= 0.02


@simulated
async def test_a_backlog_fills_its_requests():
    world = World(shards=4)
    world.main.account.configure(rate=2)
    await world.start_workers(4)
    await world.submit(2_000)
    await asyncio.sleep(8)
    sizes = [request.batch_size for request in world.main.account.ledger.requests][4:]
    assert sum(sizes) >= 0.9 * 100 * len(sizes) > 0


@simulated
async def test_the_pace_settles_beside_another_program_and_follows_the_limit():
    world = await backlog(900, workers=2)
    for changes, room in [
        ({"other_traffic": 6}, 4),
        ({"other_traffic": 0}, 10),
        ({"rate": 2}, 2),
        ({"rate": 25}, 25),
    ]:
        world.main.account.configure(**changes)
        await asyncio.sleep(20 if "other_traffic" in changes else 3)
        used, refused = await watch(world, 10)
        assert used >= 0.8 * room, changes
        assert refused <= 0.02, changes


@simulated
async def test_a_part_of_the_limit_can_be_left_to_others():
    world = await backlog(200, workers=2, providers={"main": {"leave_to_others": 0.4}})
    await asyncio.sleep(2)
    used, _ = await watch(world, 10)
    assert 5.4 <= used <= 6


@pytest.mark.parametrize("shard", range(4))
@simulated
async def test_an_emergency_takes_the_next_request(shard):
    world = await backlog(100, workers=2, rate=2)
    await asyncio.sleep(3 + shard / 7)
    before, asked_at = len(world.main.exchanges), world.loop.time()
    (track,) = await world.finished(await world.submit(1, "emergency", shard=shard))
    exchange = track.attempts[-1].exchange
    assert world.main.exchanges.index(exchange) - before <= 1  # one may have been frozen already
    assert exchange.at - asked_at < 1


@pytest.mark.parametrize("shard", [0, 1])
@simulated
async def test_no_queue_starves(shard):
    world = await backlog(50, shard=shard)
    await world.submit(50, "review", shard=shard)
    await world.submit(300, "emergency", shard=0)
    await asyncio.sleep(20)
    sent = Counter(event.queue for event in world.history.of_kind("Sent"))
    assert sent["emergency"] > 0.8 * sent.total()
    assert min(sent["review"], sent["leasing"]) >= 2


@pytest.mark.parametrize("provider", ["iresendly", "resend"])
@simulated
async def test_the_daily_reserve_is_kept_for_emergencies_to_the_email(provider):
    world = World(shards=4, kinds=[provider], providers={"main": {"daily_quota": 100, "daily_reserve": 10}})
    world.main.account.configure(daily_quota=100)
    await world.start_workers(3)
    await world.submit(150)
    await asyncio.sleep(30)
    assert world.main.account.ledger.total_emails == 90
    await world.finished(await world.submit(10, "emergency"), within=3)
    assert not world.main.account.ledger.statuses[429]
    await world.loop.doze(17 * HOUR, wakings=1)
    await judge(world)


@simulated
async def test_a_controlled_drain_keeps_to_its_rate_across_workers_and_then_ends():
    world = World(shards=4)
    await world.start_workers(4)
    await world.pause("leasing")
    await world.until(lambda: world.history.has_stopped("leasing", world.now()), within=1)
    ids = await world.submit(60) + await world.submit(40, shard=0)
    await asyncio.sleep(3)
    assert not world.main.exchanges
    await world.resume("leasing", rate=5.0)
    started = world.true_time()
    await world.finished(ids, within=23)
    for count, email in enumerate(world.main.account.ledger.emails, start=1):
        assert count <= 5 * (email.at - started) + 1
    await world.until(lambda: not world.history.control_state.drain("leasing"), within=2)


@simulated
async def test_an_smtp_server_that_names_a_rate_limit_slows_the_pace():
    world = World(kinds=["smtp"], shards=1)
    world.main.account.configure(rate=2)
    await world.start_workers()
    await world.finished(await world.submit(150), within=240)
    assert len(world.main.exchanges) < 200
