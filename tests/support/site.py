"""A folder from `init`, run by real processes and driven as a user would: by HTTP and by commands."""

import json
import os
import signal
import subprocess
import sys

import httpx
import psutil

from tests.support.starter import kafka_section, starter
from tests.support.waiting import wait_until
from waybill.embedded.claims import free_ports

WAYBILL = [sys.executable, "-m", "waybill"]


class Site:
    def __init__(self, folder, provider_url, kafka=None, edits=(), add="", **environment):
        """Without `kafka` it runs an embedded broker of its own. Keywords are settings, as in `ALERTS__INTERVAL`."""
        self.folder = folder
        self.command = WAYBILL
        self.config = starter(folder, *edits, add=add + "\n" + (kafka_section(kafka) if kafka else ""))
        intake, admin = (f"127.0.0.1:{port}" for port in free_ports(2))
        self.intake, self.admin = f"http://{intake}", f"http://{admin}"
        settings = {
            "INTAKE__LISTEN": intake,
            "INTAKE__RATE_LIMIT": "0",
            "ADMIN__LISTEN": admin,
            "PROVIDERS__MAIN__URL": provider_url,
            **environment,
        }
        inherited = {name: value for name, value in os.environ.items() if not name.startswith("WAYBILL_")}
        self.environment = inherited | {f"WAYBILL_{name}": value for name, value in settings.items()}
        self.http = httpx.Client(timeout=60, trust_env=False)
        self._log = folder / "output.log"
        self._processes = []

    def __enter__(self):
        return self

    def __exit__(self, failed, *_):
        self.stop()
        self.http.close()
        if failed:
            print(self.output[-6000:])

    @property
    def output(self):
        return self._log.read_text() if self._log.exists() else ""

    def start(self, *arguments):
        with self._log.open("a") as log:
            process = subprocess.Popen(
                [*self.command, *arguments], cwd=self.folder, env=self.environment, stdout=log, stderr=log
            )
        self._processes.append(process)
        return process

    def up(self, *arguments):
        earlier = self.output.count("Waybill is ready")
        process = self.start("up", *arguments)
        wait_until(lambda: self.output.count("Waybill is ready") > earlier or process.poll() is not None, 120)
        assert process.poll() is None, self.output
        return process

    def stop(self, *processes):
        for process in processes or reversed(self._processes):
            process.send_signal(signal.SIGTERM)
            try:
                process.wait(60)
            finally:
                process.kill()

    def attempt(self, *arguments, answer=""):
        return subprocess.run(
            [*self.command, *arguments],
            cwd=self.folder,
            env=self.environment,
            input=answer,
            capture_output=True,
            text=True,
            timeout=150,
        )

    def run(self, *arguments):
        done = self.attempt(*arguments)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    def json(self, *arguments):
        return json.loads(self.run(*arguments, "--json"))

    def api(self, path, body=None, token=None):
        token = token or (self.folder / ".waybill/admin-token").read_text().strip()
        method = "GET" if body is None else "POST"
        return self.http.request(
            method, self.admin + path, json=body, headers={"Authorization": f"Bearer {token}"}
        )

    def post(self, message, category="repair", files=None, **fields):
        reply = self.http.post(
            f"{self.intake}/forms/contact",
            data={"category": category, "message": message, **fields},
            files=files,
        )
        assert reply.status_code == 202, reply.text
        return reply.json()["id"]

    def story(self, reference, **expected):
        """`why`, once it says what is expected."""

        def told():
            story = self.api(f"/api/deliveries/{reference}").json()
            return (
                story
                if "id" in story and all(story[key] == value for key, value in expected.items())
                else None
            )

        return wait_until(told, interval=0.2)

    def status(self):
        return self.api("/api/status").json()

    def queue(self, name):
        return next(queue for queue in self.status()["queues"] if queue["queue"] == name)

    def ready(self, url):
        try:
            return self.http.get(f"{url}/readyz").status_code == 200
        except httpx.TransportError:
            return False


def child(process, word):
    """The descendant of `up` that runs a role, or `kafka.Kafka`."""
    for descendant in psutil.Process(process.pid).children(recursive=True):
        try:
            command = descendant.cmdline()
        except psutil.Error:
            continue
        if word in command and command[0] != "/bin/sh":
            return descendant
    return None
