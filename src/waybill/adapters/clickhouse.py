"""The audit `Store`: ClickHouse, embedded or by URL."""

import asyncio
import os
import re
import threading
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import msgspec
from clickhouse_connect.driver import Client
from clickhouse_connect.driver.binding import quote_identifier
from clickhouse_connect.driver.exceptions import Error
from urllib3.exceptions import HTTPError

from waybill.adapters.clickhouse_engines import Embedded, Server
from waybill.config.audit import ClickHouseSettings
from waybill.errors import SettingsError, UnavailableError, WaybillError
from waybill.schemas.clickhouse import Row, Workload, migrations

T = TypeVar("T")

MAX_RESULT_ROWS = 100_000
_MB = 1024 * 1024
_ROWS = msgspec.json.Decoder(Row)
_SETTINGS = {
    "max_threads": 1,
    "async_insert": 0,
    "select_sequential_consistency": 1,  # behind a load balancer, another replica may answer the next query
    "optimize_on_insert": 0,
    "input_format_parallel_parsing": 0,
    "output_format_parallel_formatting": 0,
    "compile_expressions": 0,
    "compile_aggregate_expressions": 0,
    "compile_sort_description": 0,
    "do_not_merge_across_partitions_select_final": 1,
    "date_time_output_format": "iso",
    "output_format_json_quote_64bit_integers": 0,
    "output_format_json_validate_utf8": 1,
}
_MISSING = {"UNKNOWN_TABLE", "UNKNOWN_DATABASE"}
_DENIED = {"AUTHENTICATION_FAILED", "REQUIRED_PASSWORD"}


class _Limits(NamedTuple):
    threads: int
    seconds: float
    settings: dict[str, Any] = {}
    nice: int = 0  # the embedded engine runs a query on the thread that asks


def _limits(settings: ClickHouseSettings) -> dict[Workload, _Limits]:
    memory = settings.sql_memory_mb * _MB
    user = {
        "max_memory_usage": memory,
        "max_bytes_before_external_group_by": memory // 4,
        "max_bytes_before_external_sort": memory // 4,
        "max_result_rows": MAX_RESULT_ROWS,
        "max_result_bytes": 64 * _MB,
        "readonly": 1,  # last, since nothing can be set after it
    }
    return {
        "write": _Limits(1, 60, {"max_memory_usage": 1024 * _MB}),
        "lookup": _Limits(2, 10),
        "status": _Limits(1, 20, nice=5),  # counting a flood must not keep Kafka from the workers
        "scan": _Limits(2, 60),
        "user": _Limits(1, settings.sql_timeout / 1000, user),
    }


class ClickHouse:
    """Opens and migrates at first use, and again after any outage."""

    def __init__(self, settings: ClickHouseSettings, data_dir: Path) -> None:
        url = settings.url.get_secret_value()
        self._engine = Server(url) if url else Embedded(data_dir / "clickhouse")
        self._limits = _limits(settings)
        self._pools = {
            workload: ThreadPoolExecutor(limits.threads, f"clickhouse-{workload}", os.nice, (limits.nice,))
            for workload, limits in self._limits.items()
        }
        self._clients: dict[int, Client] = {}  # by thread
        self._opening = threading.Lock()
        self._migrated = False

    async def rows(
        self, workload: Workload, sql: str, parameters: Mapping[str, Any] | None = None
    ) -> list[Row]:
        def read(client: Client) -> list[Row]:
            return _ROWS.decode_lines(client.raw_query(sql, dict(parameters or {}), fmt="JSONEachRow"))

        return await self._call(workload, read)

    async def execute(self, sql: str, parameters: Mapping[str, Any] | None = None) -> None:
        await self._call("write", lambda client: client.raw_query(sql, dict(parameters or {})))

    async def insert(self, target: str, source: str, data: bytes) -> None:
        await self._call("write", lambda client: self._engine.insert(client, target, source, data))

    async def restore_schema(self) -> None:
        await self._call("write", lambda client: _migrate(client, again=True))

    async def aclose(self) -> None:
        await asyncio.to_thread(self._close)

    def _close(self) -> None:
        for pool in self._pools.values():
            pool.shutdown(cancel_futures=True)
        while self._clients:
            self._clients.popitem()[1].close()
        self._engine.close()

    async def _call(self, workload: Workload, job: Callable[[Client], T]) -> T:
        # The engine stops a statement at the workload's limit. This allows for a turn in the queue as well.
        patience = 2 * self._limits[workload].seconds + 10
        try:
            async with asyncio.timeout(patience):
                return await asyncio.wrap_future(self._pools[workload].submit(self._run, workload, job))
        except TimeoutError:
            raise UnavailableError(f"ClickHouse gave no answer in {patience:.0f} s. Try again.") from None

    def _run(self, workload: Workload, job: Callable[[Client], T]) -> T:
        with self._explained(asked=False):
            client = self._client(workload)
        with self._explained(asked=workload == "user"):
            return job(client)

    def _client(self, workload: Workload) -> Client:
        if not self._migrated:
            self._prepare()
        thread, limits = threading.get_ident(), self._limits[workload]
        if thread not in self._clients:
            settings = {**_SETTINGS, "max_execution_time": limits.seconds, **limits.settings}
            self._clients[thread] = self._engine.connect(self._engine.database, settings, limits.seconds + 2)
        return self._clients[thread]

    def _prepare(self) -> None:
        with self._opening:
            if self._migrated:
                return
            self._engine.open()
            client = self._engine.connect(None, _SETTINGS, 20)
            try:
                database = quote_identifier(self._engine.database)
                if not client.command(f"EXISTS DATABASE {database}"):
                    client.command(f"CREATE DATABASE IF NOT EXISTS {database}")
                client.database = self._engine.database
                _migrate(client)
            except BaseException:
                client.close()
                raise
            # It is kept, because the embedded engine stops when its last connection closes.
            earlier, self._clients[0] = self._clients.get(0), client
            if earlier:
                earlier.close()
            self._migrated = True

    @contextmanager
    def _explained(self, *, asked: bool) -> Iterator[None]:
        """`asked` says that a person wrote the statement, so that a missing table is their slip."""
        try:
            yield
        except (Error, HTTPError, OSError, msgspec.DecodeError) as error:
            name = getattr(error, "name", None)
            # Some refusals, such as that of damaged Avro, have a number but no name.
            answered = name or getattr(error, "code", None)
            if answered and name not in _DENIED and (asked or name not in _MISSING):
                raise WaybillError(f"ClickHouse refused the query: {_words(error)}") from None
            self._migrated = False
            cause = _words(error) if answered else _first_cause(error)
            raise UnavailableError(f"ClickHouse is not available ({cause}). {self._engine.advice}") from None


def _first_cause(error: BaseException) -> str:
    """The driver's words for a failed request name no cause, or else quote some other server's page."""
    while error.__cause__:
        error = error.__cause__
    return str(error).partition(", server response")[0][:200]


def _words(error: Exception) -> str:
    text = str(error).partition("DB::Exception: ")[2] or str(error)
    return re.sub(r"\s+", " ", re.sub(r"\(version .*", "", text)).strip()[:1000]


def _migrate(client: Client, *, again: bool = False) -> None:
    known = migrations()
    started = client.command("EXISTS TABLE migrations")
    reached = int(str(client.command("SELECT max(number) FROM migrations"))) if started else 0
    if reached > max(known):
        raise SettingsError(
            f"The audit store has schema {reached}, and this Waybill knows schema {max(known)} at most. "
            "Nothing was changed. Upgrade Waybill."
        )
    if not started:
        client.command(
            "CREATE TABLE IF NOT EXISTS migrations (number UInt32) ENGINE = ReplacingMergeTree "
            "ORDER BY number SETTINGS fsync_after_insert = 1, fsync_part_directory = 1"
        )
    for number, statements in known.items():
        if again or number > reached:
            for statement in (*statements, f"INSERT INTO migrations SELECT {number}"):
                client.raw_query(statement)
