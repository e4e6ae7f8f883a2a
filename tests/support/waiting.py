"""Waiting for a condition, never for a length of time."""

import asyncio
import inspect
import time


def wait_until(condition, timeout=60, interval=0.05):
    """Gives the condition's first true value."""
    deadline = time.monotonic() + timeout
    while not (value := condition()):
        assert time.monotonic() < deadline, f"still {value!r} after {timeout} s"
        time.sleep(interval)
    return value


async def eventually(condition, timeout=60, interval=0.02):
    """The same inside an event loop. The condition may be async."""
    loop = asyncio.get_running_loop()
    deadline = loop.time() + timeout
    while True:
        value = condition()
        if value := await value if inspect.isawaitable(value) else value:
            return value
        assert loop.time() < deadline, f"still {value!r} after {timeout} s"
        await asyncio.sleep(interval)
