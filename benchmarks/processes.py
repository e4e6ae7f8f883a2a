"""Starts, watches and ends the processes of one run."""

import os
import socket
import subprocess
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import cycle
from pathlib import Path

import psutil

from benchmarks.errors import NoFigure

_PROJECT = Path(__file__).resolve().parent.parent
_GRACE_S = 5
_PORTS = cycle(range(20_000, 30_000))

Command = Sequence[str | int | Path]


def free_port() -> int:
    """Below those that the system hands out, so that nothing takes it before its server has started."""
    return next(port for port in _PORTS if not listening(port))


def listening(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


@dataclass(frozen=True)
class Child:
    role: str
    process: subprocess.Popen[bytes]
    log: Path
    # A descendant with one of these words on its command line has that role instead.
    subroles: Mapping[str, str]

    def tree(self) -> list[tuple[str, psutil.Process]]:
        """The process and its descendants, each with its role."""
        found = []
        with suppress(psutil.NoSuchProcess):
            root = psutil.Process(self.process.pid)
            roles = {root.pid: self.role}
            found.append((self.role, root))
            for process in root.children(recursive=True):
                with suppress(psutil.NoSuchProcess):
                    named = [self.subroles[word] for word in process.cmdline() if word in self.subroles]
                    roles[process.pid] = named[0] if named else roles.get(process.ppid(), self.role)
                    found.append((roles[process.pid], process))
        return found


class Processes:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.children: list[Child] = []
        self.env = {name: value for name, value in os.environ.items() if not name.startswith("WAYBILL_")}
        self.env["PYTHONPATH"] = os.pathsep.join(filter(None, [str(_PROJECT), os.getenv("PYTHONPATH")]))

    def start(
        self, role: str, command: Command, user: str | None = None, subroles: Mapping[str, str] | None = None
    ) -> Child:
        log = self.folder / f"{role}.log"
        with log.open("ab") as output:
            process = subprocess.Popen(
                [str(word) for word in command],
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                cwd=self.folder,
                env=self.env,
                user=user,
                start_new_session=True,
            )
        self.children.append(Child(role, process, log, subroles or {}))
        return self.children[-1]

    def run(self, command: Command, user: str | None = None) -> str:
        words = [str(word) for word in command]
        ended = subprocess.run(
            words, capture_output=True, text=True, cwd=self.folder, env=self.env, user=user, timeout=1800
        )
        if ended.returncode:
            raise NoFigure(f"`{' '.join(words)}` exited {ended.returncode}: {ended.stderr[-2000:]}")
        return ended.stdout

    def wait_until(self, what: str, condition: Callable[[], bool], timeout_s: float = 120) -> None:
        deadline = time.monotonic() + timeout_s
        while not condition():
            self.check()
            if time.monotonic() > deadline:
                raise NoFigure(f"waited {timeout_s:.0f} s for {what}")
            time.sleep(0.05)

    def check(self) -> None:
        for child in self.children:
            if (status := child.process.poll()) is not None:
                raise NoFigure(f"{child.role} exited {status}: {child.log.read_text()[-2000:]}")

    def kill(self, child: Child) -> None:
        """`kill -9`, of its descendants too."""
        self._end(child, child.tree())

    def close(self) -> None:
        for child in reversed(self.children.copy()):
            tree = child.tree()
            child.process.terminate()
            with suppress(subprocess.TimeoutExpired):
                child.process.wait(_GRACE_S)
            self._end(child, tree)

    def _end(self, child: Child, tree: list[tuple[str, psutil.Process]]) -> None:
        self.children.remove(child)
        for _, process in tree:
            with suppress(psutil.NoSuchProcess):
                process.kill()
        child.process.wait()

    def __iter__(self) -> Iterator[Child]:
        return iter(self.children.copy())
