"""The status figures as events keep coming: each is counted once, and forgotten when it is old."""

from contextlib import aclosing
from types import SimpleNamespace

import pytest

from tests.support.clickhouse_trail import T0, Trail, projecting
from waybill.adapters.clickhouse import ClickHouse
from waybill.audit import Audit, Filters
from waybill.audit.incidents import Damage, Incidents
from waybill.audit.recent_activity import BOUNCES_MS
from waybill.audit.wording import iso
from waybill.config.audit import ClickHouseSettings
from waybill.domain import events as e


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


async def test_refused_outside_mail_is_told_from_other_dead_letters(world):
    refused = [Trail(source="api").failed(5, "suppressed"), Trail(cause="receipt").failed(5)]
    await world.project(*refused, Trail(source="api").failed(5, "too_old"), Trail().failed(5))
    queue = (await world.audit.figures()).queues["leasing"]
    assert (queue.dead_letters, queue.refused_outside) == (4, 2)


async def test_a_dead_letter_that_another_producer_gave_no_time_is_counted_and_found(world):
    timeless = Trail(0).failed(5)
    await world.project(timeless)
    assert (await world.audit.figures()).queues["leasing"].dead_letters == 1
    assert [row["id"] async for row in world.audit.find(Filters(state="failed"))] == [timeless.id]


async def test_possible_hazards_are_one_figure_until_someone_acts_on_them_or_a_day_passes(world):
    audit, now = Audit(world.store, world.log, SimpleNamespace(now=lambda: now)), T0 + 60_000

    async def unseen():
        found = (await audit.figures()).possible_hazards
        return found and (found.count, [(form.id, form.kind) for form in found.newest])

    older, newer, spam = (Trail(T0 + n, possible_hazard="gas") for n in range(3))
    unjudged = Trail(T0 + 5, possible_hazard="flood").step(e.Quarantined, 1, reason=e.SPAM_CHECK_UNAVAILABLE)
    spam.step(e.Quarantined, 1, reason="honeypot")
    await world.project(older.attempted(5).sent(9), newer, spam, unjudged, Trail(T0))
    assert await unseen() == (3, [(unjudged.id, "flood"), (newer.id, "gas"), (older.id, "gas")])
    older.remark(e.Forwarded, 20, "copy", queue="emergency", actor="ops", note="it is gas")
    await world.project(older, unjudged.acted(e.Discarded, 20))
    assert await unseen() == (1, [(newer.id, "gas")])
    now += BOUNCES_MS
    assert await unseen() is None


async def test_damage_is_added_up_for_a_day_and_lost_forms_are_counted_until_they_are_settled(world):
    audit, now = Audit(world.store, world.log, SimpleNamespace(now=lambda: now)), T0 + 60_000
    await world.project(
        e.LogDamaged(at=T0, shard=0, topics=("requests",), recovered=2, lost=1),
        e.LogDamaged(at=T0 + 1, shard=1, topics=("parked", "requests"), recovered=3, lost=0),
        e.SetAside(at=T0, shard=0, topic="requests", offset=7),
        *(e.ShardTaken(at=T0 + n, shard=n % 2, worker="w", idle_since=0) for n in range(5)),
        Trail(T0).failed(5, "lost"),
    )
    damage = Damage(iso(T0 + 1), ["parked", "requests"], recovered=5, lost=1)
    assert (await audit.figures()).incidents == Incidents(damage=damage, set_aside=1, takeovers=3)
    now += BOUNCES_MS
    later = await audit.figures()
    assert (later.incidents, later.queues["leasing"].lost) == (Incidents(), 1)
