"""Child processes that cannot outlive their parent, on Linux and macOS alike."""

import os
import subprocess
from collections.abc import Mapping, Sequence
from contextlib import suppress
from signal import SIGKILL

# The shell leaves a watcher behind and then becomes the command, so the pid, signals and exit status are the
# command's own. The watcher reads a pipe that only the parent can write to. However the parent ends, the
# system closes that pipe, and the watcher kills the process group: the command, its descendants and itself.
_WATCH_AND_EXEC = """
exec 3<&0 </dev/null
(trap '' HUP INT TERM; read -r _ <&3; kill -s KILL 0) >/dev/null 2>&1 &
exec "$@" 3<&-
"""


class Tethered:
    """A running command. It has a session of its own, so a terminal's Ctrl-C reaches only the parent."""

    def __init__(
        self, command: Sequence[str], env: Mapping[str, str] | None = None, output: int | None = None
    ) -> None:
        """`env` adds to this process's environment. `output` is a descriptor for stdout and stderr."""
        self._process = subprocess.Popen(
            ["/bin/sh", "-c", _WATCH_AND_EXEC, "waybill", *command],
            stdin=subprocess.PIPE,
            stdout=output,
            stderr=output,
            env={**os.environ, **(env or {})},
            start_new_session=True,
        )

    @property
    def pid(self) -> int:
        return self._process.pid

    @property
    def status(self) -> int | None:
        """None while it runs; the negated signal number if a signal ended it."""
        return self._process.poll()

    def signal(self, number: int) -> None:
        self._process.send_signal(number)

    def end(self, grace_s: float = 0) -> int:
        """Give it this long to exit, kill what is left of it and its descendants, and return its status."""
        try:
            with suppress(subprocess.TimeoutExpired):
                self._process.wait(grace_s)
        finally:
            assert self._process.stdin is not None
            if not self._process.stdin.closed:
                # The watcher keeps the group's id from being reused. Killing from here as well reaches a
                # group that is frozen, watcher and all.
                with suppress(ProcessLookupError, PermissionError):
                    os.killpg(self.pid, SIGKILL)
                self._process.stdin.close()
        return self._process.wait()
