"""One request and its answer, within limits of time and memory."""

import asyncio
from collections.abc import Callable
from contextlib import suppress
from heapq import nsmallest
from time import monotonic
from typing import Any

from granian.rsgi import RSGIProtocolClosed, RSGIReadError

from waybill.producers.endpoint.problems import Headers, Problem, unavailable

MIN_BYTES_PER_SECOND = 2_000
MAX_SKIPPED_BYTES = 1_000_000_000
"""How much of a refused body is read and thrown away. A phone's video fits."""
SHARED_BYTES = 96 * 1024 * 1024
OWN_BYTES = 16 * 1024
"""What a request may hold apart from `SHARED_BYTES`, so that large bodies never shut out ordinary forms."""
MOST_WAITING = 1_000
"""Bodies that may keep the listener waiting at once: half of the connections that it serves."""
TOO_SLOW = "REQUEST_TIMEOUT"

_LINGER_S = 5
_STEP_BYTES = 16 * 1024
_STALLED_S = 1.0
"""When room is short, a body that has not grown by a step for this long gives way."""
_ROOM_WAIT_S = 2.5
_ALWAYS = (("cache-control", "no-store"), ("x-content-type-options", "nosniff"))


class Allowance:
    """The memory that requests in flight share, and the time that each may keep the listener waiting."""

    def __init__(self, timeout_s: float) -> None:
        self.free = SHARED_BYTES
        self.timeout_s = timeout_s
        self.deadlines: dict[asyncio.Task[Any], float] = {}
        self.holders: dict[asyncio.Task[Any], float] = {}  # of shared room, by when each body last grew

    async def enforce(self) -> None:
        """Cancels the reads that are late. One sweep costs far less than a timer for each read."""
        while True:
            await asyncio.sleep(min(self.timeout_s / 4, 1))
            now = monotonic()
            for task in [task for task, deadline in self.deadlines.items() if deadline < now]:
                self._cut_off(task)
            excess = len(self.deadlines) - MOST_WAITING
            for task in nsmallest(excess, self.deadlines, key=self.deadlines.__getitem__):
                self._cut_off(task)

    async def make_room(self, has_room: Callable[[], bool]) -> bool:
        """Cuts off stalled bodies, the longest stalled first, until there is room. Waits a little for that."""
        give_up_at = monotonic() + _ROOM_WAIT_S
        while not has_room():
            task: Any = asyncio.current_task()
            if monotonic() > give_up_at or self.holders.keys() <= {task}:
                return False
            await asyncio.sleep(0.002 if self._cut_off_stalled() else 0.05)
            if task in self.holders:
                self.note_growth(task)  # this wait is not its stall
        return True

    def note_growth(self, task: asyncio.Task[Any]) -> None:
        self.holders.pop(task, None)
        self.holders[task] = monotonic()

    def _cut_off_stalled(self) -> bool:
        oldest = next((task for task in self.holders if task in self.deadlines), None)
        if oldest is None or monotonic() - self.holders[oldest] < _STALLED_S:
            return False
        self._cut_off(oldest)
        return True

    def _cut_off(self, task: asyncio.Task[Any]) -> None:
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
        self.timeout_s = allowance.timeout_s
        self.make_room = allowance.make_room
        self._protocol = protocol
        self._reader: Any = None
        self._allowance = allowance
        self._held = 0
        self._stepped_at = 0  # the bytes received when it last counted as growing
        self._began = monotonic()

    async def read(self) -> bytes:
        """The next part of the body, while it is `unread`. After a `Problem` no more can be read."""
        self._reader = self._reader or self._protocol.reader()
        task: Any = asyncio.current_task()
        deadlines, due = self._allowance.deadlines, self._began + self.received / MIN_BYTES_PER_SECOND
        deadlines[task] = deadline = min(due, monotonic()) + self.timeout_s
        self.unread = False
        try:
            chunk, ended = await self._reader.read()
        except asyncio.CancelledError:
            if task in deadlines or task.uncancel():
                raise
            detail = "The form arrived too slowly. Check your connection, and send it again."
            status = 408 if monotonic() > deadline else 503  # it gave way to others before its time was up
            raise Problem(status, detail, code=TOO_SLOW, headers=[("connection", "close")]) from None
        except (RSGIReadError, RSGIProtocolClosed):
            raise Problem(400, "The request broke off before its end. Send it again.") from None
        finally:
            deadlines.pop(task, None)
        self.received += len(chunk)
        self.unread = not (ended or 0 < self.length == self.received)
        return chunk  # type: ignore[no-any-return]

    async def read_all(self, most: int) -> bytes:
        """A body that is of no use in part."""
        body = bytearray()
        while max(len(body), self.length) <= most:
            if not self.unread:
                return bytes(body)
            body += await self.read()
            if not await self.hold(len(body)):
                raise unavailable()
        raise Problem(413, f"The body is larger than {most // 1024:,} KiB.")

    async def hold(self, size: int, *, has_files: bool = False) -> bool:
        """Says how many bytes of the body are now in memory. False if there is no room for them."""
        allowance = self._allowance
        task: Any = asyncio.current_task()
        more = max(size - OWN_BYTES, 0) - self._held
        if not await allowance.make_room(lambda: more <= allowance.free):
            return False
        allowance.free -= more
        self._held += more
        if not (self._held or has_files):
            allowance.holders.pop(task, None)
        elif task not in allowance.holders or self.received >= self._stepped_at + _STEP_BYTES:
            allowance.note_growth(task)
            self._stepped_at = self.received
        return True

    def release(self) -> None:
        if self._stepped_at:
            task: Any = asyncio.current_task()
            self._allowance.holders.pop(task, None)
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
