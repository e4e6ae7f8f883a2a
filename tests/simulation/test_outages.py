"""Holds, failover, clocks and the trimmer: what a random run goes through but does not measure."""

import asyncio

import pytest

from tests.simulation.causes import explained
from tests.simulation.history import MARKER, kind
from tests.simulation.judge import judge
from tests.simulation.loop import simulated
from tests.simulation.world import DAY, HOUR, World
from waybill.sandbox import Fault


def break_provider(service, how):
    service.unreachable = how == "unreachable"
    service.account.configure(revoked=how == "bad key", daily_quota=0 if how == "quota" else None)
    service.account.faults.faults[:] = [Fault(status=502, times=None)] * (how == "errors")


@pytest.mark.parametrize("how", ["bad key", "quota", "unreachable", "errors"])
@simulated
async def test_a_hold_is_probed_rarely_and_the_backlog_goes_when_it_ends(how):
    world = World()
    break_provider(world.main, how)
    await world.start_workers(2)
    ids = []
    for _ in range(30):
        ids += await world.submit(5)
        await asyncio.sleep(0.3)
    await asyncio.sleep(130)
    before, interval = len(world.main.exchanges), 120 if how in ("bad key", "quota") else 30
    await asyncio.sleep(240)
    assert 1 <= len(world.main.exchanges) - before <= 240 / interval + 1
    break_provider(world.main, None)
    await world.until(lambda: not world.history.control_state.hold("main"), within=interval + 1)
    await asyncio.sleep(3)
    left = [track for each in ids if kind((track := world.history.tracks[each]).last) != "Sent"]
    assert not left


@simulated
async def test_days_on_hold_spend_neither_attempts_nor_age():
    world = World(queues={"leasing": {"max_attempts": 2, "max_age": "1h"}})
    break_provider(world.main, "bad key")
    await world.start_workers()
    ids = await world.submit()
    await world.loop.doze(3 * DAY)
    await asyncio.sleep(1)
    break_provider(world.main, None)
    world.main.account.script(Fault(status=429))
    (track,) = await world.finished(ids, within=300)
    assert (kind(track.last), len(track.attempts) > 5) == ("Sent", True)


@pytest.mark.parametrize("shard", [0, 1])
@pytest.mark.parametrize("step", [0, -2 * HOUR])
@simulated
async def test_a_lone_delivery_probes_its_own_hold_even_after_the_clock_steps_back(shard, step):
    world = World()
    world.main.account.script(Fault(status=429, name="daily_quota_exceeded"))
    await world.start_workers()
    ids = await world.submit(shard=shard)
    await world.until(lambda: world.history.control_state.hold("main"))
    if step:
        world.step_clock(step)
        ids = await world.submit(shard=shard)
    await world.finished(ids, within=4)
    await world.until(lambda: not world.history.control_state.hold("main"), within=1)


@simulated
async def test_only_what_was_never_in_doubt_fails_over_and_traffic_returns():
    world = World(kinds=["iresendly", "smtp"], queues={"leasing": {"fallback": "spare"}})
    await world.start_workers(2)
    world.main.account.script(Fault("drop", accept=True))
    doubtful = await world.submit()
    await world.until(lambda: world.main.account.ledger.emails)
    break_provider(world.main, "unreachable")
    moved = await world.finished(await world.submit(10), within=20)
    assert {track.last.provider for track in moved} == {"spare"}
    assert world.history.of_kind("Held") and len(world.history.of_kind("FailedOver")) == 10
    break_provider(world.main, None)
    returned = await world.finished(doubtful)
    await world.until(lambda: not world.history.control_state.hold("main"), within=1)
    await asyncio.sleep(0.1)
    returned += await world.finished(await world.submit(5))
    assert {track.last.provider for track in returned} == {"main"}
    await judge(world)


@simulated
async def test_a_crash_with_no_keys_leaves_in_doubt_only_what_was_in_flight():
    world = World(kinds=["smtp"])
    (node,) = await world.start_workers()
    ids = await world.submit(200)
    await world.until(lambda: len(world.main.exchanges) > 50)
    node.kill()
    world.start_worker()
    unknown = [track for track in await world.finished(ids) if track.is_parked]
    assert 0 < len(unknown) <= 2 * 4
    await judge(world)


@simulated
async def test_a_worker_reports_kafka_and_its_clock_and_recovers_unaided():
    world = World()
    (node,) = await world.start_workers()
    world.broker.out_of_disk = True
    submitting = asyncio.create_task(world.submit(5))
    world.step_clock(HOUR)  # the trimmer's fillers come due
    await world.until(lambda: "out of disk" in str(node.worker.problems()), within=3)
    world.broker.out_of_disk = False
    await world.finished(await submitting, within=5)
    await world.until(lambda: not node.worker.problems(), within=11)
    world.broker.down = True
    world.broker.group.miss_heartbeats()
    await asyncio.sleep(8)
    for _ in range(30):
        assert node.worker.problems()
        await asyncio.sleep(1)
    world.broker.down = False
    await world.until(lambda: not node.worker.problems(), within=15)
    world.step_clock(-60)
    await world.until(lambda: node.worker.problems() == ["The clock has just stepped."], within=2)
    await world.until(lambda: not node.worker.problems(), within=11)


@pytest.mark.parametrize("then", ["the worker dies", "kafka is down"])
@simulated
async def test_a_step_back_does_not_make_a_key_look_fresh(then):
    world = World(shards=1)
    (node,) = await world.start_workers()
    world.main.account.script(Fault("drop", accept=True))
    ids = await world.submit()
    await world.until(lambda: world.main.exchanges, every=0.001)
    await world.pause("leasing")
    await asyncio.sleep(5)
    world.broker.down = then == "kafka is down"
    world.broker.group.miss_heartbeats()
    await asyncio.sleep(1_200 if not world.broker.down else 30)
    if world.broker.down:
        await world.loop.doze(2 * HOUR)
    world.step_clock(-2 * HOUR if world.broker.down else -1_100)
    await asyncio.sleep(2)
    if not world.broker.down:
        node.kill()
        world.start_worker()
    world.broker.down = False
    await world.loop.doze(DAY + 60 - world.loop.time())
    await world.resume("leasing")
    (track,) = await world.finished(ids)
    assert (track.last.reason, world.main.account.ledger.total_emails) == ("outcome_unknown", 1)


@simulated
async def test_an_ex_owner_does_not_answer_a_pause():
    world = World(shards=1)
    (zombie,) = await world.start_workers()
    zombie.freeze(10)
    world.start_worker()
    await asyncio.sleep(9)
    world.main.account.script(Fault("delay", seconds=5))
    await world.submit()
    await world.until(lambda: world.main.exchanges)
    await world.pause("leasing")
    await world.until(lambda: world.history.has_stopped("leasing", world.now()))
    assert world.main.account.ledger.total_emails == 1


@pytest.mark.parametrize("step", range(8))
@simulated
async def test_a_reload_can_remove_a_provider_in_the_middle_of_a_step(step):
    world = World(shards=1, kinds=["smtp", "iresendly"], queues={"leasing": {"provider": "spare"}})
    world.broker.short_batches = 1
    await world.pause("leasing")
    (node,) = await world.start_workers()
    ids = [each for _ in range(12) for each in await world.submit() if not await asyncio.sleep(0.05)]
    node.stop()
    await world.until(lambda: not world.nodes)
    (node,) = await world.start_workers()
    del world.document["providers"]["spare"]
    world.configure(queues={"leasing": {"provider": "main"}})
    node.at_step(step, lambda: setattr(node.worker._config, "setup", node._setup()))
    await world.resume("leasing")
    assert {kind(track.last) for track in await world.finished(ids)} == {"Sent"}


def holds_content(world, number):
    text = world.acknowledged[number].request.content.fields[-1].value.encode()
    assert MARKER.encode() in text
    return any(text in each.record.value for part in world.broker.partitions.values() for each in part.stored)


@simulated
async def test_the_trimmer_deletes_finished_content_on_time_and_never_open_work():
    world = World()
    await world.start_workers()
    await world.pause("review")
    world.main.account.script(Fault(status=429, retry_after=2))
    (sent,), (waiting,) = await world.submit(), await world.submit(1, "review")
    await world.finished([sent])
    await world.loop.doze(3 * HOUR - 120)
    await asyncio.sleep(5)
    assert holds_content(world, sent)
    await asyncio.sleep(200)
    assert not holds_content(world, sent)
    await world.loop.doze(30 * DAY)
    await world.resume("review")
    assert kind((await world.finished([waiting]))[0].last) == "Sent"
    await judge(world)


@simulated
async def test_a_takeover_reads_no_more_after_a_long_history_than_after_a_short_one():
    world, costs = World(shards=1), []
    world.broker.short_batches = 0
    (node,) = await world.start_workers()
    for forms in (3, 100):
        for _ in range(forms):
            await world.finished(await world.submit())
        node.stop()
        await world.until(lambda: not world.nodes)
        world.broker.partitions["control", 0].compact()
        before, node = world.broker.records_read, world.start_worker(node.disk)
        await world.until(lambda: world.is_calm)
        costs.append(world.broker.records_read - before)
    assert costs[1] <= costs[0] + 2


@simulated
async def test_the_shards_of_a_killed_worker_send_again_within_ten_seconds():
    world = World(shards=4)
    (node, _) = await world.start_workers(2)
    node.kill()
    await world.finished(await world.submit(20), within=10)


@simulated
async def test_why_tells_each_wait_as_it_was_staged():
    world = World(shards=1)
    world.main.account.script(Fault(status=429, retry_after=10), Fault(status=401, times=3))
    ids = await world.submit()
    await asyncio.sleep(5)
    await world.start_workers()
    await asyncio.sleep(3)
    await world.pause("leasing")
    await asyncio.sleep(20)
    await world.resume("leasing")
    (track,) = await world.finished(ids)
    told = {}
    for wait in explained(world)(track):
        told[wait.cause] = told.get(wait.cause, 0) + (wait.end - wait.start) / 1_000
    staged = {"no_worker": 5.5, "rate_limited": 10.5, "paused": 12.5, "account_fault": 14}
    assert {cause: seconds for cause, seconds in told.items() if seconds > 1} == pytest.approx(staged, abs=1)


@simulated
async def test_why_tells_the_rate_limit_from_higher_priority_work():
    world = World(shards=1)
    world.main.account.configure(rate=2)
    low = await world.submit(1, "leasing")
    high = await world.submit(600, "emergency")
    await world.start_workers()
    behind, *_, last = await world.finished(low + high)

    def longest(track):
        return max(
            (w for w in explained(world)(track) if w.cause != "no_worker"), key=lambda w: w.end - w.start
        )

    assert (longest(behind).cause, "higher-priority work in emergency" in longest(behind).detail) == (
        "queued",
        True,
    )
    assert longest(last).cause == "rate_limited"
