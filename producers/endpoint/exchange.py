"""One request and its answer, within limits of time and memory."""

import asyncio
from contextlib import suppress
from time import monotonic
from typing import Any

from granian.rsgi import RSGIProtocolClosed, RSGIReadError

from waybill.producers.endpoint.problems import Headers, Problem, unavailable

MIN_BYTES_PER_SECOND = 2_000
MAX_SKIPPED_BYTES = 500_000_000
"""How much of a refused body is read and thrown away. A phone's video fits."""
SHARED_BYTES = 96 * 1024 * 1024
OWN_BYTES = 16 * 1024
"""What a request may hold apart from `SHARED_BYTES`, so that large bodies never shut out ordinary forms."""

_LINGER_S = 5
_ALWAYS = (("cache-control", "no-store"), ("x-content-type-options", "nosniff"))


class Memory:
    """What all the requests in flight may hold between them."""

    def __init__(self, free: int = SHARED_BYTES) -> None:
        self.free = free


class Exchange:
    __slots__ = (
        *("_began", "_held", "_memory", "_protocol", "_reader", "_timeout_s"),
        *("cors", "header", "length", "received", "scope", "unread"),
    )

    def __init__(self, scope: Any, protocol: Any, memory: Memory, timeout_s: float) -> None:
        self.scope = scope
        self.header = header = scope.headers.get
        self.length = int(header("content-length") or 0)
        self.unread = bool(self.length or header("transfer-encoding"))
        self.received = 0
        self.cors: Headers = ()
        self._protocol = protocol
        self._reader: Any = None
        self._memory = memory
        self._held = 0
        self._timeout_s = timeout_s
        self._began = monotonic()

    async def read(self) -> bytes:
        """The next part of the body, while it is `unread`. After a `Problem` no more can be read."""
        self._reader = self._reader or self._protocol.reader()
        behind_s = monotonic() - self._began - self.received / MIN_BYTES_PER_SECOND
        self.unread = False
        try:
            async with asyncio.timeout(self._timeout_s - max(behind_s, 0)):
                chunk, ended = await self._reader.read()
        except TimeoutError:
            detail = "The form arrived too slowly. Check your connection, and send it again."
            raise Problem(408, detail, headers=[("connection", "close")]) from None
        except (RSGIReadError, RSGIProtocolClosed):
            raise Problem(400, "The request broke off before its end. Send it again.") from None
        self.received += len(chunk)
        self.unread = not (ended or 0 < self.length == self.received)
        return chunk  # type: ignore[no-any-return]

    def hold(self, size: int) -> None:
        """Says how many bytes of the body are now in memory."""
        more = size - OWN_BYTES - self._held
        if more > 0:
            if more > self._memory.free:
                raise unavailable()
            self._memory.free -= more
            self._held += more

    def release(self) -> None:
        self._memory.free += self._held
        self._held = 0

    def answer(self, status: int, headers: Headers, body: bytes = b"") -> None:
        self._protocol.write_bytes(status, [*headers, *self.cors, *_ALWAYS], body)

    async def linger(self) -> None:
        """Closing on a client that is still sending resets the connection, and it never sees the answer."""
        with suppress(Problem, TimeoutError):
            async with asyncio.timeout(_LINGER_S):
                while self.unread and self.received < MAX_SKIPPED_BYTES:
                    await self.read()
