"""Answering a report from the commands and the API, and what an operator is told when nobody does."""

import base64

import pytest

from tests.support.sandbox import SandboxServer
from tests.support.site import Site
from tests.support.starter import own_topics
from tests.support.waiting import wait_until

pytestmark = pytest.mark.slow

SECRET = "whsec_" + base64.b64encode(b"a secret for these tests").decode()


@pytest.fixture(scope="module")
def site(broker, tmp_path_factory):
    settings = {
        "PROVIDERS__MAIN__WEBHOOK_SECRET": SECRET,
        "QUEUES__MAINTENANCE__ACKNOWLEDGE_WITHIN": "1h",
        "QUEUES__LEASING__ACKNOWLEDGE_WITHIN": "1s",
        "FORMS__CONTACT__RECEIPT": "true",
    }
    with (
        SandboxServer() as sandbox,
        Site(tmp_path_factory.mktemp("site"), sandbox.url, own_topics(broker), **settings) as site,
    ):
        sandbox.configure_webhooks(url=f"{site.intake}/webhooks/main", secret=SECRET, automatic=False)
        site.sandbox = sandbox
        site.up()
        yield site


def linked(site, reference, cause):
    return wait_until(lambda: [each for each in site.story(reference)["linked"] if each["cause"] == cause])


def alerts(site):
    return {alert["alert"]: alert["message"] for alert in site.status()["alerts"]}


def test_a_report_is_acknowledged_reopened_and_closed_and_each_can_be_said_twice(site):
    report = site.story(site.post("The gate squeaks"), state="sent")["id"]
    wait_until(lambda: site.queue("maintenance")["unacknowledged"] == 1)
    assert "maintenance has 1 unacknowledged (0 overdue)" in site.run("status")

    assert "Acknowledged: 1." in site.run("acknowledge", report, "--reason", "on my way")
    wait_until(lambda: site.story(report)["acknowledged_at"])
    assert "already acknowledged" in site.run("acknowledge", report, "--reason", "again")
    wait_until(lambda: site.queue("maintenance")["unacknowledged"] == 0)

    assert "Reopened: 1." in site.run("reopen", report, "--reason", "the wrong one")
    site.story(report, acknowledged_at=None)
    assert "Closed: 1." in site.run("close", "--handling", "unacknowledged", "--reason", "oiled", "--yes")
    wait_until(lambda: site.story(report)["closed_at"])
    assert "already closed" in site.run("close", report, "--reason", "again")
    assert "oiled" in site.run("why", report)


def test_what_is_not_ours_goes_to_review_and_leaves_it_when_closed_through_the_api(site):
    report = site.story(site.post("Is the gym open?", "rent"), state="sent")["id"]
    assert "Sent to review: 1." in site.run("disown", report, "--reason", "not about money")
    (copy,) = linked(site, report, "forward")
    site.story(copy["id"], queue="review", state="sent")
    wait_until(lambda: site.status()["cases"]["to_review"] == 1)

    order = {"action": "close", "which": {"ids": [report, copy["id"]]}, "reason": "answered"}
    ticket = site.api("/api/actions", order).json()
    assert (ticket["targets"], ticket["skipped"]) == (1, {"same_case": 1})
    wait_until(lambda: site.status()["cases"]["to_review"] == 0)


def test_the_end_of_a_chain_is_an_alert_until_someone_acknowledges(site):
    report = site.post("May I view the flat?", "leasing")
    assert report in wait_until(lambda: alerts(site).get("unanswered"))
    site.run("acknowledge", report, "--reason", "phoned them")
    wait_until(lambda: "unanswered" not in alerts(site))


def test_a_visitor_who_complains_gets_no_more_receipts_until_that_is_lifted(site):
    address = "ann@example.org"
    (receipt,) = linked(site, site.story(site.post("A question", "rent", email=address))["id"], "receipt")
    site.story(receipt["id"], state="sent")
    refused = site.attempt("reassign", receipt["id"], "--to", "review", "--reason", "by mistake")
    assert (refused.returncode, "not a report for staff" in refused.stdout) == (1, True)

    site.sandbox.feedback(receipt["id"], "complained")
    (entry,) = wait_until(lambda: site.json("suppressed"), interval=0.5)
    assert (entry["delivery_id"], entry["reason"]) == (receipt["id"], "complained")
    assert address not in site.run("suppressed") + site.run("events") + site.output

    site.run("unsuppress", address.upper(), "--reason", "she asked")
    assert site.json("suppressed") == []
    assert site.attempt("unsuppress", address, "--reason", "again").returncode == 1
