"""Acknowledged writes outside any transaction. All who wait share one flush."""

import asyncio
from collections.abc import Sequence
from functools import partial
from typing import Any

from waybill.adapters.kafka.connection import Connection
from waybill.adapters.kafka.rights import Right
from waybill.adapters.kafka.session import Session
from waybill.ports import Write

_DEADLINE_S = 4


class Appender:
    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self._session = Session(self._connect, _close, connection, Right.WRITE)
        self._writes: list[Write] = []
        self._waiting: list[asyncio.Future[list[int]]] = []
        self._deadline = 0.0
        self._flusher: asyncio.Task[None] | None = None

    async def append(self, writes: Sequence[Write]) -> list[int]:
        loop = asyncio.get_running_loop()
        if not self._waiting:
            self._deadline = loop.time() + _DEADLINE_S
            if self._flusher is None or self._flusher.done():
                self._flusher = loop.create_task(self._flush())
        first = len(self._writes)
        self._writes += writes
        done: asyncio.Future[list[int]] = loop.create_future()
        self._waiting.append(done)
        return (await done)[first : first + len(writes)]

    async def aclose(self) -> None:
        if self._flusher:
            await self._flusher
        await self._session.aclose()

    async def _flush(self) -> None:
        loop = asyncio.get_running_loop()
        while self._waiting:
            writes, waiting = self._writes, self._waiting
            self._writes, self._waiting = [], []
            try:
                offsets = await self._session.call(partial(self._send, writes), self._deadline - loop.time())
            except Exception as error:
                for done in waiting:
                    if not done.done():
                        done.set_exception(error)
            else:
                for done in waiting:
                    if not done.done():
                        done.set_result(offsets)

    def _connect(self) -> Any:
        return self._connection.producer(
            linger_ms=500,  # `flush` ends the wait, and then every partition's records go in one request
            retry_backoff_ms=20,
            request_timeout_ms=3_000,
            delivery_timeout_ms=_DEADLINE_S * 1_000,
            max_block_ms=_DEADLINE_S * 1_000,
        )

    def _send(self, writes: list[Write], producer: Any) -> list[int]:
        return self._connection.send(producer, writes, _DEADLINE_S)


def _close(producer: Any) -> None:
    """`close` flushes first, and closes nothing if that times out. By this time every record has expired."""
    producer.close(timeout=2 * _DEADLINE_S)
