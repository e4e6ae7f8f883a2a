"""Refusals that concern one email, one mailbox or one slow request must not cost the others."""

import asyncio

import pytest

from tests.simulation import providers
from tests.simulation.history import kind
from tests.simulation.loop import simulated
from tests.simulation.world import World
from waybill.adapters.providers import api_replies, resend
from waybill.adapters.providers.api import ApiProvider
from waybill.adapters.providers.http import HttpReply
from waybill.adapters.providers.smtp_replies import Stage, classify
from waybill.domain.replies import Reply
from waybill.sandbox import Fault

FIREWALL = api_replies.classify(resend.DIALECT, HttpReply(403, {}, b"<html>Blocked</html>"), 1).outcome
NO_RELAY = classify(Stage.RECIPIENT, 554, "5.7.1 Relay access denied")


def refuse(monkeypatch, needles, refusal):
    """Any request that holds one of them, by either kind of provider."""
    for provider in (ApiProvider, providers._Smtp):

        async def send(self, key, body, *rest, usual=provider.send):
            if not any(needle.encode() in body for needle in needles):
                return await usual(self, key, body, *rest)
            await asyncio.sleep(0.03)
            return Reply(refusal)

        monkeypatch.setattr(provider, "send", send)


@pytest.mark.parametrize("shard", [0, 1])
@pytest.mark.parametrize(("provider", "refusal"), [("smtp", NO_RELAY), ("resend", FIREWALL)])
@simulated
async def test_an_email_that_looks_like_a_fault_of_the_account_fails_alone(
    monkeypatch, provider, refusal, shard
):
    world, bad = World(kinds=[provider]), []
    refuse(monkeypatch, bad, refusal)
    await world.pause("review")
    good = await world.submit(20, "review", shard=shard)
    bad += await world.submit(1, "review", shard=shard)
    good += await world.submit(20, "review", shard=shard)
    await world.start_workers()
    await world.resume("review")
    for _ in range(20):
        good += await world.submit(2)
        await asyncio.sleep(5)
    *sent, failed = await world.finished([*good, *bad], within=10)
    assert {kind(track.last) for track in sent} == {"Sent"}
    assert (failed.last.reason, failed.last.status) == ("rejected", refusal.status)
    assert not world.history.control_state.hold("main")


@pytest.mark.parametrize(
    ("text", "holds"), [("4.2.2 Mailbox full", False), ("Temporary local problem", True)]
)
@simulated
async def test_a_full_mailbox_holds_no_other_queue(monkeypatch, text, holds):
    world = World(kinds=["smtp"])
    refuse(monkeypatch, ["review@"], classify(Stage.RECIPIENT, 452, text))
    await world.start_workers()
    await world.finished(await world.submit())
    await world.submit(10, "review")
    await asyncio.sleep(5)
    assert bool(world.history.of_kind("Held")) == holds
    if not holds:
        await world.finished(await world.submit(10), within=2)


@pytest.mark.parametrize("provider", ["iresendly", "resend"])
@simulated
async def test_a_request_that_takes_the_provider_minutes_is_not_parked(provider):
    world = World(kinds=[provider], shards=1)
    await world.start_workers()
    world.main.account.script(Fault("delay", seconds=150))
    tracks = await world.finished(await world.submit(50), within=1_200)
    assert ({kind(track.last) for track in tracks}, world.main.account.ledger.total_emails) == ({"Sent"}, 50)


@pytest.mark.parametrize("shard", [0, 1])
@simulated
async def test_a_queue_whose_address_is_refused_does_not_starve_a_lesser_one(monkeypatch, shard):
    world, good = World(kinds=["smtp"]), []
    refuse(monkeypatch, ["review@"], NO_RELAY)
    await world.start_workers()
    for _ in range(15):
        await world.submit(1, "review", shard=0)
        await asyncio.sleep(1)
        good += await world.submit(shard=shard)
        await asyncio.sleep(19)
    assert {kind(track.last) for track in await world.finished(good, within=600)} == {"Sent"}


@pytest.mark.parametrize(
    ("refusal", "spells", "end"),
    [
        (NO_RELAY, 2, "Sent"),
        (NO_RELAY, 3, "Failed"),
        (classify(Stage.OPENING, 554, "Client blocked"), 5, "Sent"),
    ],
)
@simulated
async def test_only_a_third_refusal_that_an_email_can_draw_is_laid_to_it(monkeypatch, refusal, spells, end):
    world, bad = World(kinds=["smtp"], shards=1), []
    refuse(monkeypatch, bad, refusal)
    (unlucky,) = await world.submit()
    bad.append(unlucky)
    await world.start_workers()
    await world.until(lambda: unlucky in world.history.tracks, every=0.01)
    for spell in range(1, spells + 1):
        await world.until(
            lambda spell=spell: len(world.history.tracks[unlucky].attempts) >= spell, every=0.01
        )
        await asyncio.sleep(0.2)
        await world.finished(await world.submit() if spell < spells else [])
    bad.clear()
    assert [kind(track.last) for track in await world.finished([unlucky])] == [end]


@simulated
async def test_an_emergency_that_alone_is_refused_is_tried_at_the_fallback(monkeypatch):
    world, bad = World(shards=1, kinds=["smtp", "iresendly"], queues={"emergency": {"fallback": "spare"}}), []
    refuse(monkeypatch, bad, classify(Stage.FINAL_DOT, 554, "5.7.0 Not today"))
    await world.start_workers()
    await world.pause("emergency")
    bad += await world.submit(1, "emergency")
    await world.resume("emergency")
    await asyncio.sleep(0.5)
    tracks = await world.finished([*bad, *await world.submit()])
    assert [track.last.provider for track in tracks] == ["spare", "main"]
