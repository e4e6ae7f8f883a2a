"""The feed, as another team reads it from a real broker with confluent-kafka."""

import asyncio
import io
import json
import re
import shutil
import sys
from contextlib import aclosing, asynccontextmanager, suppress
from pathlib import Path
from types import SimpleNamespace

import pytest
from confluent_kafka import Consumer, TopicPartition
from confluent_kafka.schema_registry import SchemaRegistryClient
from confluent_kafka.schema_registry.avro import AvroDeserializer
from confluent_kafka.serialization import MessageField, SerializationContext
from fastavro import schemaless_reader, schemaless_writer
from fastavro.schema import fingerprint, load_schema, to_parsing_canonical_form
from msgspec import to_builtins
from pydantic import ValidationError

from tests.support.clickhouse_trail import T0, Trail
from tests.support.schema_registry import Registry
from tests.support.waiting import eventually
from waybill.adapters.kafka.transactor import KafkaTransactor
from waybill.cli.wiring.admin import open_admin
from waybill.cli.wiring.feed import open_feed
from waybill.config.feed import FeedSettings
from waybill.consumers.feed import loop, transactions
from waybill.control import Control
from waybill.domain import events as e
from waybill.domain.feed import event_id, feed_event
from waybill.errors import UnavailableError
from waybill.journal import event_writes, last_records, record_events
from waybill.ports import Place, Write
from waybill.schemas import topics
from waybill.upkeep.patience import patiently

ROOT = Path(__file__).parents[2]
SCHEMA = load_schema(ROOT / "schemas/avro/FeedEvent.avsc")
FIRST_PUBLISHED = json.loads((ROOT / "tests/stored/FeedEvent-first.avsc").read_text())


@pytest.fixture
async def site(log, kafka_settings, monkeypatch):
    monkeypatch.setattr(loop, "_RETRY_S", 0.05)
    monkeypatch.setattr(loop, "_GATHER_S", 0.01)
    await patiently(Control(log).open)
    topic, faults = f"outside-{kafka_settings.topic_prefix}events", []

    @asynccontextmanager
    async def running(**settings):
        feed = open_feed(FeedSettings(topic=topic, **settings), log, Control(log).open, faults.append)
        task = asyncio.create_task(feed.run())
        try:
            yield
        finally:
            task.cancel()
            with suppress(asyncio.CancelledError):
                await task

    return SimpleNamespace(log=log, topic=topic, faults=faults, running=running, kafka=kafka_settings)


def connection(site):
    return {
        "bootstrap.servers": site.kafka.bootstrap_servers,
        "security.protocol": "SASL_PLAINTEXT",
        "sasl.mechanism": "PLAIN",
        "sasl.username": site.kafka.username,
        "sasl.password": site.kafka.password.get_secret_value(),
    }


def read_all(site):
    """Every committed record, up to the present end."""
    consumer = Consumer(
        {
            **connection(site),
            "group.id": "other-team",
            "enable.auto.commit": False,
            "enable.partition.eof": True,
            "fetch.wait.max.ms": 10,
        }
    )
    known = consumer.list_topics(timeout=30).topics.get(site.topic)
    unfinished, records = set(known.partitions if known else ()), []
    consumer.assign([TopicPartition(site.topic, number, 0) for number in unfinished])
    while unfinished:
        record = consumer.poll(60)
        unfinished.discard(record.partition()) if record.error() else records.append(record)
    consumer.close()
    return records


async def published(site, *trails):
    """Once it has these trails' events. A later event on each shard shows that nothing more was to come."""
    last = [Trail() for _ in range(site.log.shards)]
    for shard, trail in enumerate(last):
        await record_events(site.log, trail.events, shard)
    ends, records = {trail.id.encode() for trail in last}, []

    async def has_all():
        records[:] = await asyncio.to_thread(read_all, site)
        return ends <= {record.key() for record in records}

    await eventually(has_all)
    records = await asyncio.to_thread(read_all, site)
    return [record for record in records if record.key().decode() in {trail.id for trail in trails}]


def decoded(record):
    return schemaless_reader(io.BytesIO(record.value()[10:]), SCHEMA)


def ids_by_delivery(records):
    found = {}
    for record in records:
        found.setdefault(record.key().decode(), []).append(decoded(record)["event_id"])
    return found


def expected(trails):
    return {trail.id: [*map(event_id, trail.events)] for trail in trails}


def retried(number, **pinned):
    return Trail(T0 + number, **pinned).attempted(5).deferred(9).attempted(20).sent(30)


async def test_history_comes_once_and_in_order_with_nothing_that_a_person_typed(site, monkeypatch):
    monkeypatch.setattr(transactions, "PIECE_BYTES", 1)
    trails = [retried(number, audit_fields={"building": "Maple Court"}) for number in range(4)]
    trails[0].answered(e.Closed, 40).answered(e.Reopened, 50).answered(e.Acknowledged, 60)
    trails[1].remark(e.Erased, 40, "c1", actor="ops", note="Maple Court asked")
    worker = await site.log.transactor("worker")
    for trail in trails[:2]:
        await worker.commit(event_writes(trail.events, 1))
    await worker.aclose()
    for trail in trails[2:]:  # as in a restored log, which has no transactions
        await record_events(site.log, trail.events, 1)
    webhook = trails[2].feedback(70, "delivered").events[-1]
    await record_events(site.log, [webhook, e.HoldLifted(at=T0, provider="main")])
    await site.log.append([Write(topics.EVENTS, 0, b"not Avro")])
    async with site.running():
        await published(site)
    await record_events(site.log, [webhook])
    async with site.running():
        records = await published(site, *trails)

    assert ids_by_delivery(records) == expected(trails)
    mark = bytes.fromhex(fingerprint(to_parsing_canonical_form(SCHEMA), "CRC-64-AVRO"))
    for record in records:
        assert record.value().startswith(b"\xc3\x01" + mark)
        assert b"Maple" not in record.value() and b"@" not in decoded(record)["details"].encode()
    deferred = next(
        event for event in map(decoded, records) if event["event_id"] == f"{trails[0].id}/Deferred/2"
    )
    assert (deferred["at"], deferred["queue"], deferred["reason"]) == (T0 + 9, "leasing", "rate_limited")
    assert json.loads(deferred["details"])["status"] == 429


async def test_a_commit_that_fails_or_whose_answer_is_lost_neither_loses_nor_doubles_a_record(
    site, monkeypatch
):
    monkeypatch.setattr(transactions, "PIECE_BYTES", 1)
    trails = [retried(number).feedback(40, "delivered") for number in range(4)]
    for trail in trails:
        await record_events(site.log, trail.events)
    commit, mishaps = KafkaTransactor.commit, ["lost answer", "", "left open", "", "lost answer"]

    def write_without_committing(writes, transactor, producer):
        producer.begin_transaction()
        for write in writes[:-1]:
            producer.send(site.topic, write.value, write.key).get(30)

    async def unlucky(transactor, writes):
        mishap = mishaps.pop() if mishaps and len(writes) > 1 else ""
        if mishap == "left open":
            await transactor._session.call(lambda p: write_without_committing(writes, transactor, p), 60)
        else:
            offsets = await commit(transactor, writes)
        if mishap:
            raise UnavailableError(mishap)
        return offsets

    monkeypatch.setattr(KafkaTransactor, "commit", unlucky)
    async with site.running():
        assert ids_by_delivery(await published(site, *trails)) == expected(trails)
    assert {"lost answer", "left open"} <= set(site.faults) and not mishaps


async def test_it_can_start_from_now_and_reads_a_log_again_that_is_not_the_one_it_read(site):
    old, new, kept = retried(0), retried(1), retried(2)
    await record_events(site.log, old.events)
    place, marks = Place(topics.EVENTS, 0), Place(topics.FEED, 0)

    async def has_started():
        async with aclosing(site.log.reader()) as reader:
            return await last_records(reader, await patiently(lambda: site.log.bounds([marks])), bool)

    await site.log.prepare([topics.FEED])
    async with site.running(start="now"):
        await eventually(has_started)
        await record_events(site.log, new.events)
        cut = (await site.log.bounds([place]))[place].end
        await record_events(site.log, kept.events)
        assert ids_by_delivery(await published(site, old, new, kept)) == expected([new, kept])
    await site.log.trim({place: cut})
    async with site.running(start="now"):
        assert ids_by_delivery(await published(site, kept)) == {kept.id: 2 * expected([kept])[kept.id]}


async def test_with_a_registry_confluents_deserializer_reads_it_and_each_refusal_names_its_fix(site):
    trail = retried(0)
    await record_events(site.log, trail.events)

    async def complains(words):
        await eventually(lambda: asyncio.sleep(0, site.faults and words in site.faults[-1]))

    with Registry("key", "s3cret/") as registry:
        registry.refusal = "hang up"
        async with site.running(schema_registry_url=registry.url.replace("//", "//key:s3cret%2F@")):
            await complains("did not answer")
            for registry.refusal, fix in {401: "Check the login", 409: "incompatible", 500: "(500 "}.items():
                await complains(fix)
            assert not await asyncio.to_thread(read_all, site)
            registry.refusal = None
            records = await published(site, trail)
        client = SchemaRegistryClient({"url": registry.url, "basic.auth.user.info": "key:s3cret/"})
        read, context = AvroDeserializer(client), SerializationContext(site.topic, MessageField.VALUE)
        events = [await asyncio.to_thread(read, record.value(), context) for record in records]
    assert events == [to_builtins(feed_event(event)) for event in trail.events]
    assert [*registry.subjects] == [f"{site.topic}-value"]
    assert site.faults[-1] == "" and "s3cret" not in str(site.faults)


async def test_the_consumer_in_the_manual_prints_each_event(site, tmp_path):
    [program] = re.findall(r"```python\n(.*?)```", (ROOT / "docs/feed.md").read_text(), re.DOTALL)
    shutil.copy(ROOT / "schemas/avro/FeedEvent.avsc", tmp_path)
    trail = retried(0)
    await record_events(site.log, trail.events)
    async with site.running():
        await published(site)
    arguments = ("-c", program, site.topic, *map("=".join, connection(site).items()))
    process = await asyncio.create_subprocess_exec(sys.executable, *arguments, cwd=tmp_path, stdout=-1)
    try:
        lines = [await asyncio.wait_for(process.stdout.readline(), 120) for _ in range(5 + site.log.shards)]
    finally:
        process.kill()
        await process.wait()
    assert [line.decode().strip() for line in lines if trail.id.encode() in line] == [
        str(to_builtins(feed_event(event))) for event in trail.events
    ]
    assert len(program.splitlines()) <= 10


async def test_the_admin_role_runs_it_only_when_it_has_a_topic(pipeline, site):
    trail = retried(0)
    await record_events(site.log, trail.events)
    pipeline.configure(admin={"listen": "127.0.0.1:0"})
    async with open_admin(pipeline.writer.pinner) as admin:
        without = len(admin.tasks)
    pipeline.configure(admin={"listen": "127.0.0.1:0"}, feed={"topic": site.topic})
    async with open_admin(pipeline.writer.pinner) as admin:
        assert len(admin.tasks) == without + 1
        assert ids_by_delivery(await published(site, trail)) == expected([trail])


def test_the_schema_reads_and_is_read_by_the_first_that_was_published():
    event = to_builtins(feed_event(retried(0).events[2]))
    first = {field["name"]: event[field["name"]] for field in FIRST_PUBLISHED["fields"]}
    for writer, reader in ((FIRST_PUBLISHED, SCHEMA), (SCHEMA, FIRST_PUBLISHED)):
        schemaless_writer(out := io.BytesIO(), writer, event)
        assert first.items() <= schemaless_reader(io.BytesIO(out.getvalue()), writer, reader).items()


def test_the_settings_know_waybills_own_topics_and_refuse_a_bad_registry():
    own = ["waybill.events", "waybill.queue.leasing", f"waybill.{topics.FEED}"]
    names = [*own, "forms.events", "events", "waybill.feed.v1"]
    assert [name for name in names if FeedSettings(topic=name).is_internal("waybill.")] == own
    with pytest.raises(ValidationError, match="write it like"):
        FeedSettings(schema_registry_url="registry:8081")
