"""Waybill, through its commands, its HTTP routes and its library."""

import json
import os
import secrets
import sys
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from datetime import datetime
from pathlib import Path
from typing import Any
from unittest import mock

import httpx
import msgspec

from benchmarks.forms import SENDER_KEY, Fields
from benchmarks.meter import Figures
from benchmarks.processes import Child, free_port
from benchmarks.rig import Options, Rig, fresh_rig
from benchmarks.scenario import RICH_PADDING, SINGLE_CONNECTIONS, Scenario

_WAYBILL = (sys.executable, "-m", "waybill")
_ROLES_UNDER_UP = {
    "kafka.Kafka": "store",
    "intake": "intake",
    "worker": "worker",
    "admin": "audit",
    "projector": "audit",
}


class Waybill:
    def __init__(self, rig: Rig, shards: int | None = None) -> None:
        self._rig = rig
        self._token = secrets.token_hex(24)
        self._admin_port = free_port()
        self.folder = rig.folder / "site"
        self._config = self.folder / "waybill.toml"
        self._settings = {
            "WAYBILL_INTAKE__LISTEN": f"127.0.0.1:{rig.intake_ports[0]}",
            "WAYBILL_INTAKE__RATE_LIMIT": "0",
            "WAYBILL_ADMIN__LISTEN": f"127.0.0.1:{self._admin_port}",
            "WAYBILL_ALERTS__TO": "[]",  # the provider takes every email for a form
            "WAYBILL_ADMIN__TOKEN": self._token,
            "WAYBILL_PROVIDERS__MAIN__URL": rig.provider_url,
            "WAYBILL_PROVIDERS__MAIN__API_KEY": "benchmark",
        } | ({"WAYBILL_KAFKA__PARTITIONS": str(shards)} if shards else {})
        rig.processes.env |= self._settings
        rig.processes.run([*_WAYBILL, "init", self.folder])
        self._arrange(rig.scenario)

    def _arrange(self, scenario: Scenario) -> None:
        env, main = self._rig.processes.env, "WAYBILL_PROVIDERS__MAIN__"
        if scenario.provider != "batching":
            env |= {f"{main}KIND": "sendgrid", f"{main}CONNECTIONS": str(SINGLE_CONNECTIONS)}
        if scenario.provider == "smtp":
            env |= {f"{main}KIND": "smtp", f"{main}URL": f"smtp://127.0.0.1:{self._rig.smtp_port}"}
            env["WAYBILL_INTAKE__PUBLIC_URL"] = f"http://127.0.0.1:{self._rig.intake_ports[0]}"
            del env[f"{main}API_KEY"]
        if scenario.rich:
            html = self.folder / "templates/default.html"
            html.write_text(f"{html.read_text()}<table>{RICH_PADDING}</table>")
        if scenario.send_api:
            with self._config.open("a") as settings:
                settings.write(
                    f'[queues.app]\nowner = "app"\n[senders.app]\napi_key = "{SENDER_KEY}"\nqueue = "app"'
                )

    def add_queues(self, names: Iterable[str]) -> None:
        with self._config.open("a") as settings:
            for name in names:
                settings.write(f'\n[queues.{name}]\nowner = "{name}"\nto = ["{name}@example.com"]\n')

    def audit_field(self, name: str) -> None:
        self._rig.processes.env["WAYBILL_FORMS__CONTACT__AUDIT_FIELDS"] = name

    def start(self) -> None:
        self.up("--workers", "0")

    def up(self, *arguments: str) -> Child:
        command = [*_WAYBILL, "up", *arguments, "--config", str(self._config)]
        child = self._rig.processes.start("supervisor", command, subroles=_ROLES_UNDER_UP)
        # The first start on a machine downloads Kafka.
        self._rig.processes.wait_until("/readyz", self._ready, timeout_s=300)
        return child

    def start_workers(self) -> None:
        for _ in range(self._rig.options.workers):
            self.start_worker()

    def start_worker(self) -> Child:
        return self._rig.processes.start("worker", [*_WAYBILL, "run", "worker", "--config", self._config])

    def settle(self) -> Figures:
        began = time.monotonic()
        asked_at = self.wait_for_audit("deliveries WHERE state = 'sent'", self._rig.forms.issued)
        return {"audit behind at the end, s": asked_at - began}

    def wait_for_audit(self, rows: str, count: int) -> float:
        """Returns when the query that first saw `count` rows was asked."""
        asked_at = 0.0

        def caught_up() -> bool:
            nonlocal asked_at
            asked_at = time.monotonic()
            return int(self.sql(f"SELECT count() AS n FROM {rows}")[0]["n"]) == count

        self._rig.processes.wait_until(f"{count} rows in {rows}", caught_up, timeout_s=120 + count / 2000)
        return asked_at

    def command(self, *arguments: str | Path) -> str:
        return self._rig.processes.run([*_WAYBILL, *arguments, "--config", self._config])

    def help(self) -> str:
        return self._rig.processes.run([*_WAYBILL, "--help"])

    def sql(self, query: str) -> list[dict[str, Any]]:
        return list(json.loads(self.command("sql", query, "--json")))

    def get(self, path: str) -> httpx.Response:
        return self._ask("GET", path)

    def post(self, path: str, **body: object) -> httpx.Response:
        return self._ask("POST", path, json=body, timeout=600)

    def knows(self, delivery_id: str, state: str) -> bool:
        try:
            return bool(self.get(f"/api/deliveries/{delivery_id}").json()["state"] == state)
        except httpx.HTTPStatusError:
            return False

    def submit_file(self, count: int) -> float:
        """Submits `count` forms as JSON Lines, and returns the seconds that the command took."""
        file = self._rig.folder / "forms.jsonl"
        with file.open("wb") as lines:
            lines.writelines(msgspec.json.encode(self._rig.forms.next_fields()) + b"\n" for _ in range(count))
        began = time.monotonic()
        self.command("submit", file, "--form", "contact")
        return time.monotonic() - began

    def submit_many(self, submissions: Iterable[Any]) -> float:
        """Returns the seconds from opening the publisher to the last receipt."""
        # Imported late so that the peers can be run without it.
        from waybill import Publisher

        began = time.monotonic()
        with (
            mock.patch.dict(os.environ, self._rig.processes.env, clear=True),
            Publisher.from_config(self._config) as publisher,
        ):
            for _ in publisher.submit_many("contact", submissions):
                pass
            return time.monotonic() - began

    def schedule(self, forms: Iterable[tuple[Fields, datetime]]) -> None:
        from waybill import Submission

        self.submit_many(Submission(fields, send_at=send_at) for fields, send_at in forms)

    def _ask(self, method: str, path: str, **options: Any) -> httpx.Response:
        url, token = f"http://127.0.0.1:{self._admin_port}{path}", {"authorization": f"Bearer {self._token}"}
        return self._rig.http.request(method, url, headers=token, **options).raise_for_status()

    def _ready(self) -> bool:
        try:
            return all(
                self._rig.http.get(f"http://127.0.0.1:{port}/readyz").status_code == 200
                for port in (self._rig.intake_ports[0], self._admin_port)
            )
        except httpx.TransportError:
            return False


@contextmanager
def started_waybill(
    options: Options, *categories: str, shards: int | None = None
) -> Iterator[tuple[Rig, Waybill]]:
    """A fresh Waybill that accepts forms and has no workers yet."""
    with fresh_rig(options, *categories) as rig:
        waybill = Waybill(rig, shards)
        waybill.start()
        yield rig, waybill
