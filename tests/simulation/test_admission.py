"""Junk and backlogs cannot keep an emergency out, and a form that is meant again is sent again."""

import asyncio

import pytest

from tests.simulation.history import kind
from tests.simulation.judge import judge
from tests.simulation.loop import simulated
from tests.simulation.world import DAY, World
from waybill import Submission
from waybill.domain.events import OVER_RATE_LIMIT, SPAM_CHECK_UNAVAILABLE
from waybill.domain.suspects import A_DAY
from waybill.ports import Place
from waybill.schemas import topics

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
