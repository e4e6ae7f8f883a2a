"""`waybill run intake` through outages and signals."""

import signal
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress

import httpx
import pytest

from tests.support.intake import BROWSER, head, kept
from tests.support.starter import kafka_section, starter
from tests.support.waiting import wait_until
from waybill.embedded.broker import Broker
from waybill.embedded.claims import free_ports

pytestmark = pytest.mark.slow

FORM = {"email": "ann@example.com", "category": "plumbing", "message": "my-private-words"}


def command(folder):
    return [sys.executable, "-m", "waybill", "run", "intake", "--config", folder / "waybill.toml"]


def status(http, path):
    with suppress(httpx.TransportError):
        return http.get(path).status_code


@contextmanager
def running(folder, add=""):
    (port,) = free_ports(1)
    starter(folder, ("127.0.0.1:8080", f"127.0.0.1:{port}"), ("rate_limit = 60", "rate_limit = 0"), add=add)
    with (
        (folder / "log").open("w") as log,
        subprocess.Popen(command(folder), stdout=log, stderr=log) as process,
        httpx.Client(base_url=f"http://127.0.0.1:{port}", trust_env=False, timeout=30) as http,
    ):
        try:
            wait_until(lambda: status(http, "/healthz") == 200)
            yield process, http
        finally:
            process.kill()


def test_without_kafka_nothing_is_acknowledged_and_intake_recovers_unaided(tmp_path):
    with running(tmp_path) as (_, http):
        assert http.post("/forms/contact", data=FORM).status_code == 503
        with Broker(tmp_path / ".waybill") as broker:
            wait_until(lambda: status(http, "/readyz") == 200)
            assert http.post("/forms/contact", data=FORM).status_code == 202
            broker.kill()
            page = http.post("/forms/contact", data=FORM, headers=BROWSER)
            assert (page.status_code, kept(page)) == (503, list(FORM.items()))
            assert "may not have been sent" in page.text
            assert "Kafka" in http.get("/readyz").json()["detail"]
            broker.start()
            wait_until(lambda: status(http, "/readyz") == 200)
            assert http.post("/forms/contact", data=dict(kept(page)), headers=BROWSER).status_code == 303
            broker.kill()
    log = (tmp_path / "log").read_text()
    assert "not_ready" in log
    assert not any(value in log for value in FORM.values())


def test_signals_drop_no_request_and_a_second_listener_is_refused(tmp_path, kafka_settings):
    with running(tmp_path, kafka_section(kafka_settings)) as (process, http):
        wait_until(lambda: status(http, "/readyz") == 200)
        second = subprocess.run(command(tmp_path), capture_output=True, text=True, timeout=60)
        assert (second.returncode, "the port is in use" in second.stderr) == (1, True)

        def queue():
            return http.post("/forms/contact", data=FORM).raise_for_status().json()["queue"]

        assert queue() == "review"
        with ThreadPoolExecutor(4) as pool:
            posting = [pool.submit(wait_until, lambda: queue() == "maintenance", 60, 0) for _ in range(4)]
            starter(tmp_path, ('"repair"]', '"repair", "plumbing"]'))
            process.send_signal(signal.SIGHUP)
            assert all(each.result() for each in posting)

        (tmp_path / "templates" / "default.txt").write_text("{% if %}")
        process.send_signal(signal.SIGHUP)
        wait_until(lambda: "reload_refused" in (tmp_path / "log").read_text())
        assert queue() == "maintenance"

        with socket.create_connection(("127.0.0.1", http.base_url.port), timeout=30) as connection:
            connection.sendall(head(7).replace(b"Host", b"Expect: 100-continue\r\nHost"))
            assert b" 100 " in connection.recv(100)
            process.terminate()
            wait_until(lambda: status(http, "/healthz") is None)
            connection.sendall(b"a=whole")
            assert connection.recv(100).startswith(b"HTTP/1.1 202")
        assert process.wait(30) == 0
