"""Serving an application on a listen address, inside the running event loop."""

import asyncio
import errno
import socket
import sys
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress
from typing import Any, Literal

from granian.constants import HTTPModes, Interfaces
from granian.http import HTTP1Settings
from granian.net import SocketHolder  # type: ignore[attr-defined]
from granian.server.embed.asyncio import Server

from waybill.config.values import split_listen
from waybill.errors import WaybillError

MAX_REQUESTS = 2_048
MAX_HEADER_BYTES = 32 * 1024

_BACKLOG = 1_024
_GRACE_S = 8
_QUIET_S = 0.1

Application = Callable[..., Awaitable[None]]


@asynccontextmanager
async def serving(
    app: Application,
    listen: str,
    setting: str,
    *,
    interface: Literal["asgi", "rsgi"] = "asgi",
    header_timeout_ms: int = 30_000,
) -> AsyncIterator[int]:
    """Yields the port. On the way out it stops listening, and lets the requests in flight finish.

    `setting` names the address in errors. An ASGI application gets no lifespan events, and must log its
    own exceptions: the server would log their text.
    """
    listener = _listen(listen, setting)
    port = listener.getsockname()[1]
    requests = _InFlight(app)
    server = _Server(
        requests.handle,
        interface=Interfaces.RSGI if interface == "rsgi" else Interfaces.ASGINL,
        http=HTTPModes.http1,
        websockets=False,
        backpressure=MAX_REQUESTS,
        http1_settings=HTTP1Settings(header_read_timeout=header_timeout_ms, max_buffer_size=MAX_HEADER_BYTES),
        log_enabled=False,
    )
    server.listener = listener
    running, owner = asyncio.create_task(server.serve()), asyncio.current_task()

    def ended_early(_: object) -> None:
        """The role would otherwise go on with no listener. Awaiting the server below raises its error."""
        if owner:
            owner.cancel()

    running.add_done_callback(ended_early)
    try:
        yield port
    finally:
        running.remove_done_callback(ended_early)
        server.stop()  # type: ignore[no-untyped-call]
        await running
        await requests.finish()


class _Server(Server):
    """Granian's own socket has `SO_REUSEPORT`, with which a second server would take half the requests."""

    listener: socket.socket

    def _init_shared_socket(self) -> None:
        holder: Any = SocketHolder
        shape = (False, _BACKLOG) if sys.platform == "linux" else (False,)
        self._shd = holder(self.listener.detach(), *shape)


class _InFlight:
    """The embedded server returns from `serve` without waiting for its requests."""

    def __init__(self, app: Application) -> None:
        self._app = app
        self._count = 0

    async def handle(self, *request: Any) -> None:
        self._count += 1
        try:
            await self._app(*request)
        finally:
            self._count -= 1

    async def finish(self) -> None:
        """Another thread takes requests in and writes answers out, so this allows a moment for each."""
        await asyncio.sleep(_QUIET_S)
        with suppress(TimeoutError):
            async with asyncio.timeout(_GRACE_S):
                while self._count:
                    await asyncio.sleep(0.01)
        await asyncio.sleep(_QUIET_S)


def _listen(listen: str, setting: str) -> socket.socket:
    host, port = split_listen(listen)
    six = ":" in host
    try:
        return socket.create_server(
            (host, port),
            family=socket.AF_INET6 if six else socket.AF_INET,
            backlog=_BACKLOG,
            dualstack_ipv6=six and socket.has_dualstack_ipv6(),
        )
    except OSError as error:
        if error.errno == errno.EADDRINUSE:
            raise WaybillError(
                f"Cannot listen on {listen}: the port is in use. Stop what is using it, or change {setting}."
            ) from None
        raise WaybillError(f"Cannot listen on {listen}: {error.strerror}. Change {setting}.") from None
