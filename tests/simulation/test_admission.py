"""Junk and backlogs cannot keep an emergency out, and a form that is meant again is sent again."""

import asyncio

import pytest

from tests.simulation.history import kind
from tests.simulation.judge import judge
from tests.simulation.loop import simulated
from tests.simulation.world import DAY, World
from waybill import Submission
from waybill.consumers import shard_loop
from waybill.consumers.shard import inbox
from waybill.domain.content import Urgent
from waybill.domain.events import OVER_RATE_LIMIT, SPAM_CHECK_UNAVAILABLE
from waybill.domain.suspects import A_DAY
from waybill.ports import Place, Write
from waybill.schemas import codec, topics

HAZARDS = [{"name": "hazard", "hazards": True, "queue": "emergency"}]


async def send(world, message, category="leasing", contact="email", **options):
    """As the form endpoint does."""
    form = Submission({contact: "ann@example.com", "category": category, "message": message}, **options)
    pinned = await world.writer.accept("contact", form)
    world.acknowledged[pinned.receipt.id] = pinned
    await asyncio.sleep(1)
    return pinned.receipt.id


def mailed(world):
    return [email.delivery_id for email in world.main.account.ledger.emails]


@pytest.mark.parametrize("shards", [1, 2, 3])
@simulated
async def test_junk_emergencies_cannot_spend_the_quota_even_across_restarts(shards):
    world = World(shards=shards)
    world.main.account.configure(daily_quota=100)
    junk = []
    for _ in range(2):
        [node] = await world.start_workers()
        await world.finished(junk := junk + await world.submit(55, "emergency", suspect="honeypot"))
        node.kill()
    await world.start_workers()
    [report] = await world.finished(await world.submit(1, "emergency"), within=2)
    assert kind(report.last) == "Sent"
    assert len(mailed(world)) == A_DAY + 1
    assert sum(kind(world.history.tracks[each].last) == "Quarantined" for each in junk) == 110 - A_DAY
    await world.loop.doze(DAY, wakings=1)
    [next_day] = await world.finished(await world.submit(1, "emergency", suspect="honeypot"))
    assert kind(next_day.last) == "Sent"
    await judge(world)


@pytest.mark.parametrize(
    ("message", "suspect"),
    [("Please come", OVER_RATE_LIMIT), ("I smell gas", "honeypot"), ("Please come", SPAM_CHECK_UNAVAILABLE)],
)
@simulated
async def test_a_bot_s_junk_leaves_other_suspects_their_allowance(message, suspect):
    world = World(rules=HAZARDS)
    await world.start_workers()
    await world.finished(await world.submit(40, "emergency", suspect="honeypot"))
    assert await send(world, message, "emergency", suspect=suspect) in mailed(world)


@simulated
async def test_the_last_of_a_quota_goes_to_a_clean_emergency():
    world = World(shards=1)
    world.main.account.configure(daily_quota=1)
    await world.submit(3, "emergency", suspect="honeypot")
    report = await world.submit(1, "emergency")
    await world.start_workers()
    await asyncio.sleep(20)
    assert mailed(world) == report


@simulated
async def test_an_emergency_under_another_form_s_key_is_sent_once():
    world = World()
    await world.start_workers()
    first = await send(world, "A viewing, please", key="1")
    report, _ = [await send(world, "Help", "emergency", key="1") for _ in range(2)]
    assert mailed(world) == [first, report]


@pytest.mark.parametrize(("together", "killed"), [(1, False), (1, True), (3, True)])
@simulated
async def test_emergencies_overtake_a_backlog_that_is_not_yet_admitted(together, killed):
    world = World(shards=1)
    for _ in range(6):
        await world.submit(500)
        await asyncio.sleep(1)
    reports = await world.submit(together, "emergency")
    offset = world.broker.partitions[Place(topics.REQUESTS, 0)].end - 1
    node = world.start_worker()
    await world.until(lambda: reports[0] in world.history.tracks, every=0.001)
    assert len(world.history.tracks) < 1_500
    if killed:
        node.kill()
        world.start_worker()
    await world.finished(world.acknowledged)
    world.history.check()
    left = [each for exchange in world.main.exchanges for each in exchange.ids]  # replies come in any order
    for report in reports:
        assert mailed(world).count(report) == 1
        assert left.index(report) < 500
        assert world.history.tracks[report].pinned.offset == offset


async def long_backlog(world, records=60):
    for _ in range(records):
        await world.submit(100)


@simulated
async def test_a_run_of_emergencies_needs_few_signals_and_every_one_overtakes():
    world, reports = World(shards=1), []
    await long_backlog(world)
    for _ in range(50):
        reports += await world.submit(1, "emergency")
        await world.submit(20)
    assert world.broker.partitions[Place(topics.URGENT, 0)].end == 4
    world.start_worker()
    await world.until(lambda: all(report in world.history.tracks for report in reports), every=0.001)
    assert len(world.history.tracks) < 6_000
    await world.finished(world.acknowledged)
    world.history.check()
    assert all(mailed(world).count(report) == 1 for report in reports)


@simulated
async def test_an_emergency_overtakes_under_a_signal_that_the_worker_has_already_followed(monkeypatch):
    monkeypatch.setattr(shard_loop, "_ADMITTED_PER_STEP", 1)
    monkeypatch.setattr(shard_loop, "_ADMITTED_PER_SHORT_STEP", 1)
    world = World(shards=1)
    await long_backlog(world)
    [first] = await world.submit(1, "emergency")
    world.start_worker()
    await world.until(lambda: first in world.history.tracks, every=0.001)
    [second] = await world.submit(1, "emergency")
    await world.until(lambda: second in world.history.tracks, every=0.001)
    assert world.broker.partitions[Place(topics.URGENT, 0)].end == 1
    assert len(world.history.tracks) < 3_000


@pytest.mark.parametrize(
    "junk", [b"junk", codec.encode(Urgent(10**9, 10**9 + 32)), codec.encode(Urgent(-1, 5))]
)
@simulated
async def test_a_signal_that_leads_nowhere_is_dropped_and_holds_up_no_other(junk, monkeypatch):
    monkeypatch.setattr(inbox, "_SIGNALS_AHEAD", 1)
    world = World(shards=1)
    await world.writer.open()
    await world.log.append([Write(topics.URGENT, 0, junk)])
    await long_backlog(world, 150)
    world.start_worker()
    await world.until(lambda: world.history.tracks, every=0.001)
    [report] = await world.submit(1, "emergency")
    await world.until(lambda: report in world.history.tracks, every=0.001)
    assert len(world.history.tracks) < 15_000


@pytest.mark.parametrize("contact", ["email", "Your phone"])
@simulated
async def test_going_back_to_an_earlier_message_is_not_a_repeat(contact):
    world = World(shards=4)
    await world.start_workers()
    ids = [
        await send(world, f"Come on {day}", contact=contact)
        for day in ("Monday", "Monday", "Tuesday", "Monday", "Monday")
    ]
    assert mailed(world) == [ids[0], ids[2], ids[3]]


@simulated
async def test_a_batch_that_is_sent_again_whole_is_all_repeats():
    world = World()
    await world.start_workers()
    forms = [Submission({"email": "ann@example.com", "message": f"Job {number}"}) for number in range(3)]
    for _ in range(2):
        await world.accept([world.writer.pin("contact", form) for form in forms])
        await asyncio.sleep(2)
    assert len(mailed(world)) == 3


@pytest.mark.parametrize(("action", "was_sent"), [("discard", False), ("erase", False), ("erase", True)])
@simulated
async def test_a_form_that_was_withdrawn_can_be_sent_again(action, was_sent):
    world = World()
    [node] = await world.start_workers()
    if not was_sent:
        await world.pause("leasing")
    first = await send(world, "Hello")
    node.kill()
    await send(world, "Hello")  # a double tap, which the command covers too
    await world.command(action, [first])
    await world.start_workers()
    await world.resume("leasing")
    again, _ = await send(world, "Hello"), await send(world, "Hello")
    assert mailed(world) == [first] * was_sent + [again]
