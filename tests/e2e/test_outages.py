"""What an operator sees, and can still do, with the workers or ClickHouse down."""

import json
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from tests.support.clickhouse_front import Front
from tests.support.site import Site
from tests.support.waiting import wait_until
from waybill.embedded.claims import free_ports

pytestmark = pytest.mark.slow


@pytest.fixture
def chat():
    """Refuses its first call, as a service in trouble would."""

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            calls.append(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
            self.send_response(200 if len(calls) > 1 else 500)
            self.end_headers()

        def log_message(self, *_):
            pass

    calls = []
    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}/secret-path", calls
        server.shutdown()


def test_with_no_worker_the_age_alert_fires_and_an_action_waits_for_one(
    tmp_path, sandbox, kafka_settings, chat
):
    url, calls = chat
    settings = {
        "ALERTS__WEBHOOK_URL": url,
        "ALERTS__INTERVAL": "300ms",
        "QUEUES__LEASING__OBJECTIVE": "1s",
        "REDIRECT_ALL_TO": "staging@example.com",
    }
    with Site(tmp_path, sandbox.url, kafka_settings, **settings) as site:
        site.up("--workers", "0")
        assert "redirected to staging@example.com" in site.run("status")
        kept, withdrawn = site.post("kept", "leasing"), site.post("withdrawn", "leasing")
        assert site.story(withdrawn, state="pending")["waits"][-1]["cause"] == "no_worker"
        wait_until(lambda: len(calls) == 2)
        assert site.queue("leasing")["open"] == 2
        assert 'waybill_alert{alert="queue_age",subject="leasing"} 1.0' in site.api("/metrics").text
        assert site.json("pause", "accounting", "--reason", "nobody to wait for")["stopped"]
        assert "have not yet applied" in site.run("discard", withdrawn, "--reason", "sent by mistake")

        health = f"127.0.0.1:{free_ports(1)[0]}"
        site.start("run", "worker", "--health", health)
        wait_until(lambda: site.ready(f"http://{health}"))
        assert site.story(kept, state="sent")["waits"][0]["cause"] == "no_worker"
        site.story(withdrawn, state="discarded")
        assert sandbox.deliveries == {kept: 1}
        ages = wait_until(
            lambda: (c := [c for c in calls if c["alert"] == "queue_age"])[-1]["state"] == "cleared" and c
        )
        assert [call["state"] for call in ages] == ["firing", "firing", "cleared"]
        assert "leasing" in ages[0]["text"]
        assert "secret-path" not in site.output


def test_with_clickhouse_down_delivery_goes_on_and_status_and_pause_still_work(
    tmp_path, sandbox, kafka_settings
):
    with (
        Front(tmp_path / "clickhouse") as front,
        Site(tmp_path / "site", sandbox.url, kafka_settings, CLICKHOUSE__URL=front.url) as site,
    ):
        site.up()
        front.stop()
        site.run("pause", "leasing", "--reason", "during the outage")
        paused, sent = site.post("waits", "leasing"), site.post("goes")
        wait_until(lambda: sandbox.deliveries[sent])
        sandbox.configure(revoked=True)
        held = site.post("is held")
        wait_until(lambda: site.status()["providers"][0]["hold"])
        status = site.json("status")
        leasing = next(queue for queue in status["queues"] if queue["queue"] == "leasing")
        assert (leasing["paused"], leasing["open"], leasing["oldest_age_seconds"] > 0) == (True, None, True)
        assert status["providers"][0]["hold"]["reason"] == "account_fault"
        assert "provider_hold" in {alert["alert"] for alert in status["alerts"]}
        assert "ClickHouse" in site.attempt("why", sent).stderr
        assert (site.ready(site.admin), site.ready(site.intake)) == (False, True)

        front.start()
        sandbox.configure(revoked=False)
        site.story(sent, state="sent")
        assert "account_fault" in {wait["cause"] for wait in site.story(held, state="sent")["waits"]}
        assert site.story(paused, state="pending")["waits"][-1]["cause"] == "paused"
        assert site.ready(site.admin)
