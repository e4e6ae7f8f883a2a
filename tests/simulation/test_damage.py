"""A log that has lost records: nothing is skipped, nothing goes twice, and what is lost is named."""

import asyncio
from random import Random

import pytest

from tests.simulation.damage import DamagedWorld, play
from tests.simulation.loop import simulated
from tests.simulation.world import DAY
from waybill.consumers import ownership
from waybill.consumers.shard.transaction import PendingTransaction
from waybill.domain.control import FORMAT_VERSION, Format
from waybill.errors import SettingsError
from waybill.ports import Place, Write
from waybill.sandbox import Fault
from waybill.schemas import codec, topics

NEWER_RECORD = b"\xc3\x01" + bytes(range(8)) + b"newer"


@pytest.mark.parametrize("seed", [*range(14), 29, 33, 44, 45])
def test_the_guarantees_hold_on_a_damaged_log(seed):
    play(seed)


def test_trusting_the_checkpoint_blindly_is_caught(monkeypatch):
    async def sees_nothing(*_):
        return set()

    monkeypatch.setattr(ownership, "damaged_topics", sees_nothing)
    with pytest.raises(AssertionError):
        for seed in range(14):
            play(seed)


async def started(**settings):
    world = DamagedWorld(shards=1, **settings)
    await world.start_workers()
    return world


async def one_by_one(world, total, queue="leasing"):
    ids = []
    for _ in range(total):
        ids += await world.submit(1, queue)
        await asyncio.sleep(0.6)
    return ids


def reports(world):
    return [(event.topics, event.recovered, event.lost) for event in world.events("LogDamaged")]


@pytest.mark.parametrize("refill", [0, 5, 60])
@pytest.mark.parametrize("days", [0, 2])
@simulated
async def test_forms_after_a_cut_in_requests_are_sent_and_those_before_it_are_not_sent_again(refill, days):
    world = await started()
    ids = await world.submit(80) + await world.submit(20)
    last = world.records(topics.REQUESTS)[-1].offset
    await world.settle()
    await world.loop.doze(days * DAY + 1, wakings=3)
    await world.crash()
    world.lose(topics.REQUESTS, 0, last)
    ids += await world.submit(refill)
    world.start_worker()
    await world.judge()
    assert world.mailed().keys() == set(ids)
    only_fillers_were_lost = days and not refill  # the forms were trimmed, and no new one took their place
    assert reports(world) == ([] if only_fillers_were_lost else [(("requests",), 0, 0)])


@pytest.mark.parametrize("stretch", [(10, None), (4, 12), (0, 6)], ids=["end", "middle", "start"])
@simulated
async def test_a_paused_queue_s_lost_segment_is_recovered_from_requests(stretch):
    world = await started()
    await world.pause("leasing")
    ids = await one_by_one(world, 10)
    await world.crash()
    lost = world.lose(topics.queue("leasing"), 0, *stretch)
    world.start_worker()
    await world.resume("leasing")
    await world.judge()
    assert world.mailed().keys() == set(ids)
    assert reports(world) == [(("queue.leasing",), len(lost), 0)]


@simulated
async def test_what_cannot_be_recovered_is_a_dead_letter():
    world = await started()
    await world.pause("leasing")
    ids = await one_by_one(world, 4)
    await world.crash()
    world.lose(topics.queue("leasing"), 0, 4)
    world.lose(topics.REQUESTS, 0, world.records(topics.REQUESTS)[-1].offset)
    world.start_worker()
    await world.resume("leasing")
    await world.judge()
    assert world.mailed().keys() == set(ids[:3])
    assert [(event.delivery_id, event.reason) for event in world.events("Failed")] == [(ids[3], "lost")]
    assert reports(world) == [(("queue.leasing", "requests"), 1, 1)]


@pytest.mark.parametrize("share", [0.5, 1])
@simulated
async def test_lost_checkpoints_are_made_up_for_by_the_events(share):
    world = await started(kinds=["smtp"])
    await world.pause("review")
    ids = [*await one_by_one(world, 3, "review"), *await one_by_one(world, 8)]
    await world.crash()
    world.cut(topics.OUTBOX, 0, share)
    world.start_worker()
    await world.resume("review")
    await world.judge()
    assert world.mailed().keys() == set(ids)


@pytest.mark.parametrize("owner", ["lives", "dies"])
@simulated
async def test_transactions_that_are_gone_from_every_topic_are_not_made_again(owner):
    world = await started(kinds=["smtp"])
    await one_by_one(world, 2)
    ends = {
        topic: world.broker.partitions[Place(topic, 0)].end for topic in topics.sharded(world.settings.queues)
    }
    ids = await one_by_one(world, 3)
    if owner == "dies":
        await world.crash()
        world.start_worker()
    for topic in ends.keys() - {topics.REQUESTS}:
        world.lose(topic, 0, ends[topic])
    world.broker.fence(0)  # as a broker's restart does, it makes the owner take the shard again
    await world.submit()
    await world.judge()
    assert {world.last_steps()[each].reason for each in ids} == {"outcome_unknown"}


@simulated
async def test_a_client_s_key_is_still_known_after_repeats_is_cut():
    world = await started()
    form = world.form(key="ticket")
    await world.accept([world.writer.pin("contact", form)])
    await world.settle()
    await world.crash()
    world.cut(topics.REPEATS, 0, 1)
    await world.accept([world.writer.pin("contact", form)])
    world.start_worker()
    await world.judge()
    assert world.mailed().total() == len(world.events("Duplicate")) == 1


@simulated
async def test_a_command_written_after_a_cut_in_commands_is_obeyed():
    world = await started()
    await world.pause("leasing")
    first, second = await world.submit(2)
    await world.command("discard", [first])
    await asyncio.sleep(2)
    await world.crash()
    world.cut(topics.COMMANDS, 0, 1)
    await world.command("discard", [second])
    await world.resume("leasing")
    world.start_worker()
    await world.judge()
    assert not world.mailed()


@simulated
async def test_an_envelope_that_cannot_be_decoded_is_parked_and_the_rest_goes_on():
    world = await started()
    world.main.account.script(Fault("hang", accept=True))
    [stuck] = await one_by_one(world, 1)
    await world.crash()
    stored = world.broker.partitions[Place(topics.OUTBOX, 0)].stored
    [at] = [n for n, each in enumerate(stored) if stuck.encode() in each.record.value]
    stored[at] = stored[at]._replace(record=stored[at].record._replace(value=stored[at].record.value[:40]))
    world.start_worker()
    [later] = await world.submit()
    await world.judge()
    assert (world.last_steps()[stuck].reason, world.mailed()[later]) == ("outcome_unknown", 1)
    assert reports(world) == [(("outbox",), 1, 0)]


@pytest.mark.parametrize("topic", [topics.OUTBOX, topics.REQUESTS])
@simulated
async def test_what_a_newer_version_wrote_stops_the_worker_and_is_left_alone(topic):
    world = await started()
    await one_by_one(world, 2)
    if topic == topics.OUTBOX:
        await world.crash()
        world.start_worker()
    else:
        world.broker.append(
            [Write(topics.CONTROL, 0, codec.encode(Format(FORMAT_VERSION + 1)), b"Format/")], None
        )
    world.broker.append([Write(topic, 0, NEWER_RECORD)], None)
    with pytest.raises(SettingsError, match="Upgrade Waybill"):
        await world.nodes[0].task
    assert world.mailed().total() == 2
    assert not world.records(topics.UNREADABLE)


@simulated
async def test_a_pause_that_control_has_lost_still_stops_the_queue():
    world = await started()
    end = world.broker.partitions[Place(topics.CONTROL, 0)].end
    await world.pause("leasing")
    await one_by_one(world, 2)
    await world.crash()
    world.lose(topics.CONTROL, 0, end)
    await world.start_workers()
    await asyncio.sleep(5)
    assert not world.mailed()
    assert reports(world) == [(("control",), 1, 0)]


@pytest.mark.parametrize("seed", range(6))
@simulated
async def test_a_cut_through_every_topic_sends_nothing_twice_and_spares_a_paused_queue(seed):
    world, chance = await started(kinds=["smtp"]), Random(seed)
    await world.pause("review")
    await asyncio.sleep(2)
    paused = await one_by_one(world, 2, "review")
    await one_by_one(world, 20)
    await world.crash()
    for topic in (topics.REQUESTS, topics.REPEATS, topics.EVENTS, topics.OUTBOX):
        world.cut(topic, 0, chance.uniform(0.1, 0.4))
    await world.start_workers()
    await world.resume("review")
    later = await world.submit(3)
    await world.judge()
    assert world.mailed().keys() >= {*paused, *later}


@simulated
async def test_a_retry_whose_events_are_lost_is_parked_as_one_delivery():
    world = await started()
    end, form = world.broker.partitions[Place(topics.EVENTS, 0)].end, world.form(key="ticket")
    await world.accept([world.writer.pin("contact", form) for _ in range(2)])
    await world.settle()
    await world.crash()
    world.lose(topics.EVENTS, 0, end)
    await world.start_workers()
    await world.judge()
    assert len(world.events("Failed")) == len(world.events("Duplicate")) == 1


@simulated
async def test_forms_that_came_long_after_the_last_worker_are_sent_whatever_was_cut():
    world = await started()
    await one_by_one(world, 6)
    await world.crash()
    await world.submit()
    await asyncio.sleep(10)
    later = await world.submit(5)
    await asyncio.sleep(10)
    for topic in (topics.OUTBOX, topics.REPEATS):
        world.cut(topic, 0, 0.2 if topic == topics.OUTBOX else 0.8)
    await world.start_workers()
    await world.judge()
    assert reports(world)[0][0] == ("outbox", "repeats")
    assert world.mailed().keys() >= set(later)


@simulated
async def test_a_repair_does_not_make_a_later_loss_of_checkpoints_look_worse():
    world = await started()
    await one_by_one(world, 4)
    await world.crash()
    end = world.broker.partitions[Place(topics.OUTBOX, 0)].end
    world.cut(topics.REPEATS, 0, 0.8)
    await world.start_workers()
    await world.crash()
    later = await world.submit(5)
    await asyncio.sleep(10)
    world.lose(topics.OUTBOX, 0, end)
    await world.start_workers()
    await world.judge()
    assert world.mailed().keys() >= set(later)


@simulated
async def test_the_loss_of_a_backlog_that_was_written_without_stamps_is_noticed(monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(
            PendingTransaction,
            "write",
            lambda self, topic, value: self._writes.append(Write(topic, 0, value)),
        )
        world = await started()
        await world.pause("leasing")
        ids = await one_by_one(world, 10)
        await world.crash()
    await world.start_workers()
    await world.crash()
    world.cut(topics.queue("leasing"), 0, 0.5)
    await world.start_workers()
    await world.resume("leasing")
    await world.judge()
    assert world.mailed().keys() == set(ids)
