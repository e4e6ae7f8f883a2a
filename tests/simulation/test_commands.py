"""Operators' commands that are too many for one round."""

from tests.simulation.judge import judge
from tests.simulation.loop import simulated
from tests.simulation.world import World
from waybill.consumers import commands


@simulated
async def test_nothing_that_was_withdrawn_while_no_worker_ran_is_sent(monkeypatch):
    monkeypatch.setattr(commands, "_TARGETS_PER_ROUND", 10)
    world = World()
    *withdrawn, other = await world.submit(41)
    for start in range(0, 40, 10):
        await world.command("discard", withdrawn[start : start + 10])
    await world.start_workers()
    await world.finished([*withdrawn, other])
    assert world.main.account.ledger.deliveries == {other: 1}
    await judge(world)
