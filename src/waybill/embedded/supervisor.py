"""Keeps the processes of `waybill up` running, and stops them in order."""

import signal
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field
from typing import Self

import structlog

from waybill.embedded.tether import Tethered
from waybill.errors import SettingsError

_POLL_INTERVAL_S = 0.1
_FIRST_DELAY_S = 0.1
_LONGEST_DELAY_S = 10.0
_HEALTHY_AFTER_S = 30.0

log = structlog.get_logger()


def restart_delay_s(last_delay_s: float, lived_s: float) -> float:
    """Doubles while a child keeps dying young."""
    if lived_s >= _HEALTHY_AFTER_S:
        return _FIRST_DELAY_S
    return min(max(2 * last_delay_s, _FIRST_DELAY_S), _LONGEST_DELAY_S)


@dataclass
class _Child:
    name: str
    launch: Callable[[], Tethered]
    group: str
    reloads: bool
    ended: Callable[[str], None]
    process: Tethered
    started_at: float = field(default_factory=time.monotonic)
    delay_s: float = 0
    restart_at: float | None = None

    def keep_running(self, now: float, starting: bool) -> None:
        if self.restart_at is None:
            if self.process.status is not None:
                self._plan_restart(now, starting)
        elif now >= self.restart_at:
            self._restart(now)

    def _restart(self, now: float) -> None:
        """A machine that cannot start one more process must not cost it the processes that run."""
        try:
            self.process, self.started_at, self.restart_at = self.launch(), now, None
        except OSError as error:
            self.restart_at = now + _LONGEST_DELAY_S
            log.error("process_not_started", name=self.name, cause=error.strerror)
            self.ended(self.name)

    def _plan_restart(self, now: float, starting: bool) -> None:
        status = self.process.end()
        if starting and status == SettingsError.exit_status:
            raise SettingsError(
                f"{self.name} stopped because a setting is wrong; its message is above. "
                "Correct it and start again."
            )
        self.delay_s = restart_delay_s(self.delay_s, now - self.started_at)
        self.restart_at = now + self.delay_s
        log.warning("process_restarting", name=self.name, status=status, delay_s=self.delay_s)
        self.ended(self.name)


class Supervisor:
    """A context manager for the main thread. Inside it, SIGTERM raises KeyboardInterrupt as Ctrl-C does."""

    def __init__(self, grace_s: float = 20, ended: Callable[[str], None] = lambda _: None) -> None:
        """`ended` hears the name of each child that ends by itself."""
        self._ended = ended
        self._grace_s = grace_s
        self._children: dict[str, _Child] = {}
        self._handlers = ExitStack()

    def __enter__(self) -> Self:
        for number, handler in (
            (signal.SIGINT, signal.default_int_handler),
            (signal.SIGTERM, signal.default_int_handler),
            (signal.SIGHUP, lambda *_: self._reload()),
        ):
            self._handlers.callback(signal.signal, number, signal.signal(number, handler))
        return self

    def __exit__(self, *_: object) -> None:
        with self._handlers:
            self.stop()

    def start(
        self,
        name: str,
        command: Sequence[str],
        env: Mapping[str, str] | None = None,
        *,
        group: str | None = None,
        reloads: bool = False,
    ) -> None:
        """`env` adds to our own. Children of one `group` stop together; one that `reloads` gets SIGHUP."""
        if name in self._children:
            raise ValueError(f"{name} has already been started")

        def launch() -> Tethered:
            return Tethered(command, env)

        self._children[name] = _Child(name, launch, group or name, reloads, self._ended, launch())

    def pid(self, name: str) -> int:
        return self._children[name].process.pid

    def is_running(self, name: str) -> bool:
        return self._children[name].process.status is None

    def signal(self, sig: int, names: Iterable[str]) -> None:
        for name in names:
            self._children[name].process.signal(sig)

    def poll(self, *, starting: bool = True) -> None:
        """Restart what has died. While `starting`, a child with wrong settings raises SettingsError.
        Later it is tried again, since a slip in the file must not take down the roles that still work."""
        for child in self._children.values():
            child.keep_running(time.monotonic(), starting)

    def run(self) -> None:
        """Supervise until Ctrl-C or SIGTERM."""
        with suppress(KeyboardInterrupt):
            while True:
                self.poll(starting=False)
                time.sleep(_POLL_INTERVAL_S)

    def stop(self) -> None:
        """Stop the groups in the reverse of the order they began. Another Ctrl-C cuts the grace short."""
        children = list(self._children.values())
        self._children.clear()
        try:
            for group in reversed(dict.fromkeys(child.group for child in children)):
                self._stop_together([child.process for child in children if child.group == group])
        finally:
            for child in children:
                child.process.end()

    def _stop_together(self, processes: Sequence[Tethered]) -> None:
        deadline = time.monotonic() + self._grace_s
        for process in processes:
            process.signal(signal.SIGTERM)
        for process in processes:
            process.end(max(deadline - time.monotonic(), 0))

    def _reload(self) -> None:
        self.signal(signal.SIGHUP, [child.name for child in self._children.values() if child.reloads])
