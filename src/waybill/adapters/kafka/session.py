"""One blocking kafka-python client, made safe to await."""

import asyncio
import logging
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import contextmanager, suppress
from queue import SimpleQueue
from typing import Any, TypeVar

from kafka.errors import KafkaError

from waybill.adapters.kafka.connection import Connection
from waybill.adapters.kafka.rights import Right
from waybill.errors import UnavailableError

T = TypeVar("T")
_Job = tuple[Callable[[Any], Any], Future[Any]]

# Its debug lines quote records, and its errors come many times a second during an outage.
logging.getLogger("kafka").setLevel(logging.CRITICAL + 1)


class Session:
    """Runs calls in order on a thread of its own, each under a deadline.

    After any error or timeout the client is in an unknown state, so it is closed, and the next call
    makes another. The thread is a daemon: a call that never returns cannot keep the process alive.
    """

    def __init__(
        self, connect: Callable[[], Any], close: Callable[[Any], None], connection: Connection, right: Right
    ) -> None:
        """`right` is the one that its calls need, and so the one to name when Kafka denies a call."""
        self._connect = connect
        self._close = close
        self._connection = connection
        self._right = right
        self._running: tuple[SimpleQueue[_Job | None], Future[None]] | None = None

    async def call(self, job: Callable[[Any], T], timeout: float) -> T:
        self._running = self._running or self._start()
        result: Future[T] = Future()
        self._running[0].put((job, result))
        with self.dropped_on_error():
            async with asyncio.timeout(timeout):
                return await asyncio.wrap_future(result)

    @contextmanager
    def dropped_on_error(self) -> Iterator[None]:
        running = self._running
        try:
            yield
        except (KafkaError, OSError, UnavailableError) as error:
            if self._running is running:
                self.drop()
            if isinstance(error, UnavailableError):
                raise
            raise self._connection.explain(error, self._right) from None

    def drop(self) -> None:
        if self._running:
            self._running[0].put(None)
            self._running = None

    async def aclose(self, timeout: float = 2) -> None:
        """Like `drop`, but gives the client a moment to say goodbye."""
        if running := self._running:
            self.drop()
            with suppress(TimeoutError):
                await asyncio.wait_for(asyncio.wrap_future(running[1]), timeout)

    def _start(self) -> tuple[SimpleQueue[_Job | None], Future[None]]:
        jobs: SimpleQueue[_Job | None] = SimpleQueue()
        ended: Future[None] = Future()
        ended.set_running_or_notify_cancel()
        threading.Thread(target=self._serve, args=(jobs, ended), name="kafka", daemon=True).start()
        return jobs, ended

    def _serve(self, jobs: SimpleQueue[_Job | None], ended: Future[None]) -> None:
        client = None
        for job, result in iter(jobs.get, None):
            if result.set_running_or_notify_cancel():
                try:
                    client = client or self._connect()
                    result.set_result(job(client))
                except Exception as error:
                    result.set_exception(error)
        if client is not None:
            with suppress(KafkaError, OSError):  # its caller has had the error that broke it
                self._close(client)
        ended.set_result(None)
