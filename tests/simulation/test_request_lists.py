"""Many requests share a record of `requests`, and each is still a delivery of its own."""

import pytest

from tests.simulation.damage import DamagedWorld
from tests.simulation.loop import simulated
from waybill.domain.content import RequestList
from waybill.ports import Place, Write
from waybill.schemas import codec, topics


async def started():
    world = DamagedWorld(shards=1, kinds=["smtp"])
    await world.start_workers()
    return world


def pin(world, *forms):
    return [world.writer.pin("contact", form) for form in forms]


@simulated
async def test_a_burst_is_a_few_records_in_order_with_emergencies_apart():
    world = await started()
    forms = [
        *(world.form() for _ in range(130)),
        world.form("emergency"),
        world.form("emergency"),
        world.form(),
    ]
    ids = await world.accept(pin(world, *forms))
    records = world.records(topics.REQUESTS)
    assert [codec.count_requests(record.value) for record in records] == [2, 100, 31]
    assert [member.value for member in codec.split_requests(records)] == [
        world.acknowledged[each].value for each in (*ids[130:132], *ids[:130], ids[132])
    ]
    await world.judge()
    assert world.mailed().keys() == set(ids)


@simulated
async def test_a_repeat_is_known_whether_it_comes_in_a_list_or_alone():
    world = await started()
    form = world.form(key="ticket")
    first, other, _ = await world.accept(pin(world, form, world.form(), form))
    await world.accept(pin(world, form))
    await world.judge()
    assert world.mailed().keys() == {first, other}
    assert [event.delivery_id for event in world.events("Duplicate")] == [first, first]


@pytest.mark.parametrize("fault", ["one member", "the list"])
@simulated
async def test_only_what_cannot_be_read_is_set_aside(fault):
    world = await started()
    [good] = pin(world, world.form())
    keys = [b"junk", good.key] if fault == "one member" else [good.key]
    record = codec.encode(RequestList(keys, [0, 0], [b"junk", good.value]))
    await world.log.append([Write(topics.REQUESTS, 0, record)])
    later = await world.submit()
    await world.judge()
    kept = [each.value for each in world.records(topics.UNREADABLE)]
    assert kept == [b"junk" if fault == "one member" else record]
    assert world.mailed().keys() == {*later, *([good.id] if fault == "one member" else [])}


@simulated
async def test_a_repair_parks_the_forms_of_a_list_that_may_have_gone_and_admits_the_others():
    world = await started()
    await world.submit()
    await world.pause("maintenance")
    await world.loop.doze(60_000, wakings=1)
    await world.submit()
    await world.settle()
    partitions = world.broker.partitions
    ends = {topic: partitions[Place(topic, 0)].end for topic in topics.sharded(world.settings.queues)}
    sent, paused = await world.accept(pin(world, world.form(), world.form("maintenance")))
    await world.until(lambda: world.mailed()[sent])
    await world.crash()
    for topic in ends.keys() - {topics.REQUESTS}:
        world.lose(topic, 0, ends[topic])
    world.start_worker()
    await world.until(lambda: world.is_calm)
    await world.resume("maintenance")
    await world.judge()
    assert world.last_steps()[sent].reason == "outcome_unknown"
    assert world.mailed()[sent] == world.mailed()[paused] == 1
