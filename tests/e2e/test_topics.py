"""How the topics are made, and which existing ones are refused."""

import asyncio
import gc
import threading
from contextlib import aclosing, closing

import psutil
import pytest
from confluent_kafka import Producer
from kafka import KafkaAdminClient
from kafka.admin import ConfigResource, ConfigResourceType
from kafka.errors import KafkaError

from tests.support.waiting import eventually
from waybill.adapters.kafka import KafkaLog, group
from waybill.adapters.kafka.connection import Connection
from waybill.config.kafka import KafkaSettings
from waybill.control import Control
from waybill.domain.control import FORMAT_VERSION, Format
from waybill.embedded.claims import free_ports
from waybill.errors import SettingsError, UnavailableError
from waybill.journal import scan
from waybill.ports import Place, Write
from waybill.schemas import topics


@pytest.fixture
def admin(kafka_settings, tmp_path):
    with closing(KafkaAdminClient(**Connection(kafka_settings, tmp_path).options())) as client:
        yield client


@pytest.mark.parametrize(
    ("key", "value"),
    [
        ("retention.ms", "604800000"),
        ("retention.bytes", "1000000"),
        ("cleanup.policy", "compact"),
        ("max.message.bytes", "1048588"),
        ("unclean.leader.election.enable", "true"),
        ("flush.messages", "1000"),
    ],
)
async def test_a_topic_that_could_lose_data_is_refused_by_name(log, admin, kafka_settings, key, value):
    await log.prepare([topics.REQUESTS])
    name = f"{kafka_settings.topic_prefix}requests"
    admin.alter_configs([ConfigResource(ConfigResourceType.TOPIC, name, {key: value})])
    with pytest.raises(SettingsError, match=f"{name} is not safe to use: .*{key}"):
        for _ in range(100):  # the broker applies it a moment later
            await log.prepare([topics.REQUESTS])
            await asyncio.sleep(0.05)


async def test_the_number_of_shards_is_learned_and_cannot_be_changed(log, kafka_settings, tmp_path):
    await log.prepare([topics.REQUESTS])
    async with aclosing(KafkaLog(kafka_settings.model_copy(update={"partitions": None}), tmp_path)) as other:
        await other.prepare([topics.REQUESTS, topics.EVENTS])
        assert other.shards == 2
    async with aclosing(KafkaLog(kafka_settings.model_copy(update={"partitions": 3}), tmp_path)) as other:
        with pytest.raises(SettingsError, match=r"kafka\.partitions is 3, but the topics were made with 2"):
            await other.prepare([topics.REQUESTS])


async def test_a_log_in_a_newer_format_is_refused_and_left_untouched(log, admin, kafka_settings):
    await log.prepare([topics.CONTROL])
    await Control(log).publish([Format(FORMAT_VERSION + 1)])
    control = Control(log)
    for _ in range(3):
        with pytest.raises(SettingsError, match="Upgrade Waybill"):
            await control.open()
    prefix = kafka_settings.topic_prefix
    assert [name for name in admin.list_topics() if name.startswith(prefix)] == [f"{prefix}control"]


async def test_a_write_larger_than_one_batch_arrives_whole_and_in_order(log):
    await log.prepare([topics.REQUESTS])
    values = [bytes([n]) * 300_000 for n in range(6)] + [b"x" * 3_000_000]
    await log.append([Write(topics.REQUESTS, 1, value) for value in values])
    async with aclosing(log.reader()) as reader:
        batches = scan(reader, Place(topics.REQUESTS, 1), 0, len(values))
        assert [record.value async for records in batches for record in records] == values


async def test_with_no_broker_a_write_fails_and_says_what_to_check(tmp_path):
    settings = KafkaSettings(bootstrap_servers=f"127.0.0.1:{free_ports(1)[0]}")
    async with aclosing(KafkaLog(settings, tmp_path)) as log:
        with pytest.raises(UnavailableError, match=r"brokers are up.*\[kafka\]"):
            await log.append([Write(topics.REQUESTS, 0, b"value")])


async def test_failed_connections_leave_no_thread_or_socket_behind(tmp_path, monkeypatch):
    options = Connection.options
    monkeypatch.setattr(Connection, "options", lambda self: options(self) | {"bootstrap_timeout_ms": 50})
    connection = Connection(KafkaSettings(bootstrap_servers=f"127.0.0.1:{free_ports(1)[0]}"), tmp_path)
    threads, files = set(threading.enumerate()), psutil.Process().num_fds()
    gc.disable()  # a role collects rarely, so a socket must not wait for that
    try:
        for connect in (connection.admin, connection.consumer, connection.producer) * 3:
            with pytest.raises(KafkaError):
                connect()
        await eventually(
            lambda: set(threading.enumerate()) <= threads and psutil.Process().num_fds() <= files, timeout=10
        )
    finally:
        gc.enable()


async def test_what_another_producer_compressed_is_read(log, kafka_settings, tmp_path):
    await log.prepare([topics.REQUESTS])
    connection, value = Connection(kafka_settings, tmp_path), b"words " * 20_000
    codecs = ("gzip", "snappy", "lz4", "zstd")
    for codec in codecs:
        producer = Producer(
            {
                "bootstrap.servers": kafka_settings.bootstrap_servers,
                "security.protocol": "SASL_PLAINTEXT",
                "sasl.mechanism": "PLAIN",
                "sasl.username": kafka_settings.username,
                "sasl.password": kafka_settings.password.get_secret_value(),
                "compression.type": codec,
                "enable.idempotence": True,
            }
        )
        producer.produce(connection.name(topics.REQUESTS), value, partition=0)
        assert producer.flush(60) == 0
    async with aclosing(log.reader()) as reader:
        batches = scan(reader, Place(topics.REQUESTS, 0), 0, len(codecs))
        assert [record.value async for records in batches for record in records] == [value] * len(codecs)


async def test_a_dropped_member_that_lets_go_late_leaves_its_successor_the_shards(log, monkeypatch):
    await log.prepare([topics.REQUESTS])
    assignments, listeners, listener = [], [], group._Listener

    async def assign(shards):
        assignments.append(shards)

    monkeypatch.setattr(group, "_Listener", lambda *args: listeners.append(args[2]) or listener(*args))
    seat = await log.join("a", assign)
    await eventually(lambda: assignments[-1:] == [{0, 1}])
    seat._session.drop()
    assignments.clear()
    await eventually(lambda: len(listeners) == 2 and assignments[-1:] == [{0, 1}])
    await listeners[0](frozenset())
    assert assignments[-1] == {0, 1}
    await seat.leave()
