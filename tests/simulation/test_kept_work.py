"""Searching a shard's open work while its owner moves it and trims behind it."""

import time
from itertools import count
from random import Random

import pytest

from tests.simulation.broker import Broker
from tests.simulation.log import MemoryLog
from tests.simulation.loop import Process
from tests.support.starter import pinner_of, starter
from waybill import Submission
from waybill.domain.checkpoint import Checkpoint, Position
from waybill.domain.work import Delivery, DeliveryBatch
from waybill.ports import Place, Write
from waybill.schemas import codec, topics
from waybill.shard_state.open_work import kept_work

WORK_TOPICS = topics.work_topics(["leasing"])


@pytest.fixture(scope="module")
def batch(tmp_path_factory):
    pinned = pinner_of(starter(tmp_path_factory.mktemp("kept"))).pin("contact", Submission({"a": "b"}), 1)
    return DeliveryBatch((Delivery(pinned.request.event, pinned.request.content, pinned.size),))


class Owned(MemoryLog):
    """Before each call that a search makes, `act` is given the call's number."""

    def __init__(self, act):
        super().__init__(Broker(1, Random(0), lambda: int(time.time())), Process("admin"))
        self.calls, self._act = 0, act
        for topic in (topics.OUTBOX, *WORK_TOPICS):
            self.broker.create(topic)

    async def call(self, name, effect, *args):
        self.calls += 1
        self._act(self)
        return effect(*args)

    def leave(self, values):
        """One step and one trim, after which these are all the open work."""
        ends = {place: partition.end for place, partition in self.broker.partitions.items()}
        positions = {topic: Position(ends[Place(topic, 0)]) for topic in WORK_TOPICS}
        flying = (-1,) if topics.OUTBOX in values else ()
        checkpoint = codec.encode(Checkpoint(at=1, lineage="", positions=positions, envelopes=flying))
        self.broker.append([Write(t, 0, v) for t, v in (*values.items(), (topics.OUTBOX, checkpoint))], None)
        for place, end in ends.items():
            self.broker.partitions[place].trim(end)


async def found(log):
    return {m.pinned.delivery_id async for kept in kept_work(log, 0, WORK_TOPICS) for m in kept.members}


@pytest.mark.parametrize("to", [WORK_TOPICS[-1], topics.OUTBOX])
async def test_work_that_moves_at_any_moment_of_a_search_is_found(batch, to):
    record = codec.encode(batch)
    for moment in count(1):
        log = Owned(lambda log, moment=moment: log.calls == moment and log.leave({to: record}))
        log.leave({WORK_TOPICS[0]: record})
        assert await found(log) == {batch.members[0].pinned.delivery_id}, moment
        if log.calls < moment:
            break
    assert moment > 4


async def test_a_search_ends_though_the_owner_never_stops_trimming(batch):
    records = dict.fromkeys(WORK_TOPICS, codec.encode(batch))

    def trim_often(log):
        assert log.calls < 200
        if log.calls % len(WORK_TOPICS) == 0:
            log.leave(records)

    log = Owned(trim_often)
    log.leave(records)
    assert await found(log) == {batch.members[0].pinned.delivery_id}


async def test_a_checkpoint_that_is_not_readable_yet_does_not_pass_for_no_work(batch):
    def mark_late(log):
        if log.calls == 6:
            outbox.undecided.clear()

    log = Owned(mark_late)
    for _ in range(2):
        log.leave({topics.PARKED: codec.encode(batch)})
    outbox = log.broker.partitions[Place(topics.OUTBOX, 0)]
    outbox.undecided["transaction"] = outbox.start
    assert [len(found.members) async for found in kept_work(log, 0, WORK_TOPICS)] == [1]
