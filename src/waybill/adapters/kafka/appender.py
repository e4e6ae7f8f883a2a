"""Acknowledged writes outside any transaction. All who wait share one flush."""

import asyncio
from collections.abc import Sequence
from contextlib import suppress

from waybill.adapters.kafka.connection import Connection
from waybill.adapters.kafka.produce import Producing, batches_of
from waybill.adapters.kafka.rights import Right
from waybill.adapters.kafka.session import Session
from waybill.ports import Write

_DEADLINE_S = 4.0


class Appender:
    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self._session = Session(lambda: Producing(connection), Producing.close, connection, Right.WRITE)
        self._producing: Producing | None = None
        self._writes: list[Write] = []
        self._waiting: list[asyncio.Future[None]] = []
        self._deadline = 0.0
        self._flusher: asyncio.Task[None] | None = None

    async def append(self, writes: Sequence[Write]) -> None:
        loop = asyncio.get_running_loop()
        if not self._waiting:
            self._deadline = loop.time() + _DEADLINE_S
            if self._flusher is None or self._flusher.done():
                self._flusher = loop.create_task(self._flush())
        self._writes += writes
        self._waiting.append(done := loop.create_future())
        await done

    async def aclose(self) -> None:
        if self._flusher:
            await self._flusher
        self._producing = None
        await self._session.aclose()

    async def _flush(self) -> None:
        while self._waiting:
            writes, waiting = self._writes, self._waiting
            self._writes, self._waiting = [], []
            try:
                await self._send(writes, self._deadline)
            except Exception as error:
                self._producing = None
                for done in waiting:
                    if not done.done():
                        done.set_exception(error)
            else:
                for done in waiting:
                    if not done.done():
                        done.set_result(None)

    async def _send(self, writes: list[Write], deadline: float) -> None:
        loop = asyncio.get_running_loop()
        outcome: asyncio.Future[Exception | None] = loop.create_future()

        def settle(error: Exception | None) -> None:
            if not outcome.done():
                outcome.set_result(error)

        def done(error: Exception | None) -> None:
            with suppress(RuntimeError):  # the loop has closed
                loop.call_soon_threadsafe(settle, error)

        producing: Producing = self._producing or await self._session.call(
            lambda p: p, deadline - loop.time()
        )
        self._producing = producing
        with self._session.dropped_on_error():
            producing.start(batches_of(writes, self._connection), deadline - loop.time(), done)
            async with asyncio.timeout_at(deadline):
                if error := await outcome:
                    raise error
