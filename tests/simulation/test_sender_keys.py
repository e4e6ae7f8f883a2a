"""Programs that try again through several intakes, while Kafka, intakes and workers fail."""

import asyncio
from collections import Counter
from datetime import UTC, datetime

import msgspec
import pytest

from tests.simulation.damage import DamagedWorld
from tests.simulation.log import MemoryLog
from tests.simulation.loop import Process, simulated
from tests.simulation.world import DAY, MachineClock
from waybill.control import Control
from waybill.domain.control import LinksRevoked
from waybill.domain.send_contract import EmailError
from waybill.errors import UnavailableError
from waybill.ports import Place
from waybill.producers.emails import Emails, Posted
from waybill.producers.key_claims import KeyClaims
from waybill.producers.request_writer import RequestWriter
from waybill.schemas import topics

SITE = {"senders": {"app": {"queue": "app", "domains": "example.com"}}, "queues": {"app": {"owner": "shop"}}}


class FailingLog(MemoryLog):
    """A write fails before it lands, or after."""

    def __init__(self, world, share):
        super().__init__(world.broker, Process("intake"))
        self._fails = lambda: world.chance.random() < share

    async def append(self, writes):
        if self._fails():
            raise UnavailableError("before")
        offsets = await super().append(writes)
        if self._fails():
            raise UnavailableError("after")
        return offsets


def intake(world, failing=0.0):
    log, clock = FailingLog(world, failing), MachineClock(world)
    return Emails(RequestWriter(world.writer.pinner, log, clock), KeyClaims(log, clock), None, clock)


async def send(world, intakes, key, subject):
    """Its id, or None after a 409."""
    body = msgspec.json.encode(
        {"from": "a@example.com", "to": "b@example.org", "subject": subject, "text": "Hi"}
    )
    while True:
        try:
            taken = await world.chance.choice(intakes).accept(Posted("app", body, key=key))
        except UnavailableError:
            await asyncio.sleep(world.chance.random())
        except EmailError as error:
            assert error.status == 409
            return None
        else:
            return taken.receipts[0].id


def subjects(world):
    return Counter((email.delivery_id, email.json["subject"]) for email in world.main.account.ledger.emails)


@pytest.mark.parametrize("seed", range(6))
@simulated
async def test_each_key_sends_one_body_once_and_every_other_body_is_refused(seed):
    world = DamagedWorld(seed, **SITE)
    await world.start_workers()
    intakes = [intake(world, 0.2) for _ in range(3)]

    async def program(key, subject):
        await asyncio.sleep(world.chance.choice((0, 0, 0.002, 1, 40)))
        if world.chance.random() < 0.1:
            intakes[world.chance.randrange(3)] = intake(world, 0.2)  # a restart
        return key, subject, await send(world, intakes, key, subject)

    programs = asyncio.gather(*(program(f"k{n % 15}", f"body {n % 2}") for n in range(90)))
    await asyncio.sleep(1)
    await world.crash()
    world.start_worker()
    answers = set(await programs)
    await world.submit(10)
    await world.judge()
    won = {(email_id, subject): key for key, subject, email_id in answers if email_id}
    assert len(answers) == 30 and len(won) == len({*won.values()}) == 15
    assert {
        each: count for each, count in subjects(world).items() if each[1].startswith("body")
    } == dict.fromkeys(won, 1)


@simulated
async def test_a_key_is_free_again_after_a_day_and_its_claim_is_trimmed():
    world = DamagedWorld(shards=1, **SITE)
    await world.start_workers()
    intakes = [intake(world)]
    first = await send(world, intakes, "k", "one")
    await world.loop.doze(DAY - 600, wakings=2)
    assert [await send(world, each, "k", "one") for each in (intakes, [intake(world)])] == [first, first]
    await world.settle()
    await world.loop.doze(3 * 3_600, wakings=2)
    second = await send(world, intakes, "k", "two")
    assert await send(world, [intake(world)], "k", "two") == second
    await world.until(lambda: len(subjects(world)) == 2)
    assert subjects(world) == {(first, "one"): 1, (second, "two"): 1}
    assert world.broker.partitions[Place(topics.SENDER_KEYS, 0)].start == 1


@simulated
async def test_a_repeat_does_not_bring_back_what_was_erased():
    world = DamagedWorld(shards=1, **SITE)
    intakes = [intake(world)]
    first = await send(world, intakes, "k", "one")
    await Control(world.log).publish([LinksRevoked(first)])
    assert await send(world, intakes, "k", "one") == first
    assert len(world.records(topics.REQUESTS)) == 1


@simulated
async def test_a_repeat_that_passes_more_of_a_permissive_batch_sends_the_rest_no_second_time():
    world = DamagedWorld(shards=1, **SITE)
    await world.start_workers()
    email = {"from": "a@example.com", "to": "b@example.org", "subject": "now", "text": "Hi"}
    too_far = datetime.fromtimestamp(MachineClock(world).now() / 1_000 + 30 * DAY + 30, UTC)
    body = msgspec.json.encode([email | {"subject": "later", "scheduled_at": too_far}, email])
    posted = Posted("app", body, batch=True, mode="permissive", key="k")
    [first] = (await intake(world).accept(posted)).receipts
    await asyncio.sleep(60)
    again = (await intake(world).accept(posted)).receipts
    await asyncio.sleep(60)
    assert subjects(world) == {(first.id, "now"): 1}
    assert again[1] == first
