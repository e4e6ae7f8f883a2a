"""What the stages rely on from a log: Kafka's, and the one that the simulation runs on."""

import asyncio
import time
from contextlib import aclosing
from random import Random

import pytest
from kafka.net.connection import KafkaConnection

from tests.simulation.broker import Broker
from tests.simulation.log import MemoryLog
from tests.simulation.loop import Process
from tests.support.waiting import eventually
from waybill.adapters.clock import SystemClock
from waybill.adapters.kafka import KafkaLog
from waybill.errors import UnavailableError
from waybill.journal import read_next, scan
from waybill.ports import Place, Write
from waybill.schemas import topics

REQUESTS = Place(topics.REQUESTS, 0)
OUTBOX = Place(topics.OUTBOX, 0)


@pytest.fixture(params=["kafka", "simulated"])
def unprepared(request, tmp_path):
    if request.param == "kafka":
        return KafkaLog(request.getfixturevalue("kafka_settings"), tmp_path)
    return MemoryLog(Broker(2, Random(0), SystemClock().now), Process("test"))


@pytest.fixture
async def ready(unprepared):
    async with aclosing(unprepared) as log:
        await log.prepare([topics.REQUESTS, topics.OUTBOX])
        yield log


async def values(log, place, start=0):
    end = (await log.bounds([place]))[place].end
    async with aclosing(log.reader()) as reader:
        return [record.value async for records in scan(reader, place, start, end) for record in records]


class Member:
    def __init__(self):
        self.shards = frozenset()
        self.may_let_go = asyncio.Event()
        self.may_let_go.set()

    async def assign(self, shards):
        if self.shards - shards:
            await self.may_let_go.wait()
        self.shards = shards

    async def join(self, log, name):
        self.seat = await log.join(name, self.assign)
        return self


async def test_appended_records_are_read_in_order_from_any_offset(ready):
    await asyncio.gather(*(ready.append([Write(*REQUESTS, b"%d" % n, b"key")]) for n in range(5)))
    assert await values(ready, REQUESTS) == [b"0", b"1", b"2", b"3", b"4"]
    assert await values(ready, REQUESTS, start=3) == [b"3", b"4"]


async def test_callers_who_append_together_each_learn_their_own_offsets(ready):
    lots = [
        [Write(*REQUESTS, b"a"), Write(*OUTBOX, b"b")],
        [],
        [Write(*REQUESTS, b"c"), Write(*REQUESTS, b"d")],
    ]
    assert await asyncio.gather(*map(ready.append, lots)) == [[0, 0], [], [1, 2]]


async def test_one_reader_moves_between_places_and_goes_back(ready):
    await ready.append([Write(*REQUESTS, b"r"), Write(*OUTBOX, b"o")])
    async with aclosing(ready.reader()) as reader:
        seen = [
            records[0].value
            for place in (REQUESTS, OUTBOX, REQUESTS, OUTBOX)
            async for records in scan(reader, place, 0, 1)
        ]
    assert seen == [b"r", b"o", b"r", b"o"]


async def test_a_trimmed_offset_reads_from_the_start(ready):
    await ready.append([Write(*REQUESTS, b"old"), Write(*REQUESTS, b"new")])
    await ready.trim({REQUESTS: 1})
    assert (await ready.bounds([REQUESTS]))[REQUESTS] == (1, 2)
    assert await values(ready, REQUESTS) == [b"new"]


@pytest.mark.parametrize("follow", [False, True])
async def test_a_position_past_the_end_is_an_error_and_never_a_new_start(ready, follow):
    await ready.append([Write(*REQUESTS, b"r")])
    async with aclosing(ready.reader(follow=follow)) as reader:
        with pytest.raises(UnavailableError, match=r"is shorter|ends before"):
            await read_next(reader, REQUESTS, 5)
        assert [record.value for record in (await read_next(reader, REQUESTS, 0)).records] == [b"r"]


async def test_a_time_finds_its_offset_or_else_the_end(ready):
    await ready.append([Write(*REQUESTS, b"a"), Write(*REQUESTS, b"b")])
    assert await ready.offset_at(REQUESTS, 0) == 0
    assert await ready.offset_at(REQUESTS, int(time.time() * 1000) + 10**12) == 2


async def test_a_transaction_gives_adjacent_offsets_and_a_fenced_writer_writes_nothing(ready):
    member = await Member().join(ready, "a")
    await eventually(lambda: member.shards == {0, 1})
    first = await member.seat.fence(0)
    offsets = await first.commit([Write(*OUTBOX, b"1"), Write(*REQUESTS, b"r"), Write(*OUTBOX, b"2")])
    assert offsets[2] == offsets[0] + 1
    second = await member.seat.fence(0)
    with pytest.raises(UnavailableError):
        await first.commit([Write(*OUTBOX, b"late")])
    await second.commit([Write(*OUTBOX, b"3")])
    await second.commit([Write(*REQUESTS, b"the markers before this one are written")])
    assert await values(ready, OUTBOX) == [b"1", b"2", b"3"]
    await first.aclose()
    await second.aclose()
    await member.seat.leave()


async def test_a_marker_takes_an_offset_and_a_new_writer_sees_all_that_the_last_committed(ready):
    member = await Member().join(ready, "a")
    await eventually(lambda: member.shards == {0, 1})
    async with aclosing(await member.seat.fence(0)) as first:
        offsets = [await first.commit([Write(*OUTBOX, value)]) for value in (b"1", b"2")]
        async with aclosing(await member.seat.fence(0)):
            assert offsets == [[0], [2]]
            assert (await ready.bounds([OUTBOX]))[OUTBOX].end >= 4
            assert await values(ready, OUTBOX, start=1) == [b"2"]
    await member.seat.leave()


@pytest.mark.parametrize("unprepared", ["kafka"], indirect=True)
async def test_a_transaction_adds_all_its_partitions_in_one_request(ready, monkeypatch):
    added, send = [], KafkaConnection.send_request

    def noting(connection, request, *more, **options):
        if type(request).__name__ == "AddPartitionsToTxnRequest":
            added.append(len(request.v3_and_below_topics))
        return send(connection, request, *more, **options)

    monkeypatch.setattr(KafkaConnection, "send_request", noting)
    async with aclosing(await ready.transactor("alone")) as transactor:
        for _ in range(5):
            await transactor.commit([Write(*OUTBOX, b"o"), Write(*REQUESTS, b"r")])
    assert set(added) == {2}


async def test_the_group_remembers_how_far_a_shard_had_got(ready):
    member = await Member().join(ready, "a")
    await eventually(lambda: member.shards == {0, 1})
    member.seat.progress(0, 7)
    await eventually(lambda: member.seat.last_progress(0))
    assert [await member.seat.last_progress(shard) for shard in (0, 1)] == [7, 0]
    await member.seat.leave()


async def test_a_shard_moves_only_once_its_owner_lets_go(ready):
    first = await Member().join(ready, "a")
    await eventually(lambda: first.shards == {0, 1})
    first.may_let_go.clear()
    second = await Member().join(ready, "b")
    await asyncio.sleep(1.5)
    assert not second.shards
    first.may_let_go.set()
    await eventually(lambda: len(second.shards) == 1)
    (moved,) = second.shards
    assert await ready.owners() == {moved: "b", 1 - moved: "a"}
    with pytest.raises(UnavailableError):
        await first.seat.fence(moved)
    await first.seat.leave()
    await eventually(lambda: second.shards == {0, 1})
    await second.seat.leave()
