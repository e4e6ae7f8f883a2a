"""The log, with the calls that only upkeep makes."""

from collections.abc import Collection
from typing import Any

from waybill.adapters.kafka.log import KafkaLog
from waybill.adapters.kafka.rights import Right, require
from waybill.adapters.kafka.transactor import KafkaTransactor, shard_writer
from waybill.schemas.topics import CONTROL
from waybill.upkeep.ports import Replication


class KafkaCluster(KafkaLog):
    async def existing(self) -> dict[str, Replication]:
        prefix = self._connection.name("")

        def describe(admin: Any) -> Any:
            require(admin, Right.DESCRIBE, [self._connection.name(CONTROL)])  # or it would seem to have none
            return admin.describe_topics()

        return {
            topic["name"].removeprefix(prefix): _replication(topic["partitions"])
            for topic in await self._admin.call(describe, 10)
            if topic["name"].startswith(prefix) and topic["partitions"]
        }

    async def delete(self, topics: Collection[str], groups: Collection[str]) -> None:
        def delete(admin: Any) -> None:
            names = list(map(self._connection.name, topics))
            require(admin, Right.DELETE, names)
            admin.delete_topics(names, timeout_ms=20_000)
            admin.delete_groups(list(map(self._connection.name, groups)))

        await self._admin.call(delete, 30)

    async def fence(self, shard: int) -> KafkaTransactor:
        return await self.transactor(shard_writer(shard))


def _replication(partitions: list[dict[str, Any]]) -> Replication:
    return Replication(
        replicas=min(len(partition["replica_nodes"]) for partition in partitions),
        in_sync=min(len(p["isr_nodes"]) if p["leader_id"] >= 0 else 0 for p in partitions),
    )
