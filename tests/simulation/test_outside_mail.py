"""Receipts and a program's emails: suppressed addresses, and the quota that is kept for staff."""

import asyncio

import pytest

from tests.simulation.history import kind
from tests.simulation.judge import judge
from tests.simulation.loop import simulated
from tests.simulation.programs import QUEUES, send
from tests.simulation.world import DAY, World
from waybill.domain.submission import Submission
from waybill.domain.suppression import OUTSIDE_ADDRESS, in_force, lift, suppress

ANN, BOB = "Ann@example.org", "bob@example.org"


async def bounce(world, *addresses, at=None):
    state, at = world.history.control_state, at or world.now()
    for entry in suppress(state, (), addresses, reason="bounced", delivery_id="earlier", at=at):
        await world.publish(entry)
    await asyncio.sleep(0.1)


def recipients(world):
    return [(email.json["to"], email.json.get("cc", [])) for email in world.main.account.ledger.emails]


@simulated
async def test_a_suppressed_address_gets_nothing_until_that_is_lifted():
    world = World(queues=QUEUES)
    await world.start_workers(2)
    await bounce(world, ANN.lower(), at=(bounced_at := world.now()))
    (track,) = await world.finished(ids := await send(world, to=(f'"Ann" <{ANN}>',)))
    assert (track.last.reason, recipients(world)) == ("suppressed", [])

    await world.publish(*lift(in_force(world.history.control_state, ANN), world.now()))
    await bounce(world, ANN, at=bounced_at)  # the provider sends its old webhook again
    await world.command("replay", ids)
    await world.until(lambda: kind(track.last) == "Sent")
    assert ANN.lower() not in repr([world.history.events, vars(world.history.control_state)]).lower()


@simulated
async def test_the_other_recipients_still_get_it_and_the_audit_says_that_one_did_not():
    world = World(queues=QUEUES)
    await world.start_workers()
    await bounce(world, ANN)
    await world.finished(await send(world, to=(ANN, BOB), cc=(ANN,)))
    assert recipients(world) == [([BOB], [])]
    (remark,) = world.history.of_kind("Feedback")
    assert (remark.feedback, remark.recipients) == ("suppressed", (OUTSIDE_ADDRESS,) * 2)


@simulated
async def test_a_staff_mailbox_is_never_suppressed():
    world = World(queues=QUEUES)
    await world.start_workers()
    await bounce(world, "leasing@example.com")  # as if before it was in the settings
    tracks = await world.finished(await world.submit() + await send(world, to=("Leasing@example.com",)))
    assert [kind(track.last) for track in tracks] == ["Sent", "Sent"]
    state = world.history.control_state
    assert not suppress(
        state, {"review@example.com"}, ["Review@example.com"], reason="bounced", delivery_id="", at=1
    )


@simulated
async def test_an_address_that_an_smtp_server_does_not_know_is_not_tried_again():
    world = World(kinds=["smtp"], queues=QUEUES)
    world.main.account.configure(refused_addresses=[BOB, "leasing@example.com"])
    await world.start_workers()
    await world.finished(await world.submit() + await send(world, to=(BOB,)))
    await asyncio.sleep(0.1)
    tracks = await world.finished(await world.submit() + await send(world, to=(BOB,)))
    assert [track.last.reason for track in tracks] == ["rejected", "suppressed"]
    assert len(in_force(world.history.control_state)) == 1


@pytest.mark.parametrize("removed_meanwhile", [False, True])
@simulated
async def test_a_refusal_of_the_redirects_address_suppresses_nobody(removed_meanwhile):
    world = World(kinds=["smtp"], queues=QUEUES, redirect_all_to="qa@example.com")
    world.main.account.configure(refused_addresses=["qa@example.com"], latency=3)
    await world.start_workers()
    ids = await send(world, to=(BOB,))
    await world.until(lambda: world.main.exchanges)
    if removed_meanwhile:
        world.configure(redirect_all_to="")
        await world.nodes[0].reload()
    (track,) = await world.finished(ids)
    await asyncio.sleep(0.1)
    assert (track.last.error_name, in_force(world.history.control_state)) == ("5.1.1", [])


@pytest.mark.parametrize(
    ("limits", "outside"), [({}, 20), ({"daily_reserve": 10}, 15), ({"staff_reserve": 30}, 10)]
)
@simulated
async def test_outside_mail_leaves_staff_their_part_of_the_quota_and_goes_on_tomorrow(limits, outside):
    world = World(providers={"main": {"daily_quota": 40, **limits}}, queues=QUEUES)
    world.main.account.configure(daily_quota=40)
    await world.start_workers(2)
    flood = await send(world, outside + 8)
    await asyncio.sleep(30)
    assert world.main.account.ledger.total_emails == outside
    assert "kept for staff mail" in world.history.of_kind("Blocked")[-1].detail

    staff = await world.finished(await world.submit(40 - outside - limits.get("daily_reserve", 0)))
    assert {kind(track.last) for track in staff} == {"Sent"}
    await world.loop.doze(DAY, wakings=1)
    assert {kind(track.last) for track in await world.finished(flood)} == {"Sent"}
    assert not world.history.of_kind("Held")
    await judge(world)


@simulated
async def test_a_form_does_not_wait_behind_outside_mail_in_a_queue_that_takes_both():
    queues = {"billing": QUEUES["billing"] | {"to": ["billing@example.com"]}}
    world = World(providers={"main": {"daily_quota": 40}}, queues=queues)
    world.main.account.configure(daily_quota=40)
    await world.start_workers()
    flood = await send(world, 30)
    await asyncio.sleep(30)
    staff = await world.finished(await world.submit(20, "billing"))
    assert ({kind(track.last) for track in staff}, world.main.account.ledger.total_emails) == ({"Sent"}, 40)
    assert [event.reason for event in world.history.of_kind("Deferred")] == ["daily_quota"] * 10
    await judge(world)
    assert {kind(world.history.tracks[each].last) for each in flood} == {"Sent"}


@simulated
async def test_a_provider_that_carries_no_staff_mail_keeps_none_of_its_quota_for_it():
    queues = {"billing": QUEUES["billing"] | {"provider": "spare"}}
    world = World(kinds=["resend", "resend"], providers={"spare": {"daily_quota": 10}}, queues=queues)
    await world.start_workers()
    assert {kind(track.last) for track in await world.finished(await send(world, 10))} == {"Sent"}


@simulated
async def test_a_visitor_whose_address_is_suppressed_gets_no_receipt():
    receipts = {"owner": "office", "template": "default"}
    world = World(forms={"contact": {"receipt": True}}, queues={"receipts": receipts})
    await world.start_workers()
    await bounce(world, ANN)
    for address in (ANN, BOB):
        form = Submission({"category": "leasing", "message": "Hello", "email": address})
        await world.accept([world.writer.pin("contact", form)])
    tracks = world.history.tracks
    await world.until(lambda: len(tracks) == 3 and not any(track.is_open for track in tracks.values()))
    assert sorted(to for (to,), _ in recipients(world)) == [BOB, "leasing@example.com", "leasing@example.com"]
    assert [event.reason for event in world.history.of_kind("ReceiptWithheld")] == ["suppressed"]
