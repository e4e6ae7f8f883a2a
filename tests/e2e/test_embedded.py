import os
import signal
import socket
import stat
import subprocess
import sys
from contextlib import aclosing, closing

import psutil
import pytest
from confluent_kafka import Consumer
from confluent_kafka import TopicPartition as Partition
from kafka import KafkaAdminClient, KafkaConsumer, KafkaProducer, OffsetAndMetadata, TopicPartition
from kafka.admin import ConfigResource
from kafka.errors import KafkaError

from tests.support.cluster import Cluster
from tests.support.processes import has_ended
from tests.support.site import Site
from tests.support.waiting import wait_until
from waybill.adapters.kafka import KafkaLog
from waybill.config.kafka import KafkaSettings
from waybill.config.values import split_listen
from waybill.embedded.address import find_broker
from waybill.embedded.broker import Broker
from waybill.embedded.claims import free_ports
from waybill.errors import UnavailableError
from waybill.ports import Place
from waybill.schemas import topics
from waybill.upkeep.patience import patiently

PARENT = """
import sys
from pathlib import Path
from waybill.embedded.broker import Broker

with Broker(Path(sys.argv[1])) as broker:
    print(broker.pid, flush=True)
    sys.stdin.read()
"""


def client_options(address):
    return {
        "bootstrap_servers": address.bootstrap_servers,
        "security_protocol": "SASL_PLAINTEXT",
        "sasl_mechanism": "PLAIN",
        "sasl_plain_username": address.username,
        "sasl_plain_password": address.password,
    }


def create_topic(options, topic, **configs):
    with closing(KafkaAdminClient(**options)) as admin:
        admin.create_topics({topic: {"num_partitions": 1, "replication_factor": 1, "configs": configs}})


def commit(options, topic, value):
    with closing(KafkaProducer(**options, transactional_id=topic, retry_backoff_ms=10)) as producer:
        producer.init_transactions()
        producer.begin_transaction()
        producer.send(topic, value)
        producer.send_offsets_to_transaction({TopicPartition(topic, 0): OffsetAndMetadata(1, "", -1)}, topic)
        producer.commit_transaction()


def read(options, topic, count):
    settings = {"auto_offset_reset": "earliest", "isolation_level": "read_committed"}
    with closing(KafkaConsumer(topic, **options, **settings, consumer_timeout_ms=60_000)) as consumer:
        return [next(consumer).value for _ in range(count)]


@pytest.fixture(scope="module")
def data_dir(tmp_path_factory):
    return tmp_path_factory.mktemp("embedded") / "Büro, 日本 $HOME's 100%"


@pytest.fixture(scope="module")
def broker(data_dir):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("LC_ALL", "C")
        running = Broker(data_dir)
        running.start()
    yield running
    running.stop()


@pytest.fixture
def options(broker):
    return client_options(broker.address)


def test_the_address_is_found_through_the_data_folder_and_only_by_its_owner(broker, data_dir):
    assert find_broker(data_dir) == broker.address
    assert broker.address.password not in repr(broker.address)
    for name in ("address.json", "server.properties"):
        assert stat.S_IMODE((data_dir / "kafka" / name).stat().st_mode) == 0o600


def test_a_folder_where_no_broker_ever_ran_says_to_run_up(tmp_path):
    with pytest.raises(UnavailableError, match="Run `waybill up` first"):
        find_broker(tmp_path)


def test_a_damaged_address_says_to_run_up(tmp_path):
    (tmp_path / "kafka").mkdir()
    (tmp_path / "kafka" / "address.json").touch()
    with pytest.raises(UnavailableError, match=r"damaged\. Run `waybill up`"):
        find_broker(tmp_path)


def test_the_broker_listens_on_loopback_alone(broker):
    listening = [c.laddr.ip for c in psutil.Process(broker.pid).net_connections() if c.status == "LISTEN"]
    assert {ip.removeprefix("::ffff:") for ip in listening} == {"127.0.0.1"}


def test_a_wrong_password_is_refused(options):
    KafkaAdminClient(**options).close()
    # kafka-python sees only a closed socket, and keeps trying until it times out.
    with pytest.raises(KafkaError):
        KafkaAdminClient(**options | {"sasl_plain_password": "wrong"}, bootstrap_timeout_ms=2000)


def test_every_topic_is_synced_on_each_write_and_none_expires(options):
    create_topic(options, "synced")
    commit(options, "synced", b"one")
    topics = ["synced", "__consumer_offsets", "__transaction_state"]
    with closing(KafkaAdminClient(**options)) as admin:
        described = admin.describe_configs([ConfigResource("TOPIC", t) for t in topics], config_filter="all")
    for topic in topics:
        assert described["topic"][topic]["flush.messages"]["value"] == "1"
        assert described["topic"][topic]["retention.ms"]["value"] == "-1"


def test_deleted_records_leave_the_disk(options, data_dir):
    create_topic(options, "brief", **{"segment.ms": "1000"})
    first_segment = data_dir / "kafka" / "data" / "brief-0" / f"{0:020}.log"
    with closing(KafkaProducer(**options)) as producer:
        producer.send("brief", b"a visitor's words", timestamp_ms=1_000).get(60)
        producer.send("brief", b"filler", timestamp_ms=3_000).get(60)
    assert b"a visitor's words" in first_segment.read_bytes()
    with closing(KafkaAdminClient(**options)) as admin:
        admin.delete_records({TopicPartition("brief", 0): 1})
    wait_until(lambda: not list(first_segment.parent.glob(f"{first_segment.name}*")))


def test_what_was_committed_survives_kill_9_and_clients_reconnect(broker, options):
    create_topic(options, "kept")
    commit(options, "kept", b"committed")
    with closing(KafkaProducer(**options)) as producer:
        producer.send("kept", b"before").get(60)
        os.kill(broker.pid, signal.SIGKILL)
        broker.start()
        producer.send("kept", b"after").get(60)
    assert read(options, "kept", 3) == [b"committed", b"before", b"after"]


def test_the_broker_ends_with_a_killed_parent_and_the_next_starts_at_the_same_address(tmp_path):
    command = [sys.executable, "-c", PARENT, tmp_path]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as parent:
        pid = int(parent.stdout.readline())
        parent.kill()
    wait_until(lambda: has_ended(pid))
    before = find_broker(tmp_path)
    with Broker(tmp_path) as broker:
        assert broker.address == before
        create_topic(client_options(before), "works")


def test_a_port_taken_since_the_last_run_is_given_up(tmp_path):
    before = Broker(tmp_path).prepare()
    with socket.create_server(("127.0.0.1", before.port)):
        after = Broker(tmp_path).prepare()
    assert after.port != before.port
    assert find_broker(tmp_path) == after


def test_a_broker_that_cannot_start_points_to_its_log(tmp_path):
    broker = Broker(tmp_path)
    broker.prepare()
    (tmp_path / "kafka" / "data" / "meta.properties").write_text("version=nonsense")
    with pytest.raises(UnavailableError, match=r"stopped while it was starting.*broker\.log"):
        broker.start()
    assert "meta.properties" in (tmp_path / "kafka" / "broker.log").read_text()


def test_a_transaction_commits_on_a_cluster_that_asks_for_tls_and_scram(tmp_path):
    with Cluster(tmp_path, brokers=1) as cluster:
        options = cluster.client_options()
        create_topic(options, "secure")
        commit(options, "secure", b"sealed")
        assert read(options, "secure", 1) == [b"sealed"]


def test_another_kafka_client_reads_the_events_at_the_chosen_port_and_only_with_the_login(tmp_path, sandbox):
    listen, password = f"127.0.0.1:{free_ports(1)[0]}", 'a "quoted" \\ pass; wörd ключ'
    login = {"KAFKA__LISTEN": listen, "KAFKA__USERNAME": "front.desk-1", "KAFKA__PASSWORD": password}

    def consumer(password, **options):
        reach = {
            "bootstrap.servers": listen,
            "security.protocol": "SASL_PLAINTEXT",
            "sasl.mechanism": "PLAIN",
        }
        user = {"sasl.username": "front.desk-1", "sasl.password": password, "group.id": "reader"}
        return closing(Consumer(reach | user | options))

    with Site(tmp_path, sandbox.url, **login) as site:
        with socket.create_server(split_listen(listen)):
            assert "set kafka.listen to another port" in site.attempt("up").stderr
        site.up()
        reference, errors = site.post("The tap drips"), []
        with consumer(password) as reader:
            reader.assign([Partition("waybill.events", shard, 0) for shard in (0, 1)])
            wait_until(lambda: (record := reader.poll(1)) and reference.encode() in record.value())
        with consumer("mistyped", error_cb=errors.append) as reader:
            reader.assign([Partition("waybill.events", 0, 0)])
            wait_until(lambda: reader.poll(0.2) is None and "Authentication failed" in str(errors))
        assert password not in site.output


@pytest.mark.parametrize("listen", ["0.0.0.0:9092", "kafka.example.com:9092", "127.0.0.1:0", "9092"])
def test_the_broker_listens_only_at_a_port_on_loopback(listen):
    with pytest.raises(ValueError, match=r"like 127\.0\.0\.1:"):
        KafkaSettings(listen=listen)


async def test_a_new_embedded_broker_has_no_workers_and_is_not_said_to_be_stopped(tmp_path):
    with Broker(tmp_path):
        async with aclosing(KafkaLog(KafkaSettings(), tmp_path)) as log:
            await patiently(lambda: log.prepare([topics.CONTROL]), 120)
            assert await log.owners() == {}
            with pytest.raises(UnavailableError, match=r"answered with an error.*still be starting"):
                await log.trim({Place(topics.CONTROL, 0): 99})
