"""An outage costs no more than its length, and an emergency least of all."""

import asyncio

import pytest

from tests.simulation.history import BrokenGuaranteeError, kind
from tests.simulation.judge import judge
from tests.simulation.loop import run, simulated
from tests.simulation.test_outages import break_provider
from tests.simulation.test_recovery import is_held
from tests.simulation.world import DAY, HOUR, World
from waybill.consumers.shard import provider_recovery
from waybill.domain import attempts, outcomes
from waybill.domain.control import Restored
from waybill.domain.retry import DelaySource
from waybill.sandbox import Fault

QUEUES = {"emergency": {"objective": "5m", "max_attempts": 50}}
SLOW = {"base_delay": "30m"}


def queues_sent(world):
    accepted = [exchange for exchange in world.main.exchanges if exchange.status == 200]
    return [world.history.tracks[each].pinned.queue for exchange in accepted for each in exchange.ids]


async def pass_hours(world, hours):
    """With a probe about every five minutes."""
    await world.loop.doze(hours * HOUR, wakings=int(hours * 24))
    await asyncio.sleep(2)


async def backing_off(world, total=8):
    """Each has failed once, alone, before or as the hold began."""
    ids = []
    break_provider(world.main, "errors")
    for _ in range(total):
        ids += await world.submit()
        await asyncio.sleep(0.3)
    await world.until(lambda: is_held(world))
    assert max(world.history.tracks[each].due for each in ids) > world.now() + 300_000
    return ids


@pytest.mark.parametrize(("emergencies", "others"), [(1, 0), (6, 20)])
@simulated
async def test_after_an_hour_of_errors_emergencies_go_first_and_at_once(emergencies, others):
    world, ids = World(shards=1, queues=QUEUES), []
    await world.start_workers()
    break_provider(world.main, "errors")
    for queue in ["leasing"] * others + ["emergency"] * emergencies:
        ids += await world.submit(1, queue)
        await asyncio.sleep(1)
    await asyncio.sleep(90)
    await pass_hours(world, 1)
    await world.until(lambda: world.history.control_state.hold("main").probes % 8 == 1, within=300)
    await asyncio.sleep(2)
    break_provider(world.main, None)
    ids += await world.submit(1, "leasing")
    await world.finished(ids, within=14)
    assert set(queues_sent(world)[:emergencies]) == {"emergency"}
    await judge(world)


@pytest.mark.parametrize("shard", [0, 1])
@simulated
async def test_an_outage_too_short_for_a_hold_ends_an_emergencys_backoff_too(shard):
    world = World(queues={"emergency": {"objective": "4h"}}, retry=SLOW)
    await world.start_workers(2)
    world.main.account.script(Fault(status=503))
    (emergency,) = await world.submit(1, "emergency", shard=0)
    await asyncio.sleep(5)
    assert world.history.tracks[emergency].due > world.now() + 10_000
    await world.submit(shard=shard)
    await world.finished([emergency], within=1)
    assert not world.history.of_kind("Held")
    await judge(world)


@pytest.mark.parametrize("step", [None, *range(0, 30, 5)])
@simulated
async def test_a_lift_brings_backoffs_forward_wherever_the_worker_dies(monkeypatch, step):
    monkeypatch.setattr(provider_recovery, "_BYTES_PER_STEP", 1)
    world = World(shards=1, retry=SLOW)
    (node,) = await world.start_workers()
    ids = await backing_off(world)
    break_provider(world.main, None)
    await world.until(lambda: not is_held(world), every=0.001)
    if step is not None:
        node.at_step(step, node.kill)
        await world.until(lambda: not world.nodes or not node.process.trap, within=200)
        world.start_worker()
    await world.finished(ids, within=20)
    assert len(world.history.of_kind("BroughtForward")) >= 3
    await judge(world)


async def lift_during_a_retry_after():
    world = World(shards=1, retry={"base_delay": "10m", "max_delay": "10m"})
    await world.start_workers()
    world.main.account.script(Fault(status=503, retry_after=DAY))
    (told,) = await world.submit(1, "emergency")
    await asyncio.sleep(1)
    due, ids = world.history.tracks[told].due, await backing_off(world)
    break_provider(world.main, None)
    await world.finished(ids, within=140)
    (track,) = await world.finished([told], within=620)
    assert track.attempts[-1].event.at >= due > track.pinned.at + 600_000


def test_a_lift_leaves_a_providers_own_retry_after_alone():
    run(lift_during_a_retry_after())


def test_bringing_a_retry_after_forward_would_be_caught(monkeypatch):
    monkeypatch.setattr(outcomes, "BACKOFFS", {*outcomes.BACKOFFS, DelaySource.CAPPED})
    with pytest.raises(BrokenGuaranteeError, match="early"):
        run(lift_during_a_retry_after())


@simulated
async def test_a_short_retry_after_does_not_let_an_outage_use_up_a_lone_emails_attempts():
    world = World(shards=1)
    await world.start_workers()
    world.main.account.script(Fault(status=503, retry_after=1, times=22))
    (track,) = await world.finished(await world.submit(), within=400)
    assert (kind(track.last), len(track.attempts)) == ("Sent", 23)


@pytest.mark.parametrize(
    ("forms", "provider", "how"),
    [(1, "resend", "errors"), (5, "resend", "errors"), (1, "smtp", "unreachable")],
)
@simulated
async def test_seven_hours_of_errors_park_nothing(forms, provider, how):
    world, ids = World(kinds=[provider]), []
    await world.start_workers()
    break_provider(world.main, how)
    for _ in range(forms):
        ids += await world.submit()
        await asyncio.sleep(1)
    await world.until(lambda: is_held(world), within=300)
    await pass_hours(world, 7)
    break_provider(world.main, None)
    tracks = await world.finished(ids, within=35)
    assert {kind(track.last) for track in tracks} == {"Sent"}
    assert max(len(track.attempts) for track in tracks) > 20
    await judge(world)


@simulated
async def test_backoff_stays_inside_the_objective_and_the_queue_gives_up_no_sooner_for_it():
    world = World(shards=1, queues={"leasing": {"objective": "5m", "max_attempts": 12}})
    await world.start_workers()
    world.main.account.script(Fault(status=429, times=None))
    (track,) = await world.finished(await world.submit(), within=HOUR)
    assert max(event.delay_ms for event in world.history.of_kind("Deferred")) <= 300_000 / 8
    assert track.last.reason == "attempts_exhausted"
    assert (
        track.last.at - track.pinned.at > 800_000
    )  # twelve backoffs within the objective come to under half


@pytest.mark.parametrize("how", ["bad key", "quota", "unreachable", "errors"])
@pytest.mark.parametrize("shard", [0, 1])
@simulated
async def test_a_new_emergency_does_not_wait_for_the_next_probe(how, shard):
    world = World()
    break_provider(world.main, how)
    await world.start_workers(2)
    for _ in range(5):
        await world.submit(shard=0)
        await asyncio.sleep(1)
    await world.until(
        lambda: is_held(world) and world.history.control_state.hold("main").probes == 5, within=200
    )
    await asyncio.sleep(3)
    break_provider(world.main, None)
    await world.finished(await world.submit(1, "emergency", shard=shard), within=0.5)


@pytest.mark.parametrize("how", ["bad key", "errors"])
@simulated
async def test_a_flood_of_emergencies_does_not_hammer_a_held_provider(how):
    world = World(shards=4)
    break_provider(world.main, how)
    await world.start_workers(2)
    ids = []
    for _ in range(80):
        ids += await world.submit(4, "emergency")
        await asyncio.sleep(1)
    assert sum(exchange.at > world.loop.time() - 60 for exchange in world.main.exchanges) <= 35
    break_provider(world.main, None)
    await world.finished(ids, within=20)


@pytest.mark.parametrize(("queue", "within"), [("review", 0.5), ("emergency", 14)])
@simulated
async def test_an_email_that_the_provider_chokes_on_does_not_keep_a_hold_from_new_mail(queue, within):
    world = World(shards=1, queues=QUEUES)
    await world.start_workers()
    world.main.account.script(Fault(status=500, containing=f"{queue}@", times=None))
    await world.submit(1, queue)
    await world.until(
        lambda: is_held(world) and world.history.control_state.hold("main").probes == 5, within=400
    )
    await asyncio.sleep(3)
    await world.finished(await world.submit(), within=within)


@simulated
async def test_probes_that_may_each_deliver_a_copy_do_spend_attempts():
    queues = {"emergency": {"objective": "5m", "max_attempts": 15, "prefer_duplicate": True}}
    world = World(shards=1, kinds=["smtp"], queues=queues)
    await world.start_workers()
    world.main.account.script(Fault("drop", accept=True, times=None))
    (track,) = await world.finished(await world.submit(1, "emergency"), within=300)
    assert (is_held(world), track.last.reason) == (True, "outcome_unknown")
    assert world.main.account.ledger.total_emails == 15


async def in_doubt_for_a_day(world, queue="emergency", total=1, meanwhile=None):
    """The provider took them, and then was not to be reached."""
    await world.start_workers()
    await world.finished(await world.submit())
    world.main.account.script(Fault("drop", accept=True))
    ids = await world.submit(total, queue)
    await world.until(lambda: world.main.account.ledger.total_emails > total, every=0.001)
    break_provider(world.main, "unreachable")
    await asyncio.sleep(30)
    if meanwhile:
        await meanwhile(ids)
    await world.loop.doze(DAY + HOUR)
    await asyncio.sleep(5)
    break_provider(world.main, None)
    return await world.finished(ids)


def subjects(world, track):
    emails = world.main.account.ledger.emails
    return [email.json["subject"] for email in emails if email.delivery_id == track.pinned.delivery_id]


@pytest.mark.parametrize("limits", [{}, {"max_attempts": 1}, {"max_age": "1s"}])
@simulated
async def test_an_emergency_in_doubt_when_its_key_expires_goes_once_more_and_says_so(limits):
    world = World(shards=1, queues={"emergency": {"max_attempts": 50, **limits}})
    (track,) = await in_doubt_for_a_day(world)
    first, second = subjects(world, track)
    assert (kind(track.last), second) == ("Sent", f"[Possible repeat] {first}")
    await judge(world)


@pytest.mark.parametrize(("provider", "queue"), [("iresendly", "leasing"), ("smtp", "emergency")])
@simulated
async def test_other_doubt_is_left_to_a_person(provider, queue):
    world = World(shards=1, kinds=[provider])
    (track,) = await in_doubt_for_a_day(world, queue)
    assert (track.last.reason, len(subjects(world, track))) == ("outcome_unknown", 1)


@simulated
async def test_an_erased_emergency_is_not_sent_once_more():
    world = World(shards=1)
    erased, other = await in_doubt_for_a_day(
        world, total=2, meanwhile=lambda ids: world.command("erase", ids[:1])
    )
    assert (len(subjects(world, erased)), len(subjects(world, other))) == (1, 2)
    await judge(world)


@simulated
async def test_an_emergency_from_a_restored_backup_is_not_sent_once_more():
    world = World(shards=1)
    (track,) = await in_doubt_for_a_day(world, meanwhile=lambda _: world.publish(Restored(world.now())))
    assert (track.last.error_name, world.history.of_kind("Reissued")) == ("restored", [])


@simulated
async def test_reissuing_while_the_key_is_good_would_be_caught(monkeypatch):
    monkeypatch.setattr(attempts, "may_resend", lambda *_: False)
    world = World(shards=1)
    await world.start_workers()
    world.main.account.script(Fault("drop", accept=True))
    await world.finished(await world.submit(1, "emergency"))
    with pytest.raises(BrokenGuaranteeError, match="reissued needlessly"):
        await judge(world)


@simulated
async def test_an_emergency_is_reissued_only_once():
    world = World(shards=1)
    await world.start_workers()
    world.main.account.script(Fault(status=502, accept=True, times=None))
    ids = await world.submit(1, "emergency")
    await asyncio.sleep(200)
    await world.loop.doze(2 * DAY + 8 * HOUR, wakings=28)
    (track,) = await world.finished(ids)
    assert (track.last.reason, len(track.lives)) == ("outcome_unknown", 2)
    await judge(world)
