"""How a hold ends when no mail is left to probe it with."""

import asyncio

import pytest

from tests.simulation.judge import judge
from tests.simulation.loop import simulated
from tests.simulation.test_outages import break_provider
from tests.simulation.world import DAY, World
from waybill.sandbox import Fault


async def held_with_nothing_waiting(spoil):
    """The provider is held, and its mail has gone to the fallback. What is in doubt is parked at once."""
    world = World(
        kinds=["iresendly", "iresendly"], queues={"leasing": {"fallback": "spare", "max_attempts": 1}}
    )
    await world.start_workers(2)
    spoil(world.main)
    while not is_held(world):
        await world.finished(await world.submit())
    return world


def is_held(world):
    return bool(world.history.control_state.hold("main"))


def checks(world):
    return sum(request.method == "GET" for request in world.main.account.ledger.requests)


async def takes_mail_again(world, within):
    sends = len(world.main.exchanges)
    await world.until(lambda: not is_held(world), within)
    assert len(world.main.exchanges) == sends
    assert len(world.history.of_kind("HoldLifted")) == len(world.history.of_kind("Held")) == 1
    await asyncio.sleep(0.1)
    assert {track.last.provider for track in await world.finished(await world.submit(5))} == {"main"}
    await judge(world)


@pytest.mark.parametrize(("how", "gap"), [("bad key", 120), ("unreachable", 30), ("errors", 30)])
@simulated
async def test_a_hold_with_nothing_waiting_lasts_as_long_as_its_fault(how, gap):
    def spoil(service):
        break_provider(service, how)
        service.account.script(*[Fault(status=502, path="/domains", times=None)] * (how == "errors"))

    world = await held_with_nothing_waiting(spoil)
    await asyncio.sleep(200)
    assert is_held(world)
    assert checks(world) <= 7 + 200 / gap
    break_provider(world.main, None)
    await takes_mail_again(world, within=gap + 3)


@pytest.mark.parametrize("act", ["reload", "restart"])
@simulated
async def test_a_fault_that_a_check_cannot_see_is_held_until_the_operator_acts(act):
    world = await held_with_nothing_waiting(lambda service: service.account.configure(verified_domains=[]))
    await asyncio.sleep(200)
    assert checks(world) and is_held(world)
    world.broker.down = True  # taking a shard again is no act of the operator's
    world.broker.group.miss_heartbeats()
    await asyncio.sleep(20)
    world.broker.down = False
    await asyncio.sleep(150)
    assert is_held(world)
    world.main.account.configure(verified_domains=None)
    for node in list(world.nodes):
        node.reload() if act == "reload" else node.stop()
    if act == "restart":
        await world.until(lambda: not world.nodes)
        await world.start_workers()
    await takes_mail_again(world, within=6)


@simulated
async def test_mail_stays_with_the_fallback_while_only_sending_is_down():
    world = await held_with_nothing_waiting(lambda service: break_provider(service, "errors"))
    for _ in range(10):
        await asyncio.sleep(10)
        (track,) = await world.finished(await world.submit())
        assert (track.last.provider, track.is_parked) == ("spare", False)
    assert checks(world)


@simulated
async def test_a_spent_quota_is_held_until_its_reset_and_no_longer():
    world = await held_with_nothing_waiting(lambda service: break_provider(service, "quota"))
    await asyncio.gather(*(node.reload() for node in world.nodes))
    await world.loop.doze(DAY - world.now() / 1_000 % DAY - 30)
    await asyncio.sleep(20)
    assert is_held(world) and not checks(world)
    break_provider(world.main, None)
    await takes_mail_again(world, within=15)
