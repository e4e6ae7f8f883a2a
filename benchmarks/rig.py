"""What every run stands on: a scratch folder, a fresh provider, and the forms that it is owed."""

import os
import shutil
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path

import httpx
import msgspec

from benchmarks.errors import NoFigure
from benchmarks.forms import Fields, Forms
from benchmarks.processes import Processes, free_port, listening
from benchmarks.provider import Behaviour, Tally
from benchmarks.scenario import Scenario

_STALL_S = 90
_USUAL = Scenario()


@dataclass(frozen=True)
class Options:
    scale: float
    forms: str
    workers: int
    full_backlog: bool
    defer_by: str

    def size(self, count: int) -> int:
        """Large forms are fifty times the bytes, so they come in a fifth of the number."""
        return max(1000, round(count * self.scale / (5 if self.forms == "large" else 1)))

    def seconds(self, seconds: float) -> float:
        return max(1.0, seconds * self.scale)


class Rig:
    def __init__(
        self, options: Options, scenario: Scenario, forms: Forms, processes: Processes, http: httpx.Client
    ) -> None:
        self.options = options
        self.scenario = scenario
        self.forms = forms
        self.processes = processes
        self.folder = processes.folder
        self.http = http
        self.intake_ports = [free_port()]
        port, self.smtp_port = free_port(), free_port()
        self.provider_url = f"http://127.0.0.1:{port}"
        processes.start("provider", [sys.executable, "-m", "benchmarks.provider", port, self.smtp_port])
        processes.wait_until("the provider", lambda: listening(port))

    def post(self, fields: Fields) -> str:
        """Posts one form and returns its id."""
        url = f"http://127.0.0.1:{self.intake_ports[0]}/forms/contact"
        answer = self.http.post(url, data=fields, headers={"accept": "application/json"})
        if answer.status_code != 202:
            raise NoFigure(f"intake answered {answer.status_code}: {answer.text}")
        return str(answer.json()["id"])

    def trickle(self, seconds: float, per_second: int = 20) -> dict[int, float]:
        """Posts at an even pace, and returns when each form's request left."""
        posted_at = {}
        began = time.monotonic()
        hooks = self.http.event_hooks["request"]
        hooks.append(lambda _: posted_at.update({self.forms.issued - 1: time.monotonic()}))
        try:
            for turn in range(round(seconds * per_second)):
                time.sleep(max(0, began + turn / per_second - time.monotonic()))
                self.post(self.forms.next_fields())
        finally:
            hooks.pop()
        return posted_at

    def behave(self, behaviour: Behaviour) -> None:
        self._control("behaviour", msgspec.json.encode(behaviour))

    def tally(self) -> Tally:
        tally = msgspec.json.decode(self._control("tally"), type=Tally)
        if tally.doubled or tally.unmarked:
            raise NoFigure(f"{tally.doubled} emails came twice and {tally.unmarked} without their message")
        return tally

    def wait_for_emails(self, count: float) -> Tally:
        """Waits for as long as emails keep coming."""
        tally, progress_at = self.tally(), time.monotonic()
        while tally.emails < count:
            time.sleep(0.05)
            self.processes.check()
            before, tally = tally, self.tally()
            if tally.emails > before.emails:
                progress_at = time.monotonic()
            elif time.monotonic() - progress_at > _STALL_S:
                raise NoFigure(
                    f"{tally.emails} of {self.forms.issued} emails came, then none in {_STALL_S} s"
                )
        return tally

    def arrivals(self) -> dict[int, float]:
        """When each form reached the provider, once all have, on the machine's monotonic clock."""
        self.wait_for_emails(self.forms.issued)
        arrivals = msgspec.json.decode(self._control("arrivals"), type=dict[int, float])
        if arrivals.keys() != set(range(self.forms.issued)):
            raise NoFigure("the provider received emails that match no form")
        return arrivals

    def _control(self, name: str, body: bytes = b"") -> bytes:
        return self.http.post(f"{self.provider_url}/control/{name}", content=body).content


@contextmanager
def fresh_rig(options: Options, *categories: str, scenario: Scenario = _USUAL) -> Iterator[Rig]:
    # /tmp is often in memory, where syncing to disk costs nothing.
    folder = Path(tempfile.mkdtemp(prefix="waybill-bench-", dir=os.getenv("TMPDIR", "/var/tmp")))
    try:
        with closing(Processes(folder)) as processes, httpx.Client(trust_env=False, timeout=30) as http:
            forms = Forms(options.forms, *categories, send_api=scenario.send_api)
            rig = Rig(options, scenario, forms, processes, http)
            yield rig
            rig.tally()
    except (NoFigure, httpx.HTTPError) as fault:
        logs = Path(tempfile.mkdtemp(prefix="waybill-bench-logs-"))
        for log in folder.glob("*.log"):
            shutil.copy(log, logs)
        raise NoFigure(f"{fault} (logs: {logs})") from fault
    finally:
        shutil.rmtree(folder)
