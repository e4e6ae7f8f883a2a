"""Moving a log to another."""

import asyncio
from collections import Counter
from contextlib import aclosing

import pytest

from tests.stored.killer import store_of
from tests.support.pipeline import Pipeline
from tests.support.upkeep import run_json, site
from waybill.adapters.clock import SystemClock
from waybill.adapters.files import FileStore
from waybill.adapters.kafka import KafkaLog
from waybill.adapters.kafka.cluster import KafkaCluster
from waybill.cli.wiring.move import run_move
from waybill.config.kafka import KafkaSettings
from waybill.config.load import load_settings
from waybill.content.archiver import Archiver
from waybill.control import Control
from waybill.domain.control import Format, Pause
from waybill.embedded.broker import Broker
from waybill.errors import SettingsError, UnavailableError, WaybillError
from waybill.journal import scan
from waybill.ports import Place, Write
from waybill.schemas import topics
from waybill.shard_state.checkpoints import require_no_history
from waybill.upkeep.log_checks import check_log
from waybill.upkeep.patience import patiently

pytestmark = pytest.mark.slow


async def stored(log, topic):
    """Each shard's records."""
    await log.prepare([topic])
    bounds = await log.bounds([Place(topic, shard) for shard in range(log.shards)])
    async with aclosing(log.reader()) as reader:
        return [
            [record async for records in scan(reader, place, *known) for record in records]
            for place, known in bounds.items()
        ]


async def trail(log):
    return [[record.value for record in records] for records in await stored(log, topics.EVENTS)]


async def test_the_embedded_log_moves_to_a_cluster_with_its_trail_content_and_dead_letters(
    tmp_path, kafka_settings, log, sandbox
):
    old, new = site(tmp_path / "old"), site(tmp_path / "new", kafka_settings)
    settings = load_settings(old)

    async def photo():
        yield b"a photo"

    with Broker(settings.data_dir):
        async with (
            aclosing(KafkaLog(KafkaSettings(), settings.data_dir)) as embedded,
            aclosing(Pipeline(tmp_path / "before", KafkaSettings(), embedded, sandbox)) as pipeline,
        ):
            pipeline.configure(data_dir=settings.data_dir)
            sandbox.configure(refused_addresses=["leasing@example.com"])
            await pipeline.start_worker()
            sent = await pipeline.submit_many(40)
            await embedded.append([Write(topics.REQUESTS, shard, b"") for shard in (0, 1)])
            keyed = await pipeline.submit("once", key="ticket-1")
            upload = await FileStore(settings.files, settings.data_dir).put("tap.jpg", "", photo())
            dead, withdrawn = [await pipeline.submit(category="leasing", files=[upload]) for _ in range(2)]
            await pipeline.finished(*sent, keyed, dead, withdrawn)
            await pipeline.command("discard", withdrawn)
            await pipeline.control.publish([Pause(queue="accounting", since=1, actor="ops", note="audit")])
            await pipeline.stop_workers()
            await embedded.prepare([topics.SENDER_KEYS])
            await embedded.append([Write(topics.SENDER_KEYS, 0, b"a digest", b"a key")])
            await patiently(Archiver(store_of(pipeline), embedded, Control(embedded), SystemClock()).save)
            await embedded.trim({Place(topics.REQUESTS, shard): 1 for shard in (0, 1)})
            signing_keys = (await pipeline.control_state()).signing_keys
            before, requests = await trail(embedded), await stored(embedded, topics.REQUESTS)

    assert await run_json(old, "move", "--to", new) == {"shards": 2, "requests": 3, "parked": 1}

    assert await trail(log) == before
    assert await stored(log, topics.SENDER_KEYS) == [[(0, b"a key", b"a digest")], []]
    assert await stored(log, topics.REQUESTS) == requests
    async with aclosing(KafkaCluster(kafka_settings, tmp_path)) as cluster:
        findings = await check_log(cluster, settings, SystemClock())
    assert {each.check: each.grade for each in findings}.items() >= {("topics", "ok"), ("clock", "skip")}
    sandbox.configure(refused_addresses=[])
    async with aclosing(Pipeline(tmp_path / "after", kafka_settings, log, sandbox)) as pipeline:
        pipeline.configure(data_dir=load_settings(new).data_dir)
        await pipeline.start_worker()
        assert (await store_of(pipeline).read(sent)).keys() == set(sent)
        assert (await pipeline.control_state()).pause("accounting", pipeline.now()).note == "audit"
        repeat, fresh = await pipeline.submit("once", key="ticket-1"), await pipeline.submit("new")
        assert await pipeline.command("replay", dead, withdrawn) == {withdrawn: "settled"}
        await pipeline.first(dead, "Sent")
        await pipeline.finished(fresh)
        assert [(each.delivery_id, each.ref) for each in pipeline.notices("Duplicate")] == [(keyed, repeat)]
        assert len(pipeline.notices("DeliveryRequested")) == 44
        assert (await pipeline.control_state()).signing_keys == signing_keys
        assert pipeline.notices("LogDamaged") == []
    assert sandbox.deliveries == Counter([*sent, keyed, dead, fresh])


async def test_a_move_waits_for_a_drain_goes_on_after_an_interruption_and_leaves_nothing_to_replay(
    tmp_path, kafka_settings, pipeline, sandbox, monkeypatch
):
    def settings(name, prefix="", **changes):
        kafka = kafka_settings.model_copy(
            update={"topic_prefix": prefix + kafka_settings.topic_prefix, **changes}
        )
        return load_settings(site(tmp_path / name, kafka))

    async def refused(new, complaint):
        with pytest.raises(WaybillError, match=complaint):
            await asyncio.to_thread(run_move, old, new)

    monkeypatch.setattr("waybill.upkeep.move._SESSION_S", 0)
    old, new, used = settings("old"), settings("new", "new-"), settings("used", "used-")
    await pipeline.start_worker()
    await pipeline.finished(spam := await pipeline.submit(suspect="honeypot"))
    await refused(new, "Workers are still running")
    await pipeline.control.publish([Pause(queue="leasing", since=1, actor="ops", note="test")])
    await pipeline.stop_workers()
    waiting = await pipeline.submit(category="leasing")
    await refused(new, "1 unread in requests")
    await pipeline.start_worker()
    await pipeline.until(lambda: len(pipeline.notices("DeliveryRequested")) == 2)
    await pipeline.stop_workers()
    await refused(new, "1 in leasing")
    await pipeline.start_worker()
    await pipeline.command("discard", waiting)
    await pipeline.stop_workers()

    await refused(old, "the same log")
    await refused(settings("wider", "wider-", partitions=3), "Set kafka.partitions to 2")
    taken = settings("taken", "taken-")
    await FileStore(taken.files, taken.data_dir, area="content/owner").write(
        b'{"keys":["k"],"restored_at":0}'
    )
    await refused(taken, "belongs to another installation")
    async with aclosing(KafkaLog(used.kafka, tmp_path)) as other:
        await other.prepare([topics.REQUESTS])
        await other.append([Write(topics.REQUESTS, 1, b"another installation's")])
        await refused(used, "not from this move")
        assert await trail(other) == [[], []]

    append = KafkaLog.append

    async def cut_off(log, writes):
        await append(log, writes[:1])
        if writes[0].topic == topics.EVENTS:
            raise UnavailableError("Kafka did not answer.")
        await append(log, writes[1:])

    async with aclosing(KafkaLog(new.kafka, tmp_path)) as target, aclosing(target.reader()) as reader:
        with monkeypatch.context() as patch:
            patch.setattr(KafkaLog, "append", cut_off)
            await refused(new, "Run the same command again")
        for shard in (0, 1):
            with pytest.raises(SettingsError):  # so no worker can use half a log
                await require_no_history(target, reader, shard)
        assert (await asyncio.to_thread(run_move, old, new)).parked == 1
        assert await trail(target) == await trail(pipeline.log)

    await refused(new, "already been moved")
    await pipeline.start_worker()
    assert await pipeline.command("replay", spam) == {spam: "settled"}
    assert pipeline.notices("LogDamaged") == []
    assert sandbox.requests == []


async def test_a_deadline_moves_with_its_log_and_escalates_once(
    tmp_path, kafka_settings, pipeline, sandbox, monkeypatch
):
    elsewhere = kafka_settings.model_copy(update={"topic_prefix": f"new-{kafka_settings.topic_prefix}"})
    old, new = (
        load_settings(site(tmp_path / kafka.topic_prefix, kafka)) for kafka in (kafka_settings, elsewhere)
    )
    changes = {
        "data_dir": old.data_dir,
        "queues": {"leasing": {"acknowledge_within": "10m", "escalate_to": "review"}},
    }
    pipeline.configure(**changes)
    await pipeline.start_worker()
    await pipeline.finished(form := await pipeline.submit(category="leasing"))
    await pipeline.stop_workers()
    await asyncio.to_thread(run_move, old, new)

    real_now = SystemClock.now
    monkeypatch.setattr(SystemClock, "now", lambda self: real_now(self) + 11 * 60_000)
    await pipeline.start_worker()
    async with (
        aclosing(KafkaLog(elsewhere, tmp_path)) as log,
        aclosing(Pipeline(tmp_path / "after", elsewhere, log, sandbox)) as moved,
    ):
        moved.configure(**changes | {"data_dir": new.data_dir})
        await moved.start_worker()
        await patiently(Archiver(store_of(moved), log, Control(log), SystemClock()).save)
        [link] = await moved.until(lambda: moved.notices("Linked"))
        await moved.finished(link.ref)
    await pipeline.finished(marker := await pipeline.submit())
    assert (pipeline.notices("Linked"), pipeline.notices("LogDamaged")) == ([], [])
    assert sandbox.deliveries == {form: 1, link.ref: 1, marker: 1}


async def test_a_log_of_the_first_format_lacks_some_topics_and_passes_doctor_and_moves(
    tmp_path, kafka_settings, log
):
    elsewhere = kafka_settings.model_copy(update={"topic_prefix": f"new-{kafka_settings.topic_prefix}"})
    old, new = (
        load_settings(site(tmp_path / kafka.topic_prefix, kafka)) for kafka in (kafka_settings, elsewhere)
    )
    names = [name for name in topics.everything(old.queues) if not name.startswith(("urgent", "suspect."))]
    await patiently(lambda: log.prepare(names))
    await Control(log).publish([Format(1), *old.definitions().values()])
    async with aclosing(KafkaCluster(kafka_settings, tmp_path)) as cluster:
        findings = await check_log(cluster, old, SystemClock())
        assert ("topics", "ok") in {(each.check, each.grade) for each in findings}
        assert topics.URGENT not in await cluster.existing()
    assert (await asyncio.to_thread(run_move, old, new)).shards == 2
