"""The settings of a KRaft node on loopback, tuned for small transactions on a small machine."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from waybill.embedded.claims import LOOPBACK

Properties = Mapping[str, str | int]

_KIB = 1024
_MIB = 1024 * _KIB

_DURABILITY: Properties = {
    # A lone node has no replica to lean on. This default covers the offsets and transaction topics too.
    "log.flush.interval.messages": 1,
    "log.retention.ms": -1,
    "auto.create.topics.enable": "false",
    "message.max.bytes": 8 * _MIB,
}

_LATENCY: Properties = {
    "group.initial.rebalance.delay.ms": 0,
    "group.min.session.timeout.ms": 1000,
    "group.coordinator.append.linger.ms": 0,
    "controller.quorum.append.linger.ms": 0,
    # A write that adds to the two indexes syncs three files, not one. At the default of 4 KiB, most would.
    "log.index.interval.bytes": 128 * _KIB,
    # The system sizes them. At the default of 100 KiB, a large write or fetch takes dozens of turns.
    "socket.receive.buffer.bytes": -1,
    "socket.send.buffer.bytes": -1,
    "add.partitions.to.txn.retry.backoff.ms": 2,
    "transaction.abort.timed.out.transaction.cleanup.interval.ms": 2000,
    # A killed node may not register again until its old session has lapsed.
    "broker.session.timeout.ms": 2000,
    "broker.heartbeat.interval.ms": 500,
}

_DISK: Properties = {
    # Bytes leave the disk only with their segment, and after a crash the newest segments are read in full.
    "log.segment.bytes": 64 * _MIB,
    "offsets.topic.segment.bytes": 16 * _MIB,
    "transaction.state.log.segment.bytes": 16 * _MIB,
    "metadata.log.segment.bytes": 8 * _MIB,
    "metadata.max.retention.bytes": 16 * _MIB,
    # Index files are sparse, and a backup copies the holes.
    "log.index.size.max.bytes": 256 * _KIB,
    "log.initial.task.delay.ms": 1000,
    "log.retention.check.interval.ms": 3000,
    "log.segment.delete.delay.ms": 1000,
    "log.cleaner.backoff.ms": 5000,
    # Otherwise an idle controller writes two empty records a second.
    "metadata.max.idle.interval.ms": 0,
}

_FOOTPRINT: Properties = {
    "offsets.topic.num.partitions": 1,
    "transaction.state.log.num.partitions": 1,
    "log.cleaner.dedupe.buffer.size": 2 * _MIB,
    "num.network.threads": 2,
    "num.io.threads": 4,
    "background.threads": 2,
    "group.coordinator.threads": 1,
    "metric.reporters": "",
}

LOG_FILE = "broker.log"

LOGGING: Properties = {
    "status": "error",
    "appender.file.type": "RollingFile",
    "appender.file.name": "file",
    "appender.file.fileName": LOG_FILE,
    "appender.file.filePattern": f"{LOG_FILE}.%i",
    "appender.file.layout.type": "PatternLayout",
    "appender.file.layout.pattern": "%d{ISO8601} %p %m (%c{1})%n",
    "appender.file.policy.type": "SizeBasedTriggeringPolicy",
    "appender.file.policy.size": "2MB",
    "appender.file.strategy.type": "DefaultRolloverStrategy",
    "appender.file.strategy.max": 1,
    "rootLogger.level": "warn",
    "rootLogger.appenderRef.file.ref": "file",
}


@dataclass(frozen=True)
class Ports:
    client: int
    controller: int


def node_properties(node_id: int, quorum: Sequence[Ports], username: str, password: str) -> Properties:
    """One node of `quorum`, whose ids count from 0. Both of its listeners ask for the password."""
    ports = quorum[node_id]
    replicas = min(len(quorum), 3)
    quoted = json.dumps(password, ensure_ascii=False)
    login = (
        "org.apache.kafka.common.security.plain.PlainLoginModule required "
        f'username="{username}" password={quoted} user_{username}={quoted};'
    )
    return {
        **_DURABILITY,
        **_LATENCY,
        **_DISK,
        **_FOOTPRINT,
        "process.roles": "broker,controller",
        "node.id": node_id,
        # Relative to the node's folder: Kafka would split an absolute path at any comma in it.
        "log.dirs": "data",
        "controller.quorum.voters": ",".join(f"{i}@{LOOPBACK}:{p.controller}" for i, p in enumerate(quorum)),
        "listeners": f"CLIENT://{LOOPBACK}:{ports.client},CONTROLLER://{LOOPBACK}:{ports.controller}",
        "inter.broker.listener.name": "CLIENT",
        "controller.listener.names": "CONTROLLER",
        "listener.security.protocol.map": "CLIENT:SASL_PLAINTEXT,CONTROLLER:SASL_PLAINTEXT",
        "sasl.enabled.mechanisms": "PLAIN",
        "sasl.mechanism.inter.broker.protocol": "PLAIN",
        "sasl.mechanism.controller.protocol": "PLAIN",
        "listener.name.client.plain.sasl.jaas.config": login,
        "listener.name.controller.plain.sasl.jaas.config": login,
        "offsets.topic.replication.factor": replicas,
        "transaction.state.log.replication.factor": replicas,
        "transaction.state.log.min.isr": replicas // 2 + 1,
    }


def render(properties: Properties) -> str:
    """A properties file has the same escapes as JSON."""
    return "".join(f"{key}={json.dumps(str(value))[1:-1]}\n" for key, value in properties.items())
