"""A visitor gets their reference, and nobody can use that to mail a stranger."""

import asyncio

import pytest

from tests.simulation.cases import CaseWorld, judge_cases, staffed
from tests.simulation.history import MARKER
from tests.simulation.loop import simulated
from tests.simulation.test_outside_mail import bounce
from tests.simulation.world import DAY
from waybill import Submission
from waybill.domain.commands import Action

ANN = "ann@example.org"


async def started(shards=1, **receipts):
    queues = {"receipts": {"owner": "office", "template": "default"}, "pager": staffed("pager")}
    queues["emergency"] = {"copy_to": ["pager"]}
    world = CaseWorld(shards=shards, forms={"contact": {"receipt": True}}, queues=queues, receipts=receipts)
    await world.start_workers()
    return world


async def send(world, message, address=ANN, queue="leasing", **options):
    fields = {"category": queue, "message": f"{MARKER} {message}", "name": MARKER, "email": address}
    (form,) = await world.accept([world.writer.pin("contact", Submission(fields, **options))])
    await asyncio.sleep(1)
    return form


def withheld(world):
    return [event.reason for event in world.history.of_kind("ReceiptWithheld")]


@simulated
async def test_one_form_gets_one_receipt_however_it_is_repeated_or_copied():
    world = await started()
    for _ in range(2):
        await send(world, "gas", queue="emergency")
    await send(world, "junk", "eve@example.org", queue="emergency", suspect="honeypot")
    await send(world, "junk", "eve@example.org", suspect="honeypot")
    await send(world, "no address", "")
    await judge_cases(world)
    assert [email.json["to"] for email in world.mail() if email.json["to"][0].endswith(".org")] == [[ANN]]


@simulated
async def test_a_closed_report_is_told_once_and_only_to_a_visitor_who_had_a_receipt():
    world = await started(per_address=1)
    forms = [await send(world, "first"), await send(world, "second")]
    for action in (Action.CLOSE, Action.REOPEN, Action.CLOSE):
        await world.respond(action, *forms)
        await asyncio.sleep(2)
    await judge_cases(world)
    told = [world.history.tracks[email.delivery_id].pinned for email in world.mail_to(ANN)]
    assert [(each.case_id, each.cause) for each in told] == [(forms[0], "receipt"), (forms[0], "closing")]


@simulated
async def test_a_mistyped_address_leaves_no_dead_letter_when_its_report_is_closed_or_it_writes_again():
    world = await started()
    form = await send(world, "first")
    await bounce(world, ANN)
    await world.respond(Action.CLOSE, form)
    await send(world, "second")
    await judge_cases(world)
    assert (len(world.mail_to(ANN)), world.history.of_kind("Failed")) == (1, [])


@simulated
async def test_an_address_gets_three_a_day_across_a_lost_index():
    world = await started(shards=4)
    for number in range(5):
        await send(world, number)
        world.nodes[0].kill()
        await world.start_workers()
    assert (len(world.mail_to(ANN)), withheld(world)) == (3, ["address_limit"] * 2)
    await world.loop.doze(DAY, wakings=1)
    await send(world, "tomorrow")
    await world.until(lambda: len(world.mail_to(ANN)) == 4)


@pytest.mark.parametrize("trick", ["key", "tag", "dots"])
@simulated
async def test_keys_and_respellings_do_not_get_round_the_limit(trick):
    world = await started(shards=4)
    for number in range(30):
        address = {"key": ANN, "tag": f"ann+{number}@example.org", "dots": f"{dotted(number)}@example.org"}[
            trick
        ]
        await send(world, number, address, key=str(number) if trick == "key" else None)
    assert len(world.mail()) - 30 == (world.broker.shards if trick == "key" else 3)


@pytest.mark.parametrize(("shards", "per_address"), [(1, 3), (2, 6)])
@simulated
async def test_forms_with_keys_get_the_whole_limit_when_the_shards_can_share_it(shards, per_address):
    world = await started(shards=shards, per_address=per_address)
    for number in range(20):
        await send(world, number, key=str(number))
    assert len(world.mail_to(ANN)) == per_address


def dotted(number):
    return "".join(letter + "." * (number >> place & 1) for place, letter in enumerate("annma")) + "y"


@simulated
async def test_the_daily_cap_holds_across_a_restart_and_is_recorded():
    world = await started(daily_cap=2)
    for number in range(3):
        await send(world, number, f"visitor{number}@example.org")
        world.nodes[0].kill()
        await world.start_workers()
    assert (len(world.mail()), withheld(world)) == (3 + 2, ["daily_cap"])


@simulated
async def test_staff_mail_goes_before_receipts():
    world = await started()
    world.main.max_batch = 1
    world.nodes[0].kill()
    world.main.account.configure(rate=2)
    await world.submit(5)
    await world.start_workers()
    await judge_cases(world)
    assert [email.json["to"][0].endswith(".org") for email in world.mail()] == [False] * 5 + [True] * 5
