"""Making the topics, and refusing any that could lose data."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from kafka.admin import ConfigResource, ConfigResourceType
from kafka.errors import (
    InvalidReplicationFactorError,
    KafkaError,
    RetriableError,
    TopicAlreadyExistsError,
    TopicAuthorizationFailedError,
    for_code,
)

from waybill.adapters.kafka.connection import Connection
from waybill.adapters.kafka.rights import Right, denied_on_topics, require
from waybill.errors import SettingsError
from waybill.schemas import topics

_MIB = 1024 * 1024
_FOR_ANY_PRODUCER = {"compression.type": "uncompressed"}
"""The broker unpacks what others compress. A batch in a codec that we lack would stop its partition."""


class Shape(NamedTuple):
    partitions: int
    replicas: int


def prepare(connection: Connection, wanted: Sequence[str], admin: Any) -> Shape:
    """Gives the shape of `requests`, which every later topic copies."""
    existing = _shapes(admin)
    shape = _choose_shape(connection, existing.get(connection.name(topics.REQUESTS)), admin)
    missing = {
        connection.name(topic): _specification(connection, topic, shape)
        for topic in wanted
        if connection.name(topic) not in existing
    }
    if missing:
        _create(admin, missing)
        existing = _shapes(admin)
    resources = [ConfigResource(ConfigResourceType.TOPIC, connection.name(topic)) for topic in wanted]
    described = admin.describe_configs(resources, config_filter="all")["topic"]
    for topic in wanted:
        name = connection.name(topic)
        if not described.get(name) or name not in existing:
            require(admin, Right.DESCRIBE_CONFIGS, [name])
            raise KafkaError  # a broker has yet to hear of it
        config = {key: entry["value"] for key, entry in described[name].items()}
        if faults := list(_faults(topic, existing[name], config, shape.partitions)):
            raise SettingsError(
                f"The topic {name} is not safe to use: {'; '.join(faults)}. "
                "Change the topic, or choose another kafka.topic_prefix."
            )
    return shape


def _shapes(admin: Any) -> dict[str, Shape]:
    return {
        topic["name"]: Shape(len(partitions), len(partitions[0]["replica_nodes"]))
        for topic in admin.describe_topics()
        if (partitions := topic["partitions"])
    }


def _choose_shape(connection: Connection, existing: Shape | None, admin: Any) -> Shape:
    asked = connection.settings.partitions
    if existing is None:
        brokers = len(admin.describe_cluster()["brokers"])
        return Shape(asked or (2 if connection.embedded else 4), min(brokers, 3))
    if asked not in (None, existing.partitions):
        raise SettingsError(
            f"kafka.partitions is {asked}, but the topics were made with {existing.partitions}, and that "
            f"cannot change. Set it to {existing.partitions}, or choose another kafka.topic_prefix."
        )
    return existing


def _specification(connection: Connection, topic: str, shape: Shape) -> dict[str, Any]:
    config: dict[str, object] = {
        "cleanup.policy": _policy(topic),
        "retention.ms": -1,
        "retention.bytes": -1,
        "max.message.bytes": topics.MAX_RECORD_BYTES,
        "message.timestamp.type": "LogAppendTime",
        "unclean.leader.election.enable": "false",
        "min.insync.replicas": 2 if shape.replicas >= 3 else 1,
    }
    if shape.replicas < 3:
        config["flush.messages"] = 1
    if topic == topics.REQUESTS:
        config |= _FOR_ANY_PRODUCER
    if topic != topics.EVENTS:
        config["segment.ms"] = connection.settings.segment_age
        config["segment.bytes"] = 16 * _MIB if topic == topics.CONTROL else 256 * _MIB
    return {
        "num_partitions": 1 if topic == topics.CONTROL else shape.partitions,
        "replication_factor": shape.replicas,
        "configs": {key: str(value) for key, value in config.items()},
    }


def _policy(topic: str) -> str:
    return "compact" if topic == topics.CONTROL else "delete"


def _create(admin: Any, missing: dict[str, Any]) -> None:
    require(admin, Right.DESCRIBE, missing)
    for result in admin.create_topics(missing, raise_errors=False)["topics"]:
        error = for_code(result["error_code"])
        if issubclass(error, RetriableError):
            raise error
        if error is InvalidReplicationFactorError:
            raise KafkaError  # a broker is down or stalled, since we ask for no more than there were
        if error is TopicAuthorizationFailedError:
            raise denied_on_topics(Right.CREATE, [result["name"]])
        if result["error_code"] and error is not TopicAlreadyExistsError:
            raise SettingsError(
                f"Kafka refused to make the topic {result['name']}: {result['error_message']}"
            )
    admin.wait_for_topics(missing, timeout_ms=30_000)


def _faults(topic: str, shape: Shape, config: dict[str, str], shards: int) -> Iterator[str]:
    partitions = 1 if topic == topics.CONTROL else shards
    if shape.partitions != partitions:
        yield f"it has {shape.partitions} partitions and needs {partitions}"
    required = {"cleanup.policy": _policy(topic), "unclean.leader.election.enable": "false"}
    if topic != topics.CONTROL:
        required |= {"retention.ms": "-1", "retention.bytes": "-1"}
    if topic == topics.REQUESTS:
        required |= _FOR_ANY_PRODUCER
    for key, value in required.items():
        if config[key] != value:
            yield f"{key} is {config[key]} and must be {value}"
    if int(config["max.message.bytes"]) < topics.MAX_RECORD_BYTES:
        yield f"max.message.bytes must be at least {topics.MAX_RECORD_BYTES}"
    if min(shape.replicas, int(config["min.insync.replicas"])) < 2 and config["flush.messages"] != "1":
        yield "it needs either min.insync.replicas=2 with enough replicas, or flush.messages=1"
