"""The runbook's commands, in order, against a site that has each kind of trouble."""

import base64
import re
import shlex
from pathlib import Path

import pytest
from msgspec.structs import replace

from tests.support.site import Site
from waybill.admin.alerts import PROVIDER_ALERTS, QUEUE_ALERTS, SYSTEM_ALERTS
from waybill.domain.events import SPAM_CHECK_UNAVAILABLE
from waybill.domain.submission import Submission
from waybill.ports import Write
from waybill.sandbox import Fault
from waybill.schemas import codec, topics

pytestmark = pytest.mark.slow

RUNBOOK = (Path(__file__).parents[2] / "docs/runbook.md").read_text()
SECRET = "whsec_" + base64.b64encode(b"a secret for these tests").decode()


def test_every_alert_has_an_entry():
    entries = set(re.findall(r"^## (\w+)$", RUNBOOK, re.MULTILINE))
    assert entries == {*QUEUE_ALERTS, *PROVIDER_ALERTS, *SYSTEM_ALERTS, "waybill_down"}


async def test_its_commands_clear_the_trouble(tmp_path, sandbox, kafka_settings, pipeline):
    settings = {"PROVIDERS__MAIN__WEBHOOK_SECRET": SECRET, "QUEUES__ACCOUNTING__MAX_ATTEMPTS": "1"}
    sandbox.configure(refused_addresses=["emergency@example.com"])
    sandbox.script(Fault("drop", containing="unanswered"))
    with Site(tmp_path / "live", sandbox.url, kafka_settings, **settings) as site:
        site.up()
        sandbox.configure_webhooks(url=f"{site.intake}/webhooks/main", secret=SECRET, automatic=False)
        await pipeline.writer.open()
        request = pipeline.writer.pin("contact", Submission({"message": "misdirected"})).request
        request = replace(request, event=replace(request.event, queue="nonesuch"))
        await pipeline.log.append([Write(topics.REQUESTS, 0, codec.encode(request), b"key")])
        misdirected = request.event.delivery_id
        rejected, unknown, bounced = (
            site.post("refused", "emergency"),
            site.post("unanswered", "rent"),
            site.post("a"),
        )
        for reference in (misdirected, rejected, unknown):
            site.story(reference, state="failed")
        unjudged = await pipeline.submit(suspect=SPAM_CHECK_UNAVAILABLE)
        site.story(unjudged, state="quarantined")
        site.story(bounced, state="sent")
        sandbox.feedback(bounced, "bounced")
        site.story(bounced, feedback="bounced")
        firing = {alert["alert"] for alert in site.status()["alerts"]}
        assert firing == {"dead_letters", "unknown_outcomes", "bounces", "undefined_queue", "spam_check"}

        for command in re.findall(r"^waybill (.*)$", RUNBOOK, re.MULTILINE):
            site.run(*shlex.split(command))
            if command.startswith("pause"):
                junk = site.story(site.post("junk", "leasing"), state="pending")["id"]

        for reference in (misdirected, rejected, unknown, unjudged, site.story(bounced)["forwarded_as"][0]):
            site.story(reference, state="sent")
        site.story(junk, state="discarded")
        assert {alert["alert"] for alert in site.status()["alerts"]} == {"bounces"}
        assert set(sandbox.deliveries.values()) == {1}
