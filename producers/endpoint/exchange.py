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


class Allowance:
    """The memory that requests in flight share, and the time that each may keep the listener waiting."""

    def __init__(self, timeout_s: float) -> None:
        self.free = SHARED_BYTES
        self.timeout_s = timeout_s
        self.deadlines: dict[asyncio.Task[Any], float] = {}

    async def enforce(self) -> None:
        """Cancels the reads that are late. One sweep costs far less than a timer for each read."""
        while True:
            await asyncio.sleep(min(self.timeout_s / 4, 1))
            now = monotonic()
            for task in [task for task, deadline in self.deadlines.items() if deadline < now]:
                del self.deadlines[task]
                task.cancel()


class Exchange:
    def __init__(self, scope: Any, protocol: Any, allowance: Allowance) -> None:
        self.scope = scope
        self.headers = scope.headers  # a copy each time that it is asked for
        self.header = header = self.headers.get
        self.length = int(header("content-length") or 0)
        self.unread = bool(self.length or header("transfer-encoding"))
        self.received = 0
        self.cors: Headers = ()
        self._protocol = protocol
        self._reader: Any = None
        self._allowance = allowance
        self._held = 0
        self._began = monotonic()

    async def read(self) -> bytes:
        """The next part of the body, while it is `unread`. After a `Problem` no more can be read."""
        self._reader = self._reader or self._protocol.reader()
        task: Any = asyncio.current_task()
        deadlines, due = self._allowance.deadlines, self._began + self.received / MIN_BYTES_PER_SECOND
        deadlines[task] = min(due, monotonic()) + self._allowance.timeout_s
        self.unread = False
        try:
            chunk, ended = await self._reader.read()
        except asyncio.CancelledError:
            if task in deadlines or task.uncancel():
                raise
            detail = "The form arrived too slowly. Check your connection, and send it again."
            raise Problem(408, detail, headers=[("connection", "close")]) from None
        except (RSGIReadError, RSGIProtocolClosed):
            raise Problem(400, "The request broke off before its end. Send it again.") from None
        finally:
            deadlines.pop(task, None)
        self.received += len(chunk)
        self.unread = not (ended or 0 < self.length == self.received)
        return chunk  # type: ignore[no-any-return]

    def hold(self, size: int) -> None:
        """Says how many bytes of the body are now in memory."""
        more = size - OWN_BYTES - self._held
        if more > 0:
            if more > self._allowance.free:
                raise unavailable()
            self._allowance.free -= more
            self._held += more

    def release(self) -> None:
        self._allowance.free += self._held
        self._held = 0

    def answer(self, status: int, headers: Headers, body: bytes = b"") -> None:
        self._protocol.write_bytes(status, [*headers, *self.cors, *_ALWAYS], body)

    def stream(self, status: int, headers: Headers) -> Any:
        """Starts an answer, and gives the writer of its body."""
        return self._protocol.writer(status, [*headers, *_ALWAYS])

    async def finish(self) -> None:
        """Closing on a client that is still sending resets the connection, and it never sees the answer."""
        if self.unread:
            with suppress(Problem, TimeoutError):
                async with asyncio.timeout(_LINGER_S):
                    while self.unread and self.received < MAX_SKIPPED_BYTES:
                        await self.read()
        # A stalled connection stays open for as long as its reader lives, and a traceback can keep that.
        self._reader = None
