"""A lone broker that comes back with less than it held. Nothing goes twice, and nothing is lost in silence."""

import asyncio
import shutil
from contextlib import aclosing, asynccontextmanager

import psutil
import pytest

from tests.support import damage
from tests.support.clickhouse_trail import Projection, Trail, projecting
from tests.support.site import Site
from tests.support.starter import own_topics
from tests.support.waiting import eventually, wait_until
from waybill.adapters.clickhouse import ClickHouse
from waybill.audit import Filters
from waybill.config.audit import ClickHouseSettings
from waybill.control import Control
from waybill.domain.control import Pause, TemplateRevision
from waybill.domain.events import LogDamaged, Paused
from waybill.domain.submission import Submission
from waybill.embedded.broker import Broker
from waybill.errors import UnavailableError, WaybillError
from waybill.ports import Place, Write
from waybill.schemas import topics
from waybill.stream import read_log
from waybill.upkeep.patience import patiently

pytestmark = pytest.mark.slow

DAY = 86_400_000


@pytest.fixture(scope="module")
def own_broker(tmp_path_factory):
    folder = tmp_path_factory.mktemp("damaged")
    with Broker(folder) as broker:
        yield broker, folder / "kafka" / "data"


@pytest.fixture
def kafka_settings(own_broker):
    return own_topics(own_broker[0].address)


@pytest.fixture
def crash(own_broker, kafka_settings):
    """Kills the broker, cuts those topics' files, and starts it again."""
    broker, data = own_broker

    async def crashed(*names, **how):
        broker.kill()
        for name in names:
            damage.cut(data, kafka_settings.topic_prefix + name, **how)
        await asyncio.to_thread(broker.start)

    return crashed


@pytest.fixture
def audited(log, tmp_path):
    @asynccontextmanager
    async def running():
        async with (
            aclosing(ClickHouse(ClickHouseSettings(), tmp_path)) as store,
            projecting(log, store) as projection,
        ):
            yield projection

    return running


async def outcomes(projection):
    return {row["id"]: (row["state"], row["reason"]) async for row in projection.audit.find(Filters())}


async def damage_notices(log):
    async def read():
        return [logged.event async for logged in read_log(log) if isinstance(logged.event, LogDamaged)]

    return await patiently(read)


async def pause(pipeline, queue):
    who = {"queue": queue, "actor": "ops", "note": "a test"}
    now = pipeline.now()
    await pipeline.control.publish([Pause(since=now, **who)], [Paused(at=now, **who)])


def kill_everything(process):
    everything = [psutil.Process(process.pid), *psutil.Process(process.pid).children(recursive=True)]
    for each in everything:
        if each.is_running():
            each.kill()
    process.wait()
    wait_until(lambda: not any(p.is_running() and p.status() != psutil.STATUS_ZOMBIE for p in everything))


def test_forms_posted_after_a_cut_all_go_and_those_of_a_lost_segment_are_recovered(tmp_path, sandbox):
    with Site(tmp_path, sandbox.url, ALERTS__INTERVAL="300ms") as site:
        up, data = site.up(), tmp_path / ".waybill/kafka/data"
        site.run("pause", "leasing", "--reason", "a test")
        before = [site.post(f"before {n}") for n in range(100)]
        paused = [site.post(f"paused {n}", "leasing") for n in range(20)]
        before += [site.post(f"between {n}") for n in range(100)]
        wait_until(lambda: set(before) <= sandbox.deliveries.keys())
        wait_until(lambda: site.queue("leasing")["open"] == 20 and not site.queue("maintenance")["open"])

        kill_everything(up)
        damage.cut(data, "waybill.requests", share=0.2)
        damage.delete_last_segment(data, "waybill.queue.leasing")
        site.up("--workers", "0")  # so that the cut fills again before any worker looks
        after = [site.post(f"after {n}") for n in range(100)]
        site.start("run", "worker")
        site.run("resume", "leasing")

        wait_until(lambda: {*after, *paused} <= sandbox.deliveries.keys())
        assert {key: sandbox.deliveries[key] for key in before + paused + after} == dict.fromkeys(
            before + paused + after, 1
        )
        [alert, *_] = wait_until(lambda: [a for a in site.status()["alerts"] if a["alert"] == "log_damaged"])
        assert "requests" in alert["message"]
        doctor = site.attempt("doctor")
        assert doctor.returncode == 1 and "queue.leasing" in doctor.stdout


async def test_ten_bytes_cut_from_a_log_of_old_forms_sends_none_again(pipeline, crash):
    pipeline.configure(queues={"maintenance": {"max_age": "7d"}})
    await pipeline.start_worker()
    await pipeline.until(lambda: len(pipeline.notices("ShardTaken")) == 2)  # so that the cut falls on forms
    old = []
    for n in range(20):
        form = Submission({"category": "repair", "message": f"old {n}"})
        pinned = pipeline.writer.pinner.pin("contact", form, pipeline.now() - 2 * DAY)
        await pipeline.writer.append([pinned])
        old.append(pinned.receipt.id)
    await pipeline.finished(*old)
    await pipeline.stop_workers()
    # What two days do: the trimmer forgets the forms, and so does the provider.
    repeats = await pipeline.log.bounds([Place(topics.REPEATS, shard) for shard in range(2)])
    await pipeline.log.trim({place: bounds.end for place, bounds in repeats.items()})
    shutil.rmtree(pipeline.settings.data_dir / "index")
    requests = len(pipeline.sandbox.requests)

    await crash(topics.REQUESTS, size=10)
    await pipeline.start_worker()
    await pipeline.until(lambda: len(pipeline.notices("LogDamaged")) == 2)
    new = await patiently(lambda: pipeline.submit_many(10))
    await pipeline.finished(*new)
    assert {len(pipeline.steps(each, "Attempted")) for each in old} == {1}
    assert sum(request.batch_size for request in pipeline.sandbox.requests[requests:]) == 10


@pytest.mark.parametrize(
    ("topic", "how"),
    [("outbox", {"share": 0.4}), ("*", {"size": 10}), ("*", {"share": 0.3})],
)
async def test_after_a_cut_each_form_has_gone_once_or_is_parked(pipeline, crash, audited, topic, how):
    await pipeline.start_worker()
    async with audited() as projection:
        await pause(pipeline, "leasing")
        sent, waiting = [], []
        for _ in range(8):
            waiting += await pipeline.submit_many(3, "leasing")
            sent += await pipeline.submit_many(5)
            await pipeline.finished(*sent)
        await pipeline.stop_workers()
        await projection.caught_up()
    await pipeline.aclose()

    await crash(topic, **how)
    pipeline.configure()
    async with audited() as projection:
        await pipeline.start_worker()
        await eventually(lambda: damage_notices(pipeline.log))
        await projection.caught_up()
        standing = await eventually(lambda: shared_pause(pipeline))
        ended = {"resumed": True, "until": pipeline.now()}
        await pipeline.control.publish(
            [Pause(queue="leasing", since=standing.since, actor="", note="", **ended)]
        )
        new = await pipeline.submit_many(20)

        async def settled():
            found = await outcomes(projection)
            return (
                all(found.get(each, ("",))[0] in ("sent", "failed") for each in sent + waiting + new)
                and found
            )

        found = await eventually(settled)
    copies = pipeline.sandbox.deliveries
    assert max(copies.values()) == 1
    assert {found[each][0] for each in new} == {"sent"}
    assert {found[each] for each in sent} <= {("sent", ""), ("failed", "outcome_unknown")}
    assert all(copies[each] or found[each][1] in ("lost", "outcome_unknown") for each in waiting)


async def shared_pause(pipeline):
    return (await patiently(pipeline.control_state)).pauses.get("leasing")


async def test_a_transaction_that_has_lost_its_marker_hides_no_later_form(pipeline, crash):
    await patiently(pipeline.writer.open)
    seat = await pipeline.log.join("earlier", lambda _: asyncio.sleep(0))
    async with aclosing(await patiently(lambda: seat.fence(0))) as transactor:
        await transactor.commit([Write(topics.REQUESTS, 0, b"")])  # as the trimmer does
    place = Place(topics.REQUESTS, 0)

    async def end():
        return (await patiently(lambda: pipeline.log.bounds([place])))[place].end

    await eventually(end)
    await seat.leave()
    await crash(topics.REQUESTS, size=10)
    posted = await patiently(lambda: pipeline.submit_many(20))
    assert await end() == 0
    await pipeline.start_worker()
    await pipeline.finished(*posted)
    assert pipeline.sandbox.deliveries == dict.fromkeys(posted, 1)


async def test_forms_cut_off_before_any_worker_read_them_become_dead_letters(pipeline, crash, audited):
    async with audited() as projection:
        posted = [await pipeline.submit() for _ in range(20)]
        await eventually(lambda: _count(projection, 20))
        await crash(topics.REQUESTS, share=0.3)
        posted += await patiently(lambda: pipeline.submit_many(20))
        async for _ in projection.audit.rebuild():
            pass
        await pipeline.start_worker()
        last = await pipeline.finished(*posted)
        lost = [step.delivery_id for step in last if getattr(step, "reason", "") == "lost"]
        assert 0 < len(lost) == sum(notice.lost for notice in pipeline.notices("LogDamaged"))
        assert pipeline.sandbox.deliveries == {each: 1 for each in posted if each not in lost}
        await projection.caught_up()
        assert [(await outcomes(projection))[each] for each in lost] == [("failed", "lost")] * len(lost)


async def _count(projection, total):
    return len(await outcomes(projection)) == total


async def test_the_audit_keeps_the_events_and_restores_the_pause_that_the_log_lost(pipeline, crash, audited):
    template = TemplateRevision(revision="t2", name="old", subject="", text="x" * 2_000, html="")
    old, new = [Trail().attempted(5).sent(9) for _ in range(6)], [Trail() for _ in range(20)]
    async with audited() as projection:
        for trail in old:
            await projection.write(trail)
        await pipeline.control.publish([template])
        await pause(pipeline, "leasing")
        await projection.caught_up()

    await crash("*", share=0.5)
    for trail in new:
        await patiently(lambda trail=trail: Projection(pipeline.log, None).write(trail))
    assert not (await pipeline.control_state()).pauses
    async with audited() as projection:
        await eventually(lambda: _both_reported(pipeline.log))
        await projection.caught_up()
        async for _ in projection.audit.rebuild():
            pass
        expected = {t.id: ("sent", "") for t in old} | {t.id: ("pending", "") for t in new}
        assert await outcomes(projection) == expected
    control_state = await pipeline.control_state()
    assert control_state.pause("leasing", pipeline.now()) and control_state.templates["t2"] == template


async def _both_reported(log):
    return {notice.topics for notice in await damage_notices(log)} == {("control",), ("events",)}


async def test_running_readers_notice_a_cut_that_has_filled_again(log, crash):
    control, requests = Control(log), Place(topics.REQUESTS, 0)
    await control.open()
    held = Pause(queue="leasing", since=1, actor="ops", note="a test")
    await control.publish([held])
    await control.catch_up()
    await Projection(log, None).write(Trail())
    await log.append([Write(*requests, b"kept")])
    async with aclosing(log.reader(follow=True)) as reader, aclosing(read_log(log, follow=True)) as stream:
        await anext(stream)
        await eventually(lambda: reader.read({requests: 0}))

        await crash(topics.CONTROL, topics.EVENTS, size=10)
        refill = Pause(queue="review", since=2, actor="ops", note="another")
        await patiently(lambda: Control(log).publish([refill, refill]))
        await Projection(log, None).write(Trail())
        await log.append([Write(*requests, b"new")])

        with pytest.raises(UnavailableError):
            await eventually(lambda: reader.read({requests: 1}))
        assert (await eventually(lambda: reader.read({requests: 1})))[requests].records[0].value == b"new"
        with pytest.raises(WaybillError, match="not the ones that were read before"):
            await anext(stream)
    await control.catch_up()
    await (fresh := Control(log)).catch_up()
    assert control.state.pauses == fresh.state.pauses == {"leasing": held, "review": refill}
    assert [(notice.topics, notice.recovered) for notice in await damage_notices(log)] == [(("control",), 1)]
