"""Naming the right that Kafka denies. Its errors name the kind of resource at most, never the operation."""

import re
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from enum import StrEnum
from typing import Any

from kafka.errors import (
    BrokerResponseError,
    ClusterAuthorizationFailedError,
    GroupAuthorizationFailedError,
    KafkaError,
    TopicAuthorizationFailedError,
    TransactionalIdAuthorizationFailedError,
    for_code,
)

from waybill.errors import DeniedError


class Right(StrEnum):
    """As `kafka-acls --operation` spells them."""

    READ = "Read"
    WRITE = "Write"
    CREATE = "Create"
    DELETE = "Delete"
    DESCRIBE = "Describe"
    DESCRIBE_CONFIGS = "DescribeConfigs"


def denied(right: str, resource: str) -> DeniedError:
    return DeniedError(
        f"Kafka denies the right {right} on {resource}. Grant it to the user under [kafka]; "
        "`waybill topics` prints all that Waybill needs."
    )


def denied_on_topics(right: Right, names: Collection[str]) -> DeniedError:
    return denied(right, f"the topic {min(names)}" + (" and others" if len(names) > 1 else ""))


def cause_of(error: Exception) -> Exception:
    """Once a producer has failed, its calls raise a bare `KafkaError` that holds the first error or quotes it."""
    if type(error) is not KafkaError:
        return error
    held = next((each for each in error.args if isinstance(each, Exception)), None)
    quoted = re.search(r"\[Error (\d+)\]", str(error))
    return cause_of(held) if held else for_code(int(quoted[1]))() if quoted else error


def denial_of(error: Exception, right: Right, prefix: str, group: str) -> DeniedError | None:
    """`right` is the one that the failed call needs."""
    match error:
        case TopicAuthorizationFailedError(args=[set(names)]):
            return denied_on_topics(right, names)
        case TopicAuthorizationFailedError(args=[str(name)]):
            return denied_on_topics(right, [name])
        case TopicAuthorizationFailedError():
            return denied(right, f"the topics under {prefix}")
        case GroupAuthorizationFailedError():
            return denied(right, f"the consumer group {group}")
        case TransactionalIdAuthorizationFailedError():
            return denied(Right.WRITE, f"the transactional ids {prefix}*")
        case ClusterAuthorizationFailedError() if right == Right.WRITE:
            # A producer gets its id only if it may write to some topic.
            return denied(right, f"the topics under {prefix} (or, before Kafka 2.8, IdempotentWrite)")
        case ClusterAuthorizationFailedError():
            return denied(right, "the cluster")
        case _:
            return None


def require(admin: Any, right: Right, names: Collection[str]) -> None:
    """Asks the broker what this user may do. A topic that it may not describe looks like one that is missing."""
    described = admin.describe_topics(list(names))
    if hidden := [t["name"] for t in described if t["error_code"] == TopicAuthorizationFailedError.errno]:
        raise denied_on_topics(Right.DESCRIBE, hidden)
    existing = [topic for topic in described if not topic["error_code"]]
    if lacking := [t["name"] for t in existing if right.name not in t["authorized_operations"]]:
        raise denied_on_topics(right, lacking)


@contextmanager
def needing(admin: Any, right: Right, partitions: Collection[Any]) -> Iterator[None]:
    """For an admin call, which reports a denial as an unknown partition or as a list of errors in prose."""
    try:
        yield
    except BrokerResponseError:
        require(admin, right, {partition.topic for partition in partitions})
        raise
