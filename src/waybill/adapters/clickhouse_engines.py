"""The two places where ClickHouse can run. They differ in how to connect and how to hand over data."""

import logging
import sys
from collections.abc import Mapping
from contextlib import suppress
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urlsplit
from xml.sax.saxutils import escape

import clickhouse_connect
from clickhouse_connect.driver import Client
from clickhouse_connect.driver.binding import format_str
from clickhouse_connect.driver.exceptions import Error
from clickhouse_connect.driver.httputil import get_pool_manager_options
from filelock import FileLock, Timeout
from urllib3 import BaseHTTPResponse, PoolManager

from waybill.errors import SettingsError, UnavailableError

DATABASE = "waybill"

# It logs a warning for each failure that it also raises, many times a second during an outage.
logging.getLogger("clickhouse_connect").setLevel(logging.CRITICAL + 1)

# The defaults suit a machine that runs nothing else.
_CONFIG = """<clickhouse>
  <users_config>{users}</users_config>
  <max_thread_pool_free_size>8</max_thread_pool_free_size>
  <background_pool_size>1</background_pool_size>
  <background_merges_mutations_concurrency_ratio>32</background_merges_mutations_concurrency_ratio>
  <background_schedule_pool_size>2</background_schedule_pool_size>
  <memory_worker_period_ms>5000</memory_worker_period_ms>
  <mark_cache_size>16777216</mark_cache_size>
  <index_mark_cache_size>4194304</index_mark_cache_size>
  <uncompressed_cache_size>0</uncompressed_cache_size>
  <columns_cache_size>0</columns_cache_size>
  <query_condition_cache_size>0</query_condition_cache_size>
  <merge_tree>
    <auto_statistics_types></auto_statistics_types>
    <write_marks_for_substreams_in_compact_parts>0</write_marks_for_substreams_in_compact_parts>
    <default_compression_codec>LZ4</default_compression_codec>
  </merge_tree>
</clickhouse>
"""

# No grant of a source, so no statement can name a file or a host as a table.
_USERS = """<clickhouse>
  <profiles><default/></profiles>
  <users><default>
    <password></password>
    <profile>default</profile>
    <grants><query>
      GRANT SHOW, SELECT, INSERT, ALTER, OPTIMIZE, TRUNCATE, DROP, SYSTEM MERGES,
        CREATE DATABASE, CREATE TABLE, CREATE VIEW, CREATE TEMPORARY TABLE ON *.*
    </query></grants>
  </default></users>
</clickhouse>
"""


def load_chdb_without_arrow() -> None:
    """chdb loads pyarrow if it can: 34 MB that only a Parquet export needs. Call this before starting any
    thread, since for a moment no other code can import pyarrow either."""
    if "pyarrow" not in sys.modules:
        sys.modules["pyarrow"] = None  # type: ignore[assignment]
        try:
            with suppress(ImportError):  # opening the engine says what is wrong
                import_module("chdb.state")
        finally:
            del sys.modules["pyarrow"]


class Embedded:
    """chdb, in this process. A process can hold one folder, and a folder one process."""

    database = DATABASE

    def __init__(self, folder: Path) -> None:
        self._folder = folder.resolve()
        self._lock = FileLock(self._folder / "lock", thread_local=False)
        self.advice = f"If {self._folder} is damaged, stop Waybill and delete it: it is rebuilt from Kafka."

    def open(self) -> None:
        if self._lock.is_locked:
            return
        if find_spec("chdb") is None:
            raise SettingsError(
                "This installation has no embedded ClickHouse. Set clickhouse.url to a server's."
            )
        # chdb would cut the path there, and silently write elsewhere or run without its limits.
        if {"?", "&"} & set(str(self._folder)):
            raise SettingsError(
                f"The embedded ClickHouse cannot use {self._folder}. Choose a `data_dir` with no ? or &."
            )
        self._folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        try:
            self._lock.acquire(blocking=False)
        except Timeout:
            raise UnavailableError(
                f"Another process has the embedded ClickHouse in {self._folder} open, and only one can. "
                "Ask it through the admin listener, or stop it."
            ) from None
        users = self._folder / "users.xml"
        users.write_text(_USERS, "utf-8")
        (self._folder / "config.xml").write_text(_CONFIG.format(users=escape(str(users))), "utf-8")

    def connect(self, database: str | None, settings: Mapping[str, Any], timeout_s: float) -> Client:
        try:
            return clickhouse_connect.get_client(
                interface="chdb",
                path=str(self._folder / "store"),
                chdb_options={"config-file": str(self._folder / "config.xml")},
                database=database,
                settings=dict(settings),
            )
        except (Error, ImportError) as error:
            raise UnavailableError(f"The embedded ClickHouse cannot open: {error} {self.advice}") from None

    def insert(self, client: Client, target: str, source: str, data: bytes) -> None:
        """chdb takes binary data only from a file. Inserts run one at a time, so one name serves."""
        path = self._folder / "insert.tmp"
        path.write_bytes(data)
        try:
            client.raw_query(f"INSERT INTO {target} FROM INFILE {format_str(_literally(path))} {source}")
        finally:
            path.unlink()

    def close(self) -> None:
        self._lock.release()


def _literally(path: Path) -> str:
    """`INFILE` takes a pattern, in which `?` at least matches the character that it stands for."""
    return str(path).translate(str.maketrans("{}*", "???"))


class _DirectPool(PoolManager):
    """The driver's own would send the password to `HTTP_PROXY`. It also lets urllib3 try once more, which
    follows a redirect, and logs the URL of a failed request with the query's parameters in it."""

    def urlopen(self, *request: Any, **options: Any) -> BaseHTTPResponse:
        options["retries"] = False
        return super().urlopen(*request, **options)


class Server:
    """The driver repeats a read or an `insert` once if the connection drops. Both bear being repeated."""

    def __init__(self, url: str) -> None:
        self._pool = _DirectPool(**get_pool_manager_options())
        self._url = parts = urlsplit(url)
        self.database = unquote(parts.path.strip("/")) or DATABASE
        self.advice = f"Check the server at {parts.netloc.rpartition('@')[2]}, and `clickhouse.url`."

    def open(self) -> None:
        """A server needs no preparing."""

    def connect(self, database: str | None, settings: Mapping[str, Any], timeout_s: float) -> Client:
        return clickhouse_connect.get_client(
            interface=self._url.scheme,
            host=self._url.hostname,
            port=self._url.port,
            username=unquote(self._url.username or "default"),
            password=unquote(self._url.password or ""),
            database=database,
            settings=dict(settings),
            pool_mgr=self._pool,
            connect_timeout=2,
            send_receive_timeout=timeout_s,
            query_retries=1,
            compress=False,
            autogenerate_session_id=False,
            show_clickhouse_errors="scrub",
        )

    def insert(self, client: Client, target: str, source: str, data: bytes) -> None:
        client.raw_insert("", insert_block=f"INSERT INTO {target} {source}\n".encode() + data)

    def close(self) -> None:
        self._pool.clear()
