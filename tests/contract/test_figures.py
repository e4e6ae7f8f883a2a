"""The status figures as events keep coming: each is counted once, and forgotten when it is old."""

from contextlib import aclosing
from types import SimpleNamespace

import pytest

from tests.support.clickhouse_trail import T0, Trail, projecting
from waybill.adapters.clickhouse import ClickHouse
from waybill.audit import Audit, Filters
from waybill.audit.recent import BOUNCES_MS
from waybill.config.audit import ClickHouseSettings


@pytest.fixture
async def world(log, tmp_path):
    async with aclosing(ClickHouse(ClickHouseSettings(), tmp_path)) as store, projecting(log, store) as world:
        yield world


async def test_recent_figures_take_in_late_and_repeated_events_and_drop_old_ones(world):
    audit = Audit(world.store, world.log, SimpleNamespace(now=lambda: now))

    async def leasing():
        queue = (await audit.figures()).queues["leasing"]
        return round(queue.arrivals_per_second * 60), queue.attempts, queue.bounces

    now, first = T0 + 30_000, Trail(T0 + 10_000).attempted(5).sent(9).feedback(20, "bounced")
    await world.project(first)
    assert await leasing() == await leasing() == (1, {"2xx": 1}, 1)
    await world.project(Trail(T0 + 20_000).attempted(5).deferred(9))
    assert await leasing() == (2, {"2xx": 1, "4xx": 1}, 1)
    await world.project(first, Trail(T0).attempted(5).sent(9))
    assert await leasing() == (3, {"2xx": 2, "4xx": 1}, 1)
    now = T0 + 75_000
    assert await leasing() == (1, {"4xx": 1}, 1)
    now += BOUNCES_MS
    assert await leasing() == (0, {}, 0)


async def test_a_dead_letter_that_another_producer_gave_no_time_is_counted_and_found(world):
    timeless = Trail(0).failed(5)
    await world.project(timeless)
    assert (await world.audit.figures()).queues["leasing"].dead_letters == 1
    assert [row["id"] async for row in world.audit.find(Filters(state="failed"))] == [timeless.id]
