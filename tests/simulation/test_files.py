"""Whatever becomes of a form's files, its text arrives."""

import asyncio
import json

import pytest
from msgspec.structs import replace

from tests.simulation.history import kind
from tests.simulation.judge import judge
from tests.simulation.loop import simulated
from tests.simulation.world import World
from waybill.consumers.sending.batching import Batcher
from waybill.sandbox import Fault

SITE = "https://forms.example.com"
LINK = f"{SITE}/files/"


async def site(provider="iresendly", **limits):
    world = World(shards=1, kinds=[provider], intake={"public_url": SITE}, providers={"main": limits})
    await world.start_workers()
    return world


def photo(world, name, size=1_000):
    return world.files.add(f"{name}.jpg", "image/jpeg", b"\xff\xd8\xff" + name.encode() * size)


def arrived(world):
    """The names of its attachments, and how many links it has."""
    (email,) = world.main.account.ledger.emails
    sent = json.loads(world.main.exchanges[-1].body)
    return [each["filename"] for each in sent.get("attachments", ())], email.json["text"].count(LINK)


@simulated
async def test_files_past_a_known_limit_go_as_links_and_are_never_read():
    world = await site(max_email_size="1MB")
    small, large = photo(world, "a"), photo(world, "b", 900_000)
    (track,) = await world.finished(await world.submit(files=[large, small]))
    assert (len(track.attempts), arrived(world), world.files.reads) == (1, (["a.jpg"], 1), [small.sha256])


@pytest.mark.parametrize("status", [413, 422])
@simulated
async def test_after_a_refusal_the_email_goes_at_once_with_links_under_a_new_key(status):
    world = await site()
    world.main.account.script(Fault(status=status))
    (track,) = await world.finished(
        await world.submit(files=[photo(world, "a"), photo(world, "b")]), within=1
    )
    assert (kind(track.last), arrived(world)) == ("Sent", ([], 2))
    assert len({exchange.key for exchange in world.main.exchanges}) == 2


@simulated
async def test_an_email_that_is_refused_with_links_too_is_a_dead_letter_and_its_replay_has_the_files():
    world = await site()
    world.main.account.script(Fault(status=422, times=2))
    ids = await world.submit(files=[photo(world, "a")])
    assert [track.last.reason for track in await world.finished(ids)] == ["rejected"]
    await world.command("replay", ids)
    await world.until(lambda: world.main.account.ledger.emails)
    assert arrived(world) == (["a.jpg"], 0)


@pytest.mark.parametrize("trouble", ["missing", "down"])
@simulated
async def test_a_file_that_cannot_be_read_does_not_stop_an_emergencys_text(trouble):
    world = await site()
    file = photo(world, "a")
    world.files.stored.clear()
    world.files.down = trouble == "down"
    await world.finished(await world.submit(1, "emergency", files=[file]), within=1)
    assert arrived(world) == ([], 1)


@pytest.mark.parametrize(("seconds", "expected"), [(20, (["a.jpg"], 0)), (100, ([], 1))])
@simulated
async def test_other_mail_waits_a_part_of_its_objective_for_the_file_store(seconds, expected):
    world = World(shards=1, intake={"public_url": SITE}, queues={"leasing": {"objective": "8m"}})
    await world.start_workers()
    world.files.down = True
    ids = await world.submit(files=[photo(world, "a")])
    await asyncio.sleep(seconds + 25 * (seconds > 60))
    world.files.down = False
    await world.finished(ids)
    assert arrived(world) == expected


@simulated
async def test_an_envelope_in_doubt_from_format_1_keeps_its_attachments(monkeypatch):
    def as_in_format_1(*details, freeze=Batcher._freeze):
        frozen, *rest = freeze(*details)
        return replace(frozen, files=(), lists_files=False), *rest

    monkeypatch.setattr(Batcher, "_freeze", as_in_format_1)
    world = await site()
    world.main.account.script(Fault("drop", accept=True))
    await world.finished(await world.submit(files=[photo(world, "a")]))
    first, second = world.main.exchanges
    assert (first.body, arrived(world)) == (second.body, (["a.jpg"], 0))
    await judge(world)
