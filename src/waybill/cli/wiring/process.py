"""What every long-running role does alike: its log lines, its event loop and its signals."""

import asyncio
import gc
import logging
import signal
import sys
from collections.abc import Awaitable, Callable, Coroutine
from contextlib import suppress
from typing import Any

import structlog
import uvloop

from waybill.errors import WaybillError

_COLLECT_S = 60

logger = structlog.get_logger()


def run_role(main: Callable[[], Coroutine[Any, Any, None]], role: str = "") -> None:
    # A thread that talks to Kafka waits this long for the interpreter at each step of a round trip.
    sys.setswitchinterval(0.001)
    # Batches make many short-lived objects, and at the default the collector would keep passing over them.
    gc.freeze()
    gc.set_threshold(50_000, 10, 10)
    configure_logging(role)
    uvloop.run(_collecting(main))


async def _collecting(main: Callable[[], Coroutine[Any, Any, None]]) -> None:
    """Under light traffic that threshold is hours away, and each outage leaves its Kafka clients behind."""
    loop = asyncio.get_running_loop()

    def collect() -> None:
        gc.collect()
        loop.call_later(_COLLECT_S, collect)

    loop.call_later(_COLLECT_S, collect)
    await main()


def configure_logging(role: str = "") -> None:
    """JSON lines on standard error, or plain ones at a terminal. Neither shows a local variable."""
    plain = structlog.dev.ConsoleRenderer(exception_formatter=structlog.dev.plain_traceback)
    structlog.configure(
        processors=[
            lambda _logger, _method, line: {"role": role, **line} if role else line,
            structlog.processors.add_log_level,
            structlog.processors.TimeStamper(fmt="iso", utc=True),
            *(
                [plain]
                if sys.stderr.isatty()
                else [structlog.processors.format_exc_info, structlog.processors.JSONRenderer()]
            ),
        ],
        wrapper_class=structlog.make_filtering_bound_logger(logging.INFO),
        logger_factory=lambda *_: _Lines(sys.stderr),
    )


class _Lines(structlog.WriteLogger):
    def msg(self, message: str) -> None:
        """On a full disk, an error from logging would stop the very alert that says so."""
        with suppress(OSError):
            super().msg(message)

    info = warning = error = critical = exception = msg


def on_signals(*, stop: Callable[[], None], reload: Callable[[], Awaitable[None]]) -> None:
    """Reloads run one at a time. One that raises `WaybillError` must have left the old settings in force."""
    loop, one_at_a_time = asyncio.get_running_loop(), asyncio.Lock()
    reloads: set[asyncio.Task[None]] = set()

    async def try_reload() -> None:
        async with one_at_a_time:
            try:
                await reload()
            except WaybillError as error:
                logger.error("reload_refused", cause=str(error))
            except Exception:
                logger.exception("reload_failed")
            else:
                logger.info("reloaded")

    def hang_up() -> None:
        reloads.add(task := loop.create_task(try_reload()))
        task.add_done_callback(reloads.discard)

    loop.add_signal_handler(signal.SIGHUP, hang_up)
    for number in (signal.SIGTERM, signal.SIGINT):
        loop.add_signal_handler(number, stop)


async def until_stopped(stopped: asyncio.Event, *tasks: asyncio.Task[None]) -> None:
    """Raises what a task raised, if one ends first."""
    waiting = asyncio.create_task(stopped.wait())
    ended, running = await asyncio.wait([waiting, *tasks], return_when=asyncio.FIRST_COMPLETED)
    for task in running:
        task.cancel()
    for task in ended:
        task.result()
