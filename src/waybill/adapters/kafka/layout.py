"""Making the topics, and refusing any that could lose data."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from kafka.admin import ConfigResource, ConfigResourceType
from kafka.errors import (
    InvalidReplicationFactorError,
    KafkaError,
    RetriableError,
    TopicAlreadyExistsError,
    TopicAuthorizationFailedError,
    UnknownTopicOrPartitionError,
    for_code,
)

from waybill.adapters.kafka import topic_settings
from waybill.adapters.kafka.connection import Connection, is_external
from waybill.adapters.kafka.rights import Right, denied_on_topics, require
from waybill.adapters.kafka.topic_settings import Shape
from waybill.errors import SettingsError
from waybill.schemas import topics


class Layout(NamedTuple):
    shape: Shape
    """That of `requests`, which every later topic copies."""
    doubts: set[str]


def default_shards(embedded: bool) -> int:
    return 2 if embedded else 4


def prepare(connection: Connection, wanted: Sequence[str], admin: Any) -> Layout:
    existing = _shapes(admin)
    shape = _choose_shape(connection, existing.get(connection.name(topics.REQUESTS)), admin)
    if missing := [topic for topic in wanted if connection.name(topic) not in existing]:
        _create(connection, missing, shape, admin)
        existing = _shapes(admin)
    ours = {connection.name(topic): topic for topic in wanted if not is_external(topic)}
    doubts: set[str] = set()
    for name, config in _configs(admin, list(ours)).items():
        if not config or name not in existing:
            require(admin, Right.DESCRIBE_CONFIGS, [name])
            raise UnknownTopicOrPartitionError  # a broker has yet to hear of it
        if faults := list(topic_settings.faults(ours[name], existing[name], config, shape.partitions)):
            raise SettingsError(
                f"The topic {name} is not safe to use: {'; '.join(faults)}. "
                "Change the topic, or choose another kafka.topic_prefix."
            )
        doubts.update(topic_settings.doubts(ours[name], existing[name], config, connection.settings))
    return Layout(shape, doubts)


def _shapes(admin: Any) -> dict[str, Shape]:
    return {
        topic["name"]: Shape(len(partitions), len(partitions[0]["replica_nodes"]))
        for topic in admin.describe_topics()
        if (partitions := topic["partitions"])
    }


def _configs(admin: Any, names: list[str]) -> dict[str, dict[str, str]]:
    resources = [ConfigResource(ConfigResourceType.TOPIC, name) for name in names]
    described = admin.describe_configs(resources, config_filter="all")["topic"] if names else {}
    return {
        name: {key: entry["value"] for key, entry in (described.get(name) or {}).items() if entry["value"]}
        for name in names
    }


def _choose_shape(connection: Connection, existing: Shape | None, admin: Any) -> Shape:
    asked = connection.settings.partitions
    if existing is None:
        brokers = len(admin.describe_cluster()["brokers"])
        return Shape(asked or default_shards(connection.embedded), min(brokers, 3))
    if asked not in (None, existing.partitions):
        raise SettingsError(
            f"kafka.partitions is {asked}, but the topics were made with {existing.partitions}, and that "
            f"cannot change. Set it to {existing.partitions}, or choose another kafka.topic_prefix."
        )
    return existing


def _create(connection: Connection, missing: list[str], shape: Shape, admin: Any) -> None:
    wanted: dict[str, dict[str, Any]] = {
        connection.name(topic): {
            "num_partitions": topic_settings.partitions_of(topic, shape.partitions),
            "replication_factor": shape.replicas,
            "configs": topic_settings.preferred(topic, shape.replicas, connection.settings),
        }
        for topic in missing
    }
    require(admin, Right.DESCRIBE, wanted)
    if refused := _refusals(admin, wanted):
        again = {
            name: wanted[name] | {"configs": topic_settings.least(wanted[name]["configs"])}
            for name in refused
        }
        refused = _refusals(admin, again)
    if refused:
        name, reason = min(refused.items())
        raise SettingsError(
            f"Kafka refused to make the topic {name}: {reason.rstrip('.')}. Have its administrator allow "
            "that, or make the topics that `waybill topics` prints."
        )
    admin.wait_for_topics(wanted, timeout_ms=30_000)


def _refusals(admin: Any, wanted: dict[str, Any]) -> dict[str, str]:
    """Makes the topics, and gives the cluster's reason for each that it will not have."""
    refused = {}
    for result in admin.create_topics(wanted, raise_errors=False)["topics"]:
        error = for_code(result["error_code"])
        if issubclass(error, RetriableError):
            raise error
        if error is InvalidReplicationFactorError:
            raise KafkaError  # a broker is down or stalled, since we ask for no more than there were
        if error is TopicAuthorizationFailedError:
            raise denied_on_topics(Right.CREATE, [result["name"]])
        if result["error_code"] and error is not TopicAlreadyExistsError:
            refused[result["name"]] = result["error_message"] or error.__name__
    return refused
