"""The projector on real Kafka: what it does with forms that wait, damage, outages and lost stores."""

import asyncio
import shutil
from contextlib import aclosing

import pytest

from tests.support.clickhouse_front import Front
from tests.support.clickhouse_trail import T0, Projection, Trail, example, projecting
from tests.support.waiting import eventually
from waybill.adapters.clickhouse import ClickHouse
from waybill.adapters.kafka import KafkaLog
from waybill.audit import Filters, NotFoundError
from waybill.audit.history import read_histories
from waybill.audit.timeline import timeline
from waybill.config.audit import ClickHouseSettings
from waybill.control import Control
from waybill.domain import events as e
from waybill.domain.control import FORMAT_VERSION, Format
from waybill.errors import SettingsError, UnavailableError, WaybillError
from waybill.ports import Write
from waybill.schemas import codec, topics
from waybill.stream import read_log


def opened(folder, url=""):
    return aclosing(ClickHouse(ClickHouseSettings(url=url), folder))


@pytest.fixture
async def world(log, tmp_path):
    async with opened(tmp_path) as store, projecting(log, store) as projection:
        yield projection


async def states(projection):
    return {row["id"]: row["state"] async for row in projection.audit.find(Filters())}


async def test_a_form_counts_before_any_worker_sees_it_and_until_it_proves_to_be_no_delivery(world):
    first, repeat, damaged = Trail(), Trail(T0 + 1), Trail(T0 + 2)
    await world.log.append([trail.request(message="marker-of-content") for trail in (first, repeat, damaged)])
    await world.caught_up()
    story = await world.audit.why(repeat.id)
    assert (story["state"], story["offset"]) == ("pending", 1)
    assert [wait["cause"] for wait in story["waits"]] == ["no_worker"]
    assert (await world.audit.figures()).queues["leasing"].open == 3

    unreadable = e.SetAside(at=T0, shard=0, topic=topics.REQUESTS, offset=2)
    await world.project(first.attempted(5).sent(9).remark(e.Duplicate, 5, repeat.id), unreadable)
    assert await states(world) == {first.id: "sent"}
    assert (await world.audit.why(repeat.id))["id"] == first.id
    figures = await world.audit.figures()
    assert (figures.queues["leasing"].open, figures.set_aside) == (0, 1)
    assert not await world.audit.sql("SELECT 1 FROM event_rows WHERE toString(tuple(*)) LIKE '%marker-of%'")


async def test_undecodable_records_are_counted_and_passed(world):
    before, after = Trail(), Trail(T0 + 1)
    [whole] = codec.encode_events(Trail().events)
    header = whole[: codec.HEADER_BYTES]
    bad = [b"junk", whole[:-9], header + b"\x02" + b"\xfe" * 6 + b"\x01", header, before.request().value]
    values = [*codec.encode_events(before.events), *bad, b"", *codec.encode_events(after.events)]
    await world.log.append([Write(topics.EVENTS, 0, value) for value in values])
    await world.log.append([Write(topics.CONTROL, 0, b"junk", b"key"), Write(topics.REQUESTS, 0, b"junk")])
    await world.caught_up()
    assert await states(world) == {before.id: "pending", after.id: "pending"}
    assert (await world.audit.figures()).set_aside == len(bad) + 1
    streamed = [logged.event async for logged in read_log(world.log)]
    assert streamed == [*before.events, *[None] * len(bad), *after.events]


async def test_an_emergency_admitted_out_of_turn_hides_no_form_that_waits_before_it(world):
    waiting, urgent = Trail(), Trail(T0 + 1, hazard="gas", offset=1)
    await world.caught_up()
    await world.log.append([waiting.request(), urgent.request()])
    await world.project(urgent)
    assert await states(world) == {waiting.id: "pending", urgent.id: "pending"}


async def test_a_newer_format_stops_a_running_projector(log, tmp_path):
    async with opened(tmp_path) as store:
        with pytest.raises(SettingsError, match="Upgrade Waybill"):
            async with projecting(log, store) as projection:
                await projection.project(Trail())
                await Control(log).publish([Format(FORMAT_VERSION + 1)])
                await eventually(lambda: "format" in projection.projector.fault)


async def test_an_entry_of_control_in_an_unknown_schema_is_refused_until_it_is_replaced(log):
    control = Control(log)
    await control.open()
    await log.append([Write(topics.CONTROL, 0, b"\xc3\x01" + bytes(20), b"Format/")])
    for reader in (control, control, Control(log)):
        with pytest.raises(SettingsError, match="'Format/' has a schema that this Waybill does not know"):
            await reader.catch_up()
    await control.publish([Format(FORMAT_VERSION)])
    await Control(log).open()


async def test_every_type_of_event_is_projected_whole_and_can_be_told(world):

    who = {"actor": "ops", "note": "why \x1b[2J"}
    trail = Trail(send_at=T0 + 1, audit_fields={"a": "é"}).step(e.Quarantined, 1, reason="links").corrected(2)
    trail.step(e.FailedOver, 3, provider="spare", previous_provider="main", reason="unreachable")
    trail.attempted(3).deferred(4, in_doubt=True).step(e.Reissued, 4, provider="main")
    trail.step(e.BroughtForward, 4, provider="main", next_attempt_at=T0 + 5).failed(5).corrected(
        6, "review"
    ).sent(7)
    trail.acted(e.MarkedSent, 8).acted(e.Discarded, 9).feedback(10, "delayed").remark(e.Duplicate, 11, "r")
    trail.remark(e.Forwarded, 12, "f", queue="leasing", **who).remark(e.ContentRead, 13, "c", actor="amy")
    trail.remark(e.Erased, 14, "c", **who)
    others = [cls for cls in codec.EVENT_TYPES if cls not in map(type, trail.events)]
    given = {
        "delivery_id": trail.id,
        "via": trail.id,
        "cause": "copy",
        "due_at": T0,
        "obstacle": "restored",
        **who,
    }
    trail.events += [
        example(cls, at=T0 + 20 + n, **given) for n, cls in enumerate(others) if not issubclass(cls, e.Notice)
    ]
    await world.project(trail)
    [history] = await read_histories(world.store, "lookup", [trail.id])
    assert history.events == trail.events
    assert "\x1b" not in timeline(await world.audit.why(trail.id))


async def test_rebuild_removes_what_the_log_does_not_hold_while_queries_go_on(world):
    sent, waiting = Trail().attempted(5).sent(9), Trail(T0 + 1)
    await world.log.append([waiting.request()])
    await world.project(sent)
    await world.store.execute(
        "INSERT INTO event_rows (delivery_id, type, at, queue, standing, batch) "
        "SELECT 'STRAY', 'DeliveryRequested', 1, 'leasing', 'logged', 1"
    )
    story = await world.audit.why(sent.id)
    assert (await world.audit.figures()).queues["leasing"].open == 2
    async for _ in world.audit.rebuild():
        assert await world.audit.why(sent.id) == story
    assert await states(world) == {sent.id: "sent", waiting.id: "pending"}
    assert (await world.audit.figures()).queues["leasing"].open == 1


async def test_a_deleted_store_says_it_is_behind_and_then_fills_itself(log, tmp_path):
    trail = Trail().attempted(5).sent(9)
    async with opened(tmp_path) as store, projecting(log, store) as projection:
        await projection.project(trail)
        async with opened(tmp_path) as second:
            with pytest.raises(UnavailableError, match="only one can"):
                await second.rows("lookup", "SELECT 1")
    shutil.rmtree(tmp_path / "clickhouse")
    async with opened(tmp_path) as store:
        with pytest.raises(NotFoundError, match="behind"):
            await Projection(log, store).audit.why(trail.id)
        async with projecting(log, store) as projection:
            await projection.caught_up()
            assert await states(projection) == {trail.id: "sent"}


async def test_positions_from_another_log_skip_nothing(log, kafka_settings, tmp_path):
    old, new = Trail(), [Trail(T0 + 1), Trail(T0 + 2)]
    elsewhere = kafka_settings.model_copy(update={"topic_prefix": kafka_settings.topic_prefix + "b."})
    async with opened(tmp_path) as store, aclosing(KafkaLog(elsewhere, tmp_path)) as other:
        async with projecting(log, store) as projection:
            await projection.project(old)
        await Control(other).open()
        for trail in new:
            await Projection(other, store).write(trail)
        async with projecting(other, store) as projection:
            await projection.caught_up()
            assert list(await states(projection)) == [old.id, new[0].id, new[1].id]


async def test_the_projector_outlasts_a_server_that_is_killed_and_comes_back_empty(log, tmp_path):
    first, second = Trail(), Trail(T0 + 1)
    with Front(tmp_path / "server") as front:
        async with opened(tmp_path, front.url) as store, projecting(log, store) as projection:
            await projection.project(first)
            front.stop()
            await projection.write(second)
            with pytest.raises(UnavailableError) as raised:
                await projection.audit.why(first.id)
            assert "s3cret" not in str(raised.value)
            await eventually(lambda: "not available" in projection.projector.fault)
            shutil.rmtree(tmp_path / "server")
            await asyncio.to_thread(front.start)
            await eventually(lambda: not projection.projector.fault)
            await projection.caught_up()
            assert list(await states(projection)) == [first.id, second.id]


async def test_a_newer_schema_is_refused_untouched(tmp_path):
    async with opened(tmp_path) as store:
        await store.execute("INSERT INTO migrations SELECT 999")
        await store.execute("DROP VIEW queues")
    async with opened(tmp_path) as store:
        with pytest.raises(SettingsError, match="schema 999"):
            await store.rows("lookup", "SELECT 1")
    assert not list(tmp_path.rglob("queues.sql")) and list(tmp_path.rglob("deliveries.sql"))


async def test_following_the_stream_gives_events_as_they_come(log):
    await Control(log).open()
    trail = Trail()
    async with aclosing(read_log(log, follow=True)) as stream:
        following = asyncio.ensure_future(anext(stream))
        await Projection(log, None).write(trail, shard=1)
        assert await following == (1, 0, trail.events[0])


async def test_the_stream_refuses_a_start_past_the_end(log):
    await Control(log).open()
    with pytest.raises(WaybillError, match="not the ones that were read before"):
        await anext(read_log(log, start={1: 5}))


async def test_no_query_sees_a_delivery_as_sent_by_the_queue_that_it_was_moved_from(world, monkeypatch):
    insert, seen = world.store.insert, set()

    async def watched(*arguments):
        await insert(*arguments)
        rows = await world.store.rows("write", "SELECT state, queue FROM deliveries")
        seen.update((row["state"], row["queue"]) for row in rows)

    monkeypatch.setattr(world.store, "insert", watched)
    await world.project(Trail().corrected(1, "review").attempted(5).sent(9))
    assert {queue for state, queue in seen if state == "sent"} == {"review"}


async def test_no_query_sees_a_command_as_done_before_what_it_did(world, monkeypatch):
    insert, seen = world.store.insert, []

    async def watched(*arguments):
        await insert(*arguments)
        if await world.audit.command_results("c1"):
            seen.append(await world.store.rows("write", "SELECT queue FROM deliveries"))

    monkeypatch.setattr(world.store, "insert", watched)
    done = e.CommandApplied(at=T0 + 2, shard=0, command_id="c1", part=0, applied=1, refused={})
    await world.project(Trail().corrected(1, "review"), done)
    assert seen[0] == [{"queue": "review"}]


async def test_the_report_and_why_give_one_cause_while_no_worker_runs(world):
    admitted, unadmitted = Trail(queue="leasing"), Trail(T0 + 1, queue="maintenance")
    await world.log.append([unadmitted.request()])
    await world.project(admitted, e.Paused(at=T0 - 1, queue="maintenance", actor="ops", note="", until=0))
    stories = [await world.audit.why(trail.id) for trail in (admitted, unadmitted)]
    assert [story["waits"][-1]["cause"] for story in stories] == ["no_worker", "paused"]
    assert [line.causes for line in await world.audit.report(Filters())] == [{"no_worker": 1}, {"paused": 1}]


async def test_undelivered_is_every_word_that_the_bounces_alert_counts(world):
    words = ("bounced", "suppressed", "failed", "delivered")
    trails = [Trail(T0 + n).attempted(5).sent(9).feedback(20, word) for n, word in enumerate(words)]
    await world.project(*trails)
    assert {row["feedback"] async for row in world.audit.find(Filters(feedback="undelivered"))} == {
        *words[:3]
    }
