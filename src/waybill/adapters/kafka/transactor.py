"""The transactions of a shard, or of the feed, under its own `transactional.id`."""

from collections.abc import Sequence
from functools import partial
from typing import Any, Self

from waybill.adapters.kafka.connection import Connection
from waybill.adapters.kafka.internals import abandon, commit_within
from waybill.adapters.kafka.rights import Right
from waybill.adapters.kafka.session import Session
from waybill.errors import UnavailableError
from waybill.ports import Write

_DEADLINE_S = 10


def shard_writer(shard: int) -> str:
    return f"shard-{shard}"


class KafkaTransactor:
    """Good for one epoch. In the transaction protocol that kafka-python speaks, a delayed commit can
    land in the producer's next transaction, so nothing follows a failure."""

    def __init__(self, connection: Connection, name: str) -> None:
        self._connection = connection
        self._name = name
        self._session = Session(self._connect, abandon, connection, Right.WRITE)
        self._usable = True

    @classmethod
    async def fenced(cls, connection: Connection, name: str) -> Self:
        """Shuts out every earlier writer of that name, and aborts what they left open."""
        transactor = cls(connection, name)
        try:
            await transactor._session.call(lambda producer: producer.init_transactions(), _DEADLINE_S)
        except BaseException:
            await transactor.aclose()
            raise
        return transactor

    async def commit(self, writes: Sequence[Write]) -> list[int]:
        if not self._usable:
            raise UnavailableError("The last transaction failed, so its writer must start again.")
        self._usable = False
        offsets = await self._session.call(partial(self._commit, writes), _DEADLINE_S)
        self._usable = True
        return offsets

    async def aclose(self) -> None:
        self._usable = False
        self._session.drop()

    def _connect(self) -> Any:
        return self._connection.producer(
            transactional_id=self._connection.name(self._name),
            transaction_timeout_ms=20_000,
            # A transaction is refused until the markers of the last one are written, and then retried.
            retry_backoff_ms=2,
            linger_ms=500,
            max_block_ms=_DEADLINE_S * 1_000,
            request_timeout_ms=5_000,
        )

    def _commit(self, writes: Sequence[Write], producer: Any) -> list[int]:
        producer.begin_transaction()
        offsets = self._connection.send(producer, writes, _DEADLINE_S)
        commit_within(producer, _DEADLINE_S)
        return offsets
