"""A gas report that nobody answers, from a folder that `init` made, on a real broker and real processes."""

import base64
import re

import pytest

from tests.support.site import Site, child
from tests.support.waiting import wait_until

SECRET = "whsec_" + base64.b64encode(b"a secret for these tests").decode()
PAGER = """
[providers.pager]
kind = "webhook"
url = "{url}/hooks/pager"

[queues.pager]
owner = "on-call"
provider = "pager"

[queues.slow]
owner = "on-call"
to = ["slow@example.com"]
acknowledge_within = "1h"
escalate_to = "escalation"
"""
EDITS = (('# copy_to = ["pager"]', 'copy_to = ["pager"]'), ('within = "10m"', 'within = "3s"'))


def mail_about(sandbox, words, to):
    return [each for each in sandbox.emails if words in each.email.text and to in str(each.json)]


def link_in(email):
    return re.search(r"http://[\w.:]+/ack/[\w-]+", email.email.text)[0]


@pytest.mark.slow
def test_an_unanswered_report_pages_escalates_once_across_a_crash_and_is_acknowledged(
    tmp_path, sandbox, kafka_settings
):
    settings = {"PROVIDERS__MAIN__WEBHOOK_SECRET": SECRET, "QUEUES__ESCALATION__ACKNOWLEDGE_WITHIN": "1h"}
    with Site(
        tmp_path / "site", sandbox.url, kafka_settings, EDITS, PAGER.format(url=sandbox.url), **settings
    ) as site:
        sandbox.configure_webhooks(url=f"{site.intake}/webhooks/main", secret=SECRET, automatic=False)
        up = site.up()
        gas = site.post("I smell gas", "leasing")
        (first,) = wait_until(lambda: mail_about(sandbox, "I smell gas", "on-call@example.com"))
        wait_until(lambda: mail_about(sandbox, "I smell gas", "[Webhook] pager"))
        child(up, "worker").kill()

        (escalation,) = wait_until(
            lambda: mail_about(sandbox, "I smell gas", "duty-manager@example.com"), 120
        )
        assert escalation.email.subject.startswith("ESCALATED")
        assert link_in(escalation) != link_in(first)
        assert site.http.post(link_in(escalation)).status_code == 200
        wait_until(lambda: site.story(gas)["acknowledged_at"])
        linked = [(each["queue"], each["cause"]) for each in site.story(gas)["linked"]]
        assert sorted(linked) == [("escalation", "escalation"), ("pager", "copy")]

        # These two come once the content store has the form, so the worker reads it back from there.
        stored = set((site.folder / ".waybill/content").glob("??/*"))
        bounced = site.story(site.post("The lift is stuck open", "slow"), state="sent")["id"]
        wait_until(lambda: set((site.folder / ".waybill/content").glob("??/*")) - stored)
        sandbox.feedback(bounced, "bounced")
        (second,) = wait_until(lambda: mail_about(sandbox, "The lift", "duty-manager@example.com"))
        assert site.http.post(link_in(second), data={"action": "disown"}).status_code == 200
        wait_until(lambda: mail_about(sandbox, "The lift", "review@example.com"))

        assert len(mail_about(sandbox, "I smell gas", "duty-manager@example.com")) == 1
        assert link_in(first).rpartition("/")[2] not in site.output + site.run("events")
