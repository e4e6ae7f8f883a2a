"""The topics and ACLs that a site's settings need."""

from typing import NamedTuple

from waybill.adapters.kafka import topic_settings
from waybill.adapters.kafka.connection import Connection, external
from waybill.adapters.kafka.layout import default_shards
from waybill.adapters.kafka.rights import Right
from waybill.config.settings import Settings
from waybill.schemas import topics


class Topic(NamedTuple):
    name: str
    partitions: int
    replicas: int
    configs: dict[str, str]


class Acl(NamedTuple):
    principal: str
    resource: str
    pattern: str
    name: str
    operations: list[Right]


def needed_topics(settings: Settings, replicas: int) -> list[Topic]:
    kafka, connection = settings.kafka, Connection(settings.kafka, settings.data_dir)
    shards = kafka.partitions or default_shards(connection.embedded)
    on_a_cluster = kafka.model_copy(update={"bootstrap_servers": "any"})
    feed = [topics.FEED, external(settings.feed.topic)] if settings.feed.topic else []
    keys = [topics.SENDER_KEYS] if settings.senders else []
    return [
        Topic(
            connection.name(topic),
            topic_settings.partitions_of(topic, shards),
            replicas,
            topic_settings.preferred(topic, replicas, on_a_cluster),
        )
        for topic in (*topics.everything(settings.queues), *feed, *keys)
    ]


def needed_acls(settings: Settings, principal: str) -> list[Acl]:
    """For topics that are already made, so without `Create`."""
    prefix = settings.kafka.topic_prefix
    pattern = ("prefixed", prefix) if prefix else ("literal", "*")
    feed = [Acl(principal, "topic", "literal", name, [Right.WRITE]) for name in [settings.feed.topic] if name]
    return [
        *feed,
        Acl(principal, "topic", *pattern, [Right.DESCRIBE_CONFIGS, Right.READ, Right.WRITE, Right.DELETE]),
        Acl(principal, "group", *pattern, [Right.READ]),
        Acl(principal, "transactional-id", *pattern, [Right.WRITE]),
    ]
