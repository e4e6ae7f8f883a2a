"""An account's faults and limits, whatever its provider says of them."""

import asyncio

import pytest
from msgspec.structs import replace

from tests.simulation.history import kind
from tests.simulation.judge import judge
from tests.simulation.loop import simulated
from tests.simulation.test_one_bad_email import refuse
from tests.simulation.test_outages import break_provider
from tests.simulation.test_pacing import backlog, watch
from tests.simulation.test_recovery import is_held
from tests.simulation.world import HOUR, PRIORITIES, World
from waybill.adapters.providers import api
from waybill.adapters.providers.smtp_replies import Stage, classify
from waybill.sandbox import Fault

CRYPTIC = classify(Stage.FINAL_DOT, 554, "5.7.0 Not today")


async def suspended_in_unknown_words(workers=2, *, fallback=True):
    queues = {name: {"fallback": "spare"} for name in PRIORITIES if fallback}
    world = World(shards=4, kinds=["smtp", "iresendly"], queues=queues)
    world.main.cryptic = True
    world.main.account.configure(suspended=True)
    await world.start_workers(workers)
    return world


def ends(tracks):
    return {(kind(track.last), track.last.provider) for track in tracks}


@pytest.mark.parametrize("forms", [2, 30])
@simulated
async def test_different_emails_refused_alike_are_the_accounts_fault_and_fail_over(forms):
    world = await suspended_in_unknown_words(workers=4)
    ids = [each for n in range(forms) for each in await world.submit(shard=n % 4)]
    assert ends(await world.finished(ids, within=10)) == {("Sent", "spare")}
    assert world.history.control_state.hold("main").reason == "account_fault"
    assert not world.history.of_kind("Failed")
    await judge(world)


@pytest.mark.parametrize("restart", [False, True])
@simulated
async def test_on_a_quiet_site_the_second_refusal_revives_the_first(restart):
    world = await suspended_in_unknown_words(fallback=False)
    first = await world.submit(shard=1)
    assert ends(await world.finished(first, within=10)) == {("Failed", "main")}
    if restart:
        for node in list(world.nodes):
            node.kill()
        await world.start_workers()
    await world.loop.doze(HOUR)
    second = await world.submit(shard=2)
    await world.until(lambda: is_held(world), within=5)
    await asyncio.sleep(20)
    world.main.account.configure(suspended=False)
    assert ends(await world.finished(first + second)) == {("Sent", "main")}
    assert [event.actor for event in world.history.of_kind("Replayed")] == ["waybill"]
    await judge(world)


@simulated
async def test_a_lone_emergency_tries_the_fallback_before_it_is_given_up():
    world = await suspended_in_unknown_words()
    assert ends(await world.finished(await world.submit(1, "emergency"), within=5)) == {("Sent", "spare")}


@pytest.mark.parametrize(
    ("total", "others"), [(1, "none"), (1, "many"), (2, "many"), (2, "later"), (6, "later")]
)
@simulated
async def test_an_email_that_is_refused_for_itself_is_still_a_dead_letter(monkeypatch, total, others):
    world, bad, good = World(shards=4, kinds=["smtp"]), [], []
    refuse(monkeypatch, bad, CRYPTIC)
    await world.start_workers(2)
    await world.pause("review")
    bad += await world.submit(total, "review", shard=0)
    await world.resume("review")
    for _ in range(10 * (others == "many")):
        good += await world.submit(shard=1)
        await asyncio.sleep(0.5)
    if others == "later":
        await asyncio.sleep(300)
        good += await world.submit(shard=1)
    assert ends(await world.finished(good, within=2 if total < 6 else 500)) <= {("Sent", "main")}
    assert {track.last.reason for track in await world.finished(bad, within=8)} == {"rejected"}
    assert not is_held(world)
    assert bool(world.history.of_kind("Held")) == (others == "later")


@simulated
async def test_a_mailbox_that_does_not_exist_is_never_the_accounts_fault():
    world = World(kinds=["smtp"])
    world.main.account.configure(refused_addresses=["leasing@example.com"])
    await world.start_workers()
    assert ends(await world.finished(await world.submit(10), within=8)) == {("Failed", "main")}
    assert not world.history.of_kind("Held")


@pytest.mark.parametrize("how", ["suspended", "unverified", "errors"])
@simulated
async def test_a_hold_clears_when_the_account_is_mended_and_no_mail_waits(how):
    world = World(kinds=["resend"])
    await world.start_workers(2)
    world.main.account.configure(
        suspended=how == "suspended", verified_domains=[] if how == "unverified" else None
    )
    world.main.account.script(*[Fault(status=502, times=None)] * (how == "errors"))
    ids = await world.submit(shard=1)
    await world.until(lambda: is_held(world), within=300)
    await asyncio.sleep(20)
    assert not world.history.of_kind("HoldLifted")
    await world.command("erase", ids)
    await world.finished(ids)
    world.main.account.configure(suspended=False, verified_domains=None)
    world.main.account.faults.faults.clear()
    await world.until(lambda: not is_held(world), within=25)


@simulated
async def test_a_hold_does_not_clear_while_its_mail_obeys_a_retry_after():
    world = World(shards=1)
    await world.start_workers()
    world.main.account.script(Fault(status=503, retry_after=200, times=None))
    await world.submit()
    await asyncio.sleep(1_300)
    assert (is_held(world), world.history.of_kind("HoldLifted")) == (True, [])


def busiest(world, seconds):
    times = [exchange.at for exchange in world.main.exchanges]
    return max(sum(start <= at < start + seconds for at in times) for start in times)


@pytest.mark.parametrize(("provider", "workers"), [("smtp", 1), ("smtp", 3), ("resend", 1)])
@simulated
async def test_all_shards_together_keep_to_a_rate_in_the_settings(provider, workers):
    world = World(shards=4, kinds=[provider], providers={"main": {"rate": "30/m"}})
    world.main.max_batch = 1
    await world.start_workers(workers)
    ids = []
    for shard in range(4):
        ids += await world.submit(shard=shard)
    ids += await world.submit(56)
    await asyncio.sleep(31)
    await world.finished(await world.submit(2, "emergency"), within=5)
    await world.finished(ids, within=110)
    assert 28 <= busiest(world, 60) <= 30


@simulated
async def test_an_emergency_does_not_wait_for_a_slot_of_a_slow_rate():
    world = World(kinds=["smtp"], providers={"main": {"rate": "100/d"}})
    await world.start_workers()
    await world.submit(5)
    await asyncio.sleep(5)
    await world.finished(await world.submit(1, "emergency"), within=1)
    assert len(world.main.exchanges) <= 2


@pytest.mark.parametrize(("connections", "workers"), [(3, 1), (1, 1), (3, 2), (1, 2), (2, 4), (3, 4)])
@simulated
async def test_an_account_never_has_more_connections_than_its_limit(connections, workers):
    world = World(shards=4, kinds=["smtp"], providers={"main": {"connections": connections}})
    await world.start_workers()
    await world.finished(await world.submit())
    ids = await world.submit(300)
    for _ in range(workers - 1):
        await asyncio.sleep(0.5)
        world.start_worker()
    await world.until(lambda: world.is_calm)
    for shard in range(4):
        await world.finished(
            await world.submit(2, "emergency", shard=shard), within=0.5 + 1.5 * (workers - 1)
        )
    if workers > 1:
        world.nodes[0].stop()
    await world.finished(ids)
    assert connections - 1 <= world.main.most_connections <= connections
    await judge(world)


@simulated
async def test_slow_emails_leave_a_connection_for_an_emergency():
    world = World(shards=4, kinds=["smtp"], providers={"main": {"connections": 3}})
    await world.start_workers()
    await world.finished(await world.submit())
    world.main.account.script(Fault("delay", seconds=12, times=2))
    await world.submit(20)
    await asyncio.sleep(1)
    await world.finished(await world.submit(12, "emergency", shard=0), within=2)
    assert world.main.most_connections == 3


@pytest.mark.parametrize("when", ["at the start", "after a hold"])
@simulated
async def test_emails_go_singly_until_one_is_accepted(when):
    world = World(kinds=["resend"])
    if when == "after a hold":
        await world.start_workers()
        await world.finished(await world.submit())
        break_provider(world.main, "bad key")
        discarded = await world.submit()
        await world.until(lambda: is_held(world))
        await world.command("erase", discarded)
        await world.finished(discarded)
        break_provider(world.main, None)
        await world.until(lambda: not is_held(world))
    world.main.account.configure(verified_domains=[])
    ids = await world.submit(300)
    if when == "at the start":
        await world.start_workers()
    await asyncio.sleep(10)
    assert {len(exchange.ids) for exchange in world.main.exchanges} == {1}
    world.main.account.configure(verified_domains=None)
    await world.finished(ids)
    assert max(len(exchange.ids) for exchange in world.main.exchanges) == 100


@simulated
async def test_replies_that_state_no_limit_leave_the_last_one_in_force(monkeypatch):
    world = await backlog(200, rate=10)
    await asyncio.sleep(2)
    usual = api.classify
    monkeypatch.setattr(api, "classify", lambda *reply: replace(usual(*reply), limit=None, remaining=None))
    used, refused = await watch(world, 10)
    assert (used >= 9, refused) == (True, 0)


@simulated
async def test_a_controlled_drain_is_not_called_a_rate_limit():
    world = World(shards=1)
    world.main.account.configure(rate=2)
    await world.start_workers()
    await world.finished(await world.submit(1, "review"))
    await world.pause("leasing")
    ids = await world.submit(50)
    await world.resume("leasing", rate=5.0)
    await world.finished(ids)
    assert {event.cause for event in world.history.of_kind("Blocked")} <= {"", "paused", "draining"}


@pytest.mark.parametrize("provider", ["smtp", "postmark"])
@simulated
async def test_with_no_keys_a_crash_leaves_in_doubt_only_what_was_on_the_wire(provider):
    world = World(shards=1, kinds=[provider], providers={"main": {"connections": 4}})
    world.main.account.configure(rate=None)
    (node,) = await world.start_workers()
    await world.finished(await world.submit())
    world.main.account.script(Fault("hang", accept=True, times=None))
    ids = await world.submit(100)
    await asyncio.sleep(1)
    node.kill()
    on_the_wire = {each for exchange in world.main.exchanges[1:] for each in exchange.ids}
    world.main.account.faults.faults.clear()
    world.start_worker()
    parked = {track.pinned.delivery_id for track in await world.finished(ids) if track.is_parked}
    assert parked == on_the_wire
    assert 0 < len(parked) <= 4 * world.main.max_batch
    await judge(world)


@simulated
async def test_single_emails_that_left_together_share_their_next_transaction():
    world = World(shards=1, kinds=["smtp"], providers={"main": {"connections": 8}})
    world.main.account.configure(rate=None)
    await world.submit(140)
    await world.start_workers()
    await judge(world)
    departures = {event.at for event in world.history.of_kind("Attempted")}
    assert len(departures) <= 140 / 5
