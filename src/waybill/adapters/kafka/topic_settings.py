"""The settings that each topic is made with, and what is wrong with those that a cluster reports."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

from waybill.adapters.kafka.connection import is_external
from waybill.config.kafka import KafkaSettings
from waybill.config.values import format_duration
from waybill.schemas import topics

_MIB = 1024 * 1024
_UNCLEAN = "unclean.leader.election.enable"
_LONGEST_SEGMENT_MS = 4 * 3_600_000
"""Deleted content leaves the disk within three times this, which keeps an erasure within its day."""


class Shape(NamedTuple):
    partitions: int
    replicas: int


def partitions_of(topic: str, shards: int) -> int:
    return 1 if topic == topics.CONTROL else shards


def preferred(topic: str, replicas: int, kafka: KafkaSettings) -> dict[str, str]:
    config = {"max.message.bytes": str(topics.MAX_RECORD_BYTES), _UNCLEAN: "false"}
    config |= (
        {"min.insync.replicas": "2"} if replicas >= 3 else {"min.insync.replicas": "1", "flush.messages": "1"}
    )
    if is_external(topic):  # how long it is kept is for its readers to say
        return config
    config |= _keeping(topic) | {"message.timestamp.type": "LogAppendTime"}
    if topic != topics.EVENTS:
        config["segment.ms"] = str(kafka.segment_age)
        if not kafka.bootstrap_servers:
            config["segment.bytes"] = str((16 if topic == topics.CONTROL else 256) * _MIB)
    return config


def least(config: Mapping[str, str]) -> dict[str, str]:
    """For a cluster whose policy refuses those. What it then reports is judged as any other's is."""
    kept = {key: value for key, value in config.items() if key != _UNCLEAN}
    if "segment.ms" in kept:
        kept["segment.ms"] = str(max(int(kept["segment.ms"]), _LONGEST_SEGMENT_MS))
    return kept


def faults(topic: str, shape: Shape, config: Mapping[str, str], shards: int) -> Iterator[str]:
    """Each could lose data. A setting that the cluster does not report is left to `doubts`."""
    if shape.partitions != (needed := partitions_of(topic, shards)):
        yield f"it has {shape.partitions} partitions and needs {needed}"
    for key, value in (_keeping(topic) | {_UNCLEAN: "false"}).items():
        if config.get(key, value) != value:
            yield f"{key} is {config[key]} and must be {value}"
    if int(config.get("max.message.bytes", topics.MAX_RECORD_BYTES)) < topics.MAX_RECORD_BYTES:
        yield f"max.message.bytes must be at least {topics.MAX_RECORD_BYTES}"
    copies = min(shape.replicas, int(config.get("min.insync.replicas", 2)))
    if copies < 2 and config.get("flush.messages", "1") != "1":
        yield "it needs either min.insync.replicas=2 with enough replicas, or flush.messages=1"


def doubts(topic: str, shape: Shape, config: Mapping[str, str], kafka: KafkaSettings) -> Iterator[str]:
    """What could not be verified, and what would delay a deletion. Neither is a reason to refuse forms."""
    durability = "min.insync.replicas" if shape.replicas > 1 else "flush.messages"
    for key in (*_keeping(topic), _UNCLEAN, "max.message.bytes", durability):
        if key not in config:
            yield f"Kafka does not report {key}, so it could not be verified."
    longest = max(kafka.segment_age, _LONGEST_SEGMENT_MS)
    if topic not in (topics.EVENTS, topics.CONTROL) and int(config.get("segment.ms", 0)) > longest:
        age = format_duration(int(config["segment.ms"]))
        yield f"segment.ms is {age}, so erased content can stay that long on the brokers' disks."


def _keeping(topic: str) -> dict[str, str]:
    if topic == topics.CONTROL:
        return {"cleanup.policy": "compact"}
    return {"cleanup.policy": "delete", "retention.ms": "-1", "retention.bytes": "-1"}
