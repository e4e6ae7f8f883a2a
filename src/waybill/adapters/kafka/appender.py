"""Acknowledged writes outside any transaction. All who wait share one flush."""

import asyncio
from collections.abc import Sequence
from functools import partial
from typing import Any

from waybill.adapters.kafka.connection import Connection, abandon
from waybill.adapters.kafka.session import Session
from waybill.ports import Write

_DEADLINE_S = 4.0


class Appender:
    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self._session = Session(self._connect, abandon, connection.advice)
        self._writes: list[Write] = []
        self._waiting: list[asyncio.Future[None]] = []
        self._deadline = 0.0
        self._flusher: asyncio.Task[None] | None = None

    async def append(self, writes: Sequence[Write]) -> None:
        loop = asyncio.get_running_loop()
        if not self._waiting:
            self._deadline = loop.time() + _DEADLINE_S
        self._writes += writes
        self._waiting.append(done := loop.create_future())
        if self._flusher is None or self._flusher.done():
            self._flusher = loop.create_task(self._flush())
        await done

    async def aclose(self) -> None:
        if self._flusher:
            await self._flusher
        await self._session.aclose()

    async def _flush(self) -> None:
        while self._waiting:
            writes, waiting = self._writes, self._waiting
            self._writes, self._waiting = [], []
            left = self._deadline - asyncio.get_running_loop().time()
            try:
                await self._session.call(partial(self._send, writes), left)
            except Exception as error:
                for done in waiting:
                    if not done.done():
                        done.set_exception(error)
            else:
                for done in waiting:
                    if not done.done():
                        done.set_result(None)

    def _connect(self) -> Any:
        # With a long linger the sender sleeps until `flush`, and does not contend for the interpreter.
        return self._connection.producer(
            linger_ms=500, max_block_ms=3_000, request_timeout_ms=3_000, delivery_timeout_ms=4_000
        )

    def _send(self, writes: list[Write], producer: Any) -> None:
        send_all(producer, self._connection, writes, _DEADLINE_S)


def send_all(producer: Any, connection: Connection, writes: Sequence[Write], timeout: float) -> list[int]:
    """Every future is checked: `send` can return one that has already failed."""
    sent = [producer.send(connection.name(w.topic), w.value, w.key, partition=w.shard) for w in writes]
    producer.flush(timeout)
    return [future.get(timeout).offset for future in sent]
