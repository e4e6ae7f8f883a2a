"""An event loop on virtual time, and the processes that share it."""

import asyncio
import contextvars
import functools
import heapq
from itertools import count
from math import ceil

_CURRENT = contextvars.ContextVar("process", default=None)
_TURN_US = 10  # so that time passes even for code that never waits
_MOST_TURNS = 500_000
_NAP_S = 0.9


class Loop(asyncio.BaseEventLoop):
    """Jumps to the next timer when nothing is ready, and runs nothing of a frozen process."""

    def __init__(self):
        super().__init__()
        self.microseconds = 0
        self.turns = 0
        self._timers = []
        self._order = count()
        self._naps = None

    def time(self):
        return self.microseconds / 1e6

    def call_at(self, when, callback, *args, context=None):
        timer = asyncio.TimerHandle(when, callback, args, self, context)
        if self._naps is not None and _CURRENT.get() and when - self.time() > _NAP_S:
            self._naps.append(timer)
        else:
            self._schedule(timer)
        return timer

    def create_task(self, coro, *, name=None, context=None):
        task = super().create_task(coro, name=name, context=context)
        if process := _CURRENT.get() if context is None else context.get(_CURRENT):
            process.tasks[task] = None
            task.add_done_callback(process.tasks.pop, context=contextvars.Context())
        return task

    async def doze(self, seconds, wakings=8):
        """Makes days cheap: a process's long timers fire only at a few wakings. Like a machine under
        load, this makes timers late and never early."""
        self._naps = []
        try:
            for _ in range(wakings):
                await asyncio.sleep(seconds / wakings)
                while self._naps:
                    self._schedule(self._naps.pop(0))
        finally:
            naps, self._naps = self._naps, None
            for timer in naps:
                self._schedule(timer)

    def _schedule(self, timer):
        heapq.heappush(self._timers, (ceil(timer.when() * 1e6), next(self._order), timer))

    def _run_once(self):
        self.turns += 1
        if self.turns == _MOST_TURNS:
            raise AssertionError("something spins without waiting")
        self.microseconds += _TURN_US
        timers, ready = self._timers, self._ready
        while timers and (not ready or timers[0][0] <= self.microseconds):
            at, _, timer = heapq.heappop(timers)
            if not timer.cancelled():
                self.microseconds = max(self.microseconds, at)
                ready.append(timer)
        assert ready or self._stopping, "everything waits, and no timer is set"
        for _ in range(len(ready)):
            handle = ready.popleft()
            process = handle._context.get(_CURRENT)
            if process and process.frozen:
                process.held.append(handle)
            elif not handle.cancelled():
                handle._run()

    def _write_to_self(self):
        pass

    def _asyncgen_finalizer_hook(self, generator):
        """The garbage collector's timing must not reach the run."""


class Process:
    """Tasks that are killed and frozen together. Every call to a port passes `step` before and after
    its effect, which is where a `trap` can spring."""

    def __init__(self, name):
        self.name = name
        self.dead = self.frozen = self.cut_off = False
        self.tasks = {}
        self.held = []
        self.trap = None
        self.last_mishap = -1.0

    def spawn(self, coro):
        context = contextvars.Context()
        context.run(_CURRENT.set, self)
        return asyncio.get_running_loop().create_task(coro, context=context)

    async def step(self, name, seconds=0.0):
        if self.trap and not self.dead:
            self.trap(name)
        if seconds or self.frozen:
            await asyncio.sleep(seconds)
        if self.dead:
            raise asyncio.CancelledError

    def mishap(self):
        self.last_mishap = asyncio.get_running_loop().time()

    def kill(self):
        """Its tasks unwind, but no port does anything for them."""
        self.dead = True
        self.mishap()
        self.thaw()
        for task in self.tasks:
            task.cancel()

    def thaw(self):
        self.frozen = False
        asyncio.get_running_loop()._ready.extend(self.held)
        self.held = []


def outside(coro):
    """A task that belongs to no process, whoever starts it."""
    return asyncio.get_running_loop().create_task(coro, context=contextvars.Context())


def later(seconds, action, *args):
    return asyncio.get_running_loop().call_later(seconds, action, *args, context=contextvars.Context())


def run(coro):
    errors = []
    with asyncio.Runner(loop_factory=Loop) as runner:
        runner.get_loop().set_exception_handler(lambda _, about: "handle" in about and errors.append(about))
        result = runner.run(coro)
    if errors:
        raise errors[0]["exception"]
    return result


def simulated(test):
    """Runs an async test on virtual time."""

    @functools.wraps(test)
    def on_virtual_time(*args, **kwargs):
        run(test(*args, **kwargs))

    return on_virtual_time
