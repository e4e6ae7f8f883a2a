"""A shard's transactions, under its own `transactional.id`."""

from collections.abc import Sequence
from functools import partial
from typing import Any

from kafka.errors import KafkaTimeoutError

from waybill.adapters.kafka.connection import Connection
from waybill.adapters.kafka.rights import Right
from waybill.adapters.kafka.session import Session
from waybill.errors import UnavailableError
from waybill.ports import Write

_DEADLINE_S = 10


class KafkaTransactor:
    """Good for one epoch. In the transaction protocol that kafka-python speaks, a delayed commit can
    land in the producer's next transaction, so nothing follows a failure."""

    def __init__(self, connection: Connection, shard: int) -> None:
        self._connection = connection
        self._shard = shard
        self._session = Session(self._connect, _abandon, connection, Right.WRITE)
        self._usable = False

    async def fence(self) -> None:
        await self._session.call(lambda producer: producer.init_transactions(), _DEADLINE_S)
        self._usable = True

    async def commit(self, writes: Sequence[Write]) -> list[int]:
        if not self._usable:
            raise UnavailableError("This shard's last transaction failed, so it must be taken again.")
        self._usable = False
        offsets = await self._session.call(partial(self._commit, writes), _DEADLINE_S)
        self._usable = True
        return offsets

    async def aclose(self) -> None:
        self._usable = False
        self._session.drop()

    def _connect(self) -> Any:
        return self._connection.producer(
            transactional_id=self._connection.name(f"shard-{self._shard}"),
            transaction_timeout_ms=20_000,
            # A transaction is refused until the markers of the last one are written, and then retried.
            retry_backoff_ms=2,
            linger_ms=500,
            max_block_ms=_DEADLINE_S * 1_000,
            request_timeout_ms=5_000,
        )

    def _commit(self, writes: Sequence[Write], producer: Any) -> list[int]:
        producer.begin_transaction()
        sent = [
            producer.send(self._connection.name(w.topic), w.value, w.key, partition=w.shard) for w in writes
        ]
        producer.flush(_DEADLINE_S)
        # `send` can return a future that has already failed, and the commit would then go on without it.
        offsets = [future.get(_DEADLINE_S).offset for future in sent]
        # `commit_transaction` is these two lines and a wait that never ends if the broker is down.
        committed = producer._transaction_manager.begin_commit()
        producer._sender.wakeup()
        if not committed.wait(_DEADLINE_S * 1_000):
            raise KafkaTimeoutError
        return offsets


def _abandon(producer: Any) -> None:
    """`close` alone flushes first, and raises before it closes anything if that times out."""
    producer._sender.force_close()
    producer._sender.join(5)
    producer.close(timeout=0)
