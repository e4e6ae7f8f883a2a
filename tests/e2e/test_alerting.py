"""Someone is told, under the settings that `init` writes."""

import asyncio
import subprocess
from contextlib import suppress
from pathlib import Path
from unittest.mock import Mock

import httpx
import psutil
import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer
from msgspec.structs import replace

from tests.support.site import WAYBILL, Site, child
from tests.support.waiting import eventually, wait_until
from waybill.admin import alerts
from waybill.admin.job_failures import JobFailures
from waybill.admin.status import measure
from waybill.cli.wiring.admin import open_admin
from waybill.disk import space_at
from waybill.domain.events import SPAM_CHECK_UNAVAILABLE, SpamCheckFailed
from waybill.domain.submission import Submission
from waybill.journal import record_events

pytestmark = pytest.mark.slow

TOKEN = "a-token-for-this-test-only"


class SiteOnSmallDisk(Site):
    """`up` has a mount namespace of its own, in which data_dir is a small disk that everyone may read."""

    def start(self, *arguments):
        (self.folder / ".waybill").mkdir()
        script = (
            'mount -t tmpfs -o size=300m,mode=755 none .waybill && mkdir -m 755 .waybill/index && exec "$@"'
        )
        with self._log.open("a") as log:
            command = ["unshare", "-rm", "sh", "-c", script, "sh", *WAYBILL, *arguments]
            process = subprocess.Popen(command, cwd=self.folder, env=self.environment, stdout=log, stderr=log)
        self._processes.append(process)
        self.disk = Path(f"/proc/{process.pid}/cwd/.waybill")
        return process

    def fill(self, leaving):
        with suppress(OSError), open(self.disk / "ballast", "ab", buffering=0) as ballast:
            while not leaving or space_at(self.disk).free > leaving:
                ballast.write(bytes(1 << 20))

    def firing(self):
        return {
            f"{a['alert']} {a['subject']}".strip()
            for a in self.api("/api/status", token=TOKEN).json()["alerts"]
        }


def test_a_filling_disk_and_the_restarts_that_follow_are_mailed_with_no_alert_settings(tmp_path, sandbox):
    if subprocess.run("unshare -rm true", shell=True, capture_output=True).returncode:
        pytest.skip("this machine allows no mount namespace")
    with SiteOnSmallDisk(tmp_path, sandbox.url, ALERTS__INTERVAL="500ms", ADMIN__TOKEN=TOKEN) as site:
        up = site.up()
        site.post("The tap drips.")
        wait_until(lambda: sandbox.emails)
        assert [path.name for path in site.disk.iterdir() if path.stat().st_mode & 0o077] == []
        assert site.firing() == set()

        sandbox.stop()
        site.fill(leaving=100_000_000)
        assert site.firing() == {"disk_space"}
        site.fill(leaving=0)
        killed = set()
        while "restart_loop kafka" not in site.firing():
            assert len(killed) < 5
            with suppress(psutil.NoSuchProcess):
                broker = wait_until(lambda: (found := child(up, "kafka.Kafka")) not in killed and found)
                killed.add(broker)
                broker.kill()
                broker.wait(30)
        wait_until(lambda: "kafka_down" in site.firing(), timeout=120, interval=1)

        sandbox.start()
        [email] = wait_until(lambda: sandbox.alerts)
        assert email.json["to"] == ["review@example.com"]
        assert all(name in email.json["text"] for name in ("disk_space", "disk_full", "restart_loop kafka"))
        wait_until(lambda: '"told_mark":0' in (site.disk / "alert-mail.json").read_text())


@pytest.fixture
async def monitor():
    """A webhook and a heartbeat's monitor."""

    async def note(request):
        server.calls.append(await request.json() if request.method == "POST" else "beat")
        return web.Response()

    app = web.Application()
    app.router.add_route("*", "/", note)
    async with TestServer(app, host="127.0.0.1") as server:
        server.calls, server.url = [], str(server.make_url("/"))
        yield server


def told(monitor, state="firing"):
    return {
        f"{c['alert']} {c['subject']}".strip(): c["message"]
        for c in monitor.calls
        if c != "beat" and c["state"] == state
    }


async def test_only_judged_spam_expires_and_people_are_told_of_all_that_is_in_quarantine(pipeline, monitor):
    pipeline.configure(
        admin={"listen": "127.0.0.1:0"},
        alerts={"interval": "200ms", "webhook_url": monitor.url},
        content_retention="20s",
    )
    await pipeline.start_worker()
    async with open_admin(pipeline.writer.pinner) as admin:
        unjudged = await pipeline.submit(suspect=SPAM_CHECK_UNAVAILABLE)
        pinned = pipeline.writer.pin("contact", Submission({"category": "emergency", "message": "Help"}))
        event = replace(pinned.request.event, suspect="honeypot", quarantined=True)
        await pipeline.log.append([pinned._replace(request=replace(pinned.request, event=event)).write(2)])
        await pipeline.finished(unjudged, event.delivery_id)
        await record_events(pipeline.log, [SpamCheckFailed(at=pipeline.now(), cause="the secret is refused")])
        spam = await pipeline.submit(suspect="honeypot")

        await pipeline.first(spam, "Discarded")
        await eventually(lambda: "quarantine_expiring maintenance" in told(monitor, "cleared"))
        assert told(monitor).keys() >= {"spam_check", "suspect_emergencies emergency"}
        assert "quarantine_expiring emergency" not in told(monitor)
        assert [pipeline.history(each) for each in (unjudged, event.delivery_id)] == [["Quarantined"]] * 2
        assert (
            await measure(admin.context, JobFailures())
        ).incidents.spam_check_fault == "the secret is refused"


async def test_a_chore_that_keeps_failing_is_an_alert_shows_on_readyz_and_stops_the_heartbeat(
    pipeline, monitor, monkeypatch
):
    urls = {"webhook_url": monitor.url, "heartbeat_url": monitor.url}
    pipeline.configure(
        admin={"listen": "127.0.0.1:0"}, alerts={"interval": "50ms", **urls}, kafka={"segment_age": "1s"}
    )
    monkeypatch.setitem(alerts._GRACE_MS, "admin_fault", 2_000)
    await pipeline.start_worker()
    async with open_admin(pipeline.writer.pinner) as admin, httpx.AsyncClient(trust_env=False) as client:
        readyz = f"http://127.0.0.1:{admin.port}/readyz"
        await eventually(lambda: "beat" in monitor.calls)
        with monkeypatch.context() as patch:
            patch.setattr(
                admin.context.files, "list", Mock(side_effect=PermissionError(13, "Permission denied"))
            )
            await eventually(lambda: "admin_fault files" in told(monitor))
            beats = monitor.calls.count("beat")
            assert "Permission denied" in told(monitor)["admin_fault files"]
            reply = await client.get(readyz)
            assert (reply.status_code, reply.json()["problems"]) == (503, ["The files job keeps failing."])
            await asyncio.sleep(1.5)
            assert monitor.calls.count("beat") == beats
        await eventually(
            lambda: "admin_fault files" in told(monitor, "cleared") and monitor.calls.count("beat") > beats
        )
