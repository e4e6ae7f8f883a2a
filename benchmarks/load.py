"""The load generator: keep-alive connections that each post again as soon as they are answered."""

import asyncio
import time
from collections.abc import Callable, Iterable
from typing import cast

import httptools
import uvloop

from benchmarks.errors import NoFigure
from benchmarks.forms import Forms

CONNECTIONS = 64
_ANSWER_TIMEOUT_S = 30


class _Connection(asyncio.Protocol):
    def __init__(self) -> None:
        self._parser = httptools.HttpResponseParser(self)
        self._next: Callable[[], bytes | None] = lambda: None
        self._posted_at = 0.0
        self.latencies_s: list[float] = []
        self.done: asyncio.Future[str | None] = asyncio.get_running_loop().create_future()

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self.transport = cast(asyncio.Transport, transport)

    def connection_lost(self, exc: Exception | None) -> None:
        self._finish("intake closed a connection")

    def data_received(self, data: bytes) -> None:
        self._parser.feed_data(data)

    def on_message_complete(self) -> None:
        if (status := self._parser.get_status_code()) not in (200, 202):
            self._finish(f"intake answered {status}")
            return
        self.latencies_s.append(time.monotonic() - self._posted_at)
        self._post()

    def start(self, next_request: Callable[[], bytes | None]) -> None:
        self._next = next_request
        self._post()

    def check(self) -> None:
        if time.monotonic() - self._posted_at > _ANSWER_TIMEOUT_S:
            self._finish(f"intake gave no answer in {_ANSWER_TIMEOUT_S} s")

    def _post(self) -> None:
        if request := self._next():
            self._posted_at = time.monotonic()
            self.transport.write(request)
        else:
            self._finish(None)

    def _finish(self, fault: str | None) -> None:
        if not self.done.done():
            self.done.set_result(fault)
            self.transport.close()


async def _flood(
    ports: list[int], next_request: Callable[[], bytes | None], width: int = CONNECTIONS
) -> list[float]:
    loop = asyncio.get_running_loop()
    connections = [
        (await loop.create_connection(_Connection, "127.0.0.1", ports[index % len(ports)]))[1]
        for index in range(width)
    ]
    for connection in connections:
        connection.start(next_request)
    while (await asyncio.wait([connection.done for connection in connections], timeout=1))[1]:
        for connection in connections:
            connection.check()
    for connection in connections:
        if fault := connection.done.result():
            raise NoFigure(fault)
    return [latency for connection in connections for latency in connection.latencies_s]


def flood_count(ports: list[int], forms: Forms, count: int, connections: int = CONNECTIONS) -> list[float]:
    """Posts `count` forms, and returns the seconds each took to be acknowledged."""
    last = forms.issued + count
    return uvloop.run(
        _flood(ports, lambda: forms.next_request() if forms.issued < last else None, connections)
    )


def flood_with(ports: list[int], requests: Iterable[bytes]) -> list[float]:
    remaining = iter(requests)
    return uvloop.run(_flood(ports, lambda: next(remaining, None)))


def flood_for(ports: list[int], forms: Forms, seconds: float) -> list[float]:
    end = time.monotonic() + seconds
    return uvloop.run(_flood(ports, lambda: forms.next_request() if time.monotonic() < end else None))
