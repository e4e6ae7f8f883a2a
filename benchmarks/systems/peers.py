"""PgQueuer on Postgres as shipped, and Taskiq and Celery on Redis that syncs every write."""

import asyncio
import os
import shutil
import sys
from pathlib import Path

import asyncpg
import msgspec

from benchmarks.errors import NoFigure
from benchmarks.meter import Figures
from benchmarks.processes import Command, free_port, listening
from benchmarks.provider import Behaviour
from benchmarks.rig import Rig

_PROCESSES = 2


def _program(name: str) -> str:
    if path := shutil.which(name):
        return path
    raise NoFigure(f"{name} is not on PATH: install it, or leave this peer out with --systems")


def _start_intake(rig: Rig, module: str, store_url: str) -> None:
    rig.processes.env |= {
        "PEER_STORE_URL": store_url,
        "PEER_PROVIDER_URL": rig.provider_url,
        "PEER_SMTP_PORT": str(rig.smtp_port),
        "PEER_SCENARIO": msgspec.json.encode(rig.scenario).decode(),
    }
    server = [sys.executable, "-m", "uvicorn", f"benchmarks.peers.{module}:app"]
    tuning = ["--loop=uvloop", "--http=httptools", "--no-access-log", "--no-proxy-headers"]
    # A port each, as behind a balancer: on a shared socket one process can take most of the connections.
    rig.intake_ports += [free_port() for _ in range(rig.scenario.peer_intakes - 1)]
    for port in rig.intake_ports:
        rig.processes.start("intake", [*server, *tuning, "--port", port])
    rig.processes.wait_until("intake", lambda: all(map(listening, rig.intake_ports)))


def _start_redis(rig: Rig) -> str:
    port = free_port()
    # With no snapshots or rewrites, the append-only file is the only disk work.
    durable = ["--appendonly", "yes", "--appendfsync", "always"]
    quiet = ["--save", "", "--auto-aof-rewrite-percentage", "0"]
    rig.processes.start(
        "store", [_program("redis-server"), "--bind", "127.0.0.1", "--port", port, *durable, *quiet]
    )
    rig.processes.wait_until("Redis", lambda: listening(port))
    return f"redis://127.0.0.1:{port}"


class PgQueuer:
    def __init__(self, rig: Rig) -> None:
        self._rig = rig
        self._port = free_port()
        self._url = f"postgresql://bench@127.0.0.1:{self._port}/postgres"

    def start(self) -> None:
        self._start_postgres()
        self._rig.processes.run([sys.executable, "-m", "pgqueuer", "--pg-dsn", self._url, "install"])
        _start_intake(self._rig, "on_pgqueuer", self._url)

    def start_workers(self) -> None:
        # Autovacuum would get there within a minute; a short run must not deny the planner its statistics.
        self.settle()
        for _ in range(_PROCESSES):
            self._rig.processes.start("worker", [sys.executable, "-m", "benchmarks.peers.on_pgqueuer"])

    def settle(self) -> Figures:
        asyncio.run(self._execute("VACUUM ANALYZE"))
        return {}

    def _start_postgres(self) -> None:
        processes, data = self._rig.processes, self._rig.folder / "postgres"
        on_path = shutil.which("initdb")
        programs = Path(on_path).parent if on_path else self._bindir()
        user = "nobody" if os.geteuid() == 0 else None
        data.mkdir()
        if user:
            self._rig.folder.chmod(0o711)
            shutil.chown(data, user)
        processes.run([programs / "initdb", "-D", data, "-U", "bench", "-A", "trust", "--no-sync"], user)
        server: Command = [programs / "postgres", "-D", data, "-h", "127.0.0.1", "-k", ""]
        processes.start("store", [*server, "-p", self._port], user)
        processes.wait_until("Postgres", self._answers)

    def _bindir(self) -> Path:
        return Path(self._rig.processes.run([_program("pg_config"), "--bindir"]).strip())

    def _answers(self) -> bool:
        try:
            asyncio.run(self._execute("SELECT 1"))
        except (OSError, asyncpg.CannotConnectNowError):
            return False
        return True

    async def _execute(self, statement: str) -> None:
        connection = await asyncpg.connect(self._url)
        await connection.execute(statement)
        await connection.close()


class Taskiq:
    def __init__(self, rig: Rig) -> None:
        self._rig = rig

    def start(self) -> None:
        _start_intake(self._rig, "on_taskiq", _start_redis(self._rig))

    def start_workers(self) -> None:
        worker = [sys.executable, "-m", "taskiq", "worker", "benchmarks.peers.on_taskiq:broker"]
        tuning = [
            "--max-async-tasks=400",
            "--max-prefetch=200",
            "--no-parse",
            "--log-level=WARNING",
        ]
        self._rig.processes.start(
            "worker", [*worker, *tuning, "--ack-type=when_executed", "--workers", _PROCESSES]
        )

    def settle(self) -> Figures:
        return {}


class Celery:
    def __init__(self, rig: Rig) -> None:
        self._rig = rig

    def start(self) -> None:
        self._rig.behave(Behaviour(needs_key=False))  # django-anymail sends none
        _start_intake(self._rig, "on_celery", _start_redis(self._rig))

    def start_workers(self) -> None:
        worker = [sys.executable, "-m", "celery", "--app=benchmarks.peers.on_celery:celery", "worker"]
        tuning = ["--pool=gevent", "--concurrency=50", "--without-gossip", "--without-mingle", "-l", "error"]
        for number in range(_PROCESSES):
            self._rig.processes.start("worker", [*worker, *tuning, f"--hostname=worker{number}"])

    def settle(self) -> Figures:
        return {}
