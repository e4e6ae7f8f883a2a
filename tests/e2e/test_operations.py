"""An operator's night, through the real commands."""

import base64
import csv
import getpass
import io
import json
import signal
from collections import Counter

import pyarrow.parquet
import pytest

from tests.support.sandbox import SandboxServer
from tests.support.site import Site
from tests.support.starter import own_topics
from tests.support.waiting import wait_until
from waybill.sandbox import Fault

SECRET = "whsec_" + base64.b64encode(b"a secret for these tests").decode()
ACTOR = f"admin ({getpass.getuser()})"


@pytest.fixture(scope="module")
def running(broker, tmp_path_factory):
    kafka = own_topics(broker)
    settings = {
        "PROVIDERS__MAIN__WEBHOOK_SECRET": SECRET,
        "QUEUES__ACCOUNTING__MAX_ATTEMPTS": "1",
        "FORMS__CONTACT__AUDIT_FIELDS": "building",
        "ALERTS__INTERVAL": "500ms",
    }
    with (
        SandboxServer() as sandbox,
        Site(tmp_path_factory.mktemp("site"), sandbox.url, kafka, **settings) as site,
    ):
        sandbox.configure_webhooks(url=f"{site.intake}/webhooks/main", secret=SECRET, automatic=False)
        site.sandbox, site.process = sandbox, site.up()
        yield site


@pytest.fixture
def site(running):
    yield running
    running.sandbox.clear_faults()
    print(running.output[-3000:])


def events_of(story, kind):
    return [event for event in story["events"] if event["type"] == kind]


def reload(site):
    earlier = site.output.count('"reloaded"')
    site.process.send_signal(signal.SIGHUP)
    wait_until(lambda: site.output.count('"reloaded"') == earlier + 3)


def test_a_wrong_template_under_throttling_is_paused_corrected_and_drained(site):
    sandbox, subject = site.sandbox, site.folder / "templates/leasing.subject.txt"
    subject.write_text("Wrong")
    reload(site)
    gone = site.post("goes out wrong", "leasing")
    site.story(gone, state="sent")
    sandbox.script(Fault(status=429, retry_after=2, times=None))
    throttled = site.post("is throttled", "leasing")
    site.story(throttled, state="deferred")

    assert "leasing is paused" in site.run("pause", "leasing", "--reason", "wrong template")
    requests_at_pause = len(sandbox.requests)
    sandbox.clear_faults()
    waiting = [throttled, *(site.post(f"waits {n}", "leasing") for n in range(14))]
    wait_until(lambda: site.queue("leasing")["open"] == 15)
    assert "wrong template" in site.run("status")

    subject.write_text("Right")
    reload(site)
    correct = ("replay", "--queue", "leasing", "--template", "current", "--reason", "fixed the subject")
    plan = site.json(*correct, "--dry-run")
    assert (plan["targets"], plan["skipped"]) == (15, {"sent": 1})
    unconfirmed = site.attempt(*correct)
    assert (unconfirmed.returncode, "15" in unconfirmed.stderr, "--yes" in unconfirmed.stderr) == (
        1,
        True,
        True,
    )
    assert "Replayed: 15." in site.attempt(*correct, answer="y\n").stdout
    assert site.json(*correct, "--yes")["targets"] == 0
    assert len(sandbox.requests) == requests_at_pause

    site.run("resume", "leasing", "--rate", "5")
    stories = [site.story(each, state="sent") for each in waiting]
    emails = {email.delivery_id: email for email in sandbox.emails}
    assert {each: sandbox.deliveries[each] for each in (gone, *waiting)} == Counter([gone, *waiting])
    assert [emails[each].json["subject"] for each in (gone, *waiting)] == ["Wrong"] + ["Right"] * 15
    resumed = site.json(
        "sql", "SELECT toUnixTimestamp64Milli(max(at)) AS ms FROM notices WHERE type = 'Resumed'"
    )
    for count, at in enumerate(sorted(emails[each].at for each in waiting), start=1):
        assert count <= 5 * (at - resumed[0]["ms"] / 1000) + 2
    (replayed,) = events_of(stories[0], "Replayed")
    assert (replayed["actor"], replayed["note"]) == (ACTOR, "fixed the subject")
    assert "Wrong" in site.run("revision", replayed["previous_template_revision"])
    assert {"rate_limited", "paused"} <= {wait["cause"] for wait in stories[0]["waits"]}
    assert "draining" in {wait["cause"] for story in stories for wait in story["waits"]}
    told = site.run("why", f" {throttled.lower()} ")
    assert f"by {ACTOR}: fixed the subject" in told
    assert "wrong template" in told
    wait_until(lambda: site.queue("leasing")["drain_rate"] is None)


def test_invalid_settings_leave_the_old_ones_in_force_and_a_diversion_takes_effect(site):
    good = site.config.read_text()
    site.config.write_text(good + "\n[retri]\n")
    site.process.send_signal(signal.SIGHUP)
    wait_until(lambda: site.output.count("reload_refused") == 3)
    site.story(site.post("still accepted"), state="sent", queue="maintenance")
    site.config.write_text(
        good.replace('template = "maintenance"', 'template = "maintenance"\ndivert_to = "review"')
    )
    reload(site)
    site.story(site.post("diverted"), state="sent", queue="review")
    site.config.write_text(good)
    reload(site)


def test_any_sent_form_is_forwarded_once_but_a_filter_takes_only_what_needs_an_owner(site):
    misfiled = site.post("Where can guests park?", "parking", building="Fir")
    ordinary = site.post("An ordinary repair", building="Fir")
    site.story(misfiled, state="sent", queue="review")
    site.story(ordinary, state="sent")
    broad = ("reassign", "--field", "building=Fir", "--to", "leasing", "--reason", "it is leasing's", "--yes")
    assert "Left alone: 1, already sent (give its id, or --include handled)." in site.run(*broad)
    copy = site.story(wait_until(lambda: site.story(misfiled)["forwarded_as"])[0], state="sent")
    assert (copy["forwarded_from"], copy["recipients"]) == (misfiled, ["leasing@example.com"])
    assert json.loads(site.attempt(*broad, "--json").stdout)["skipped"] == {"forwarded": 1, "sent": 2}

    urgent = ("reassign", ordinary, "--to", "emergency", "--reason", "it is worse than it reads")
    assert "Already handled, and to be sent again as a copy: 1." in site.run(*urgent, "--dry-run")
    assert site.run(*urgent).startswith("Forwarded: 1.\nAddressed to ")
    assert "Left alone: 1, already forwarded there." in site.run(*urgent)
    (link,) = wait_until(lambda: events_of(site.story(ordinary), "Forwarded"))
    site.story(link["ref"], state="sent", queue="emergency")
    assert (link["actor"], link["note"]) == (ACTOR, "it is worse than it reads")
    for words in ("guests park", "ordinary repair"):
        assert sum(words in email.json["text"] for email in site.sandbox.emails) == 2


def test_a_bounce_alerts_and_can_be_forwarded(site):
    bounced = site.post("The lift is stuck")
    site.story(bounced, state="sent")
    site.sandbox.feedback(bounced, "bounced", "delivered", "bounced")
    site.story(bounced, feedback="bounced")
    assert "bounces" in {alert["alert"] for alert in site.status()["alerts"]}
    assert (
        site.json("reassign", "--feedback", "bounced", "--to", "review", "--reason", "full mailbox", "-y")[
            "forwarded"
        ]
        == 1
    )


def test_an_unknown_outcome_needs_a_choice_unless_feedback_settles_it(site):
    site.sandbox.script(Fault("drop", accept=True, containing="taken"), Fault("drop", containing="lost"))
    taken = site.post("taken", "billing")
    site.story(taken, reason="outcome_unknown")
    lost = site.post("lost", "billing")
    site.story(lost, reason="outcome_unknown")
    refused = site.attempt("replay", lost, "--reason", "try")
    assert (refused.returncode, "--send-again" in refused.stdout) == (1, True)
    site.sandbox.feedback(taken, "delivered")
    assert events_of(site.story(taken, state="sent"), "MarkedSent")[0]["actor"] == "waybill"
    site.run(
        "replay", "--cause", "outcome_unknown", "--send-again", "--reason", "not in the mailbox", "--yes"
    )
    site.story(lost, state="sent")
    assert site.sandbox.deliveries[taken] == site.sandbox.deliveries[lost] == 1


def test_deliveries_are_found_exported_and_reported_by_their_audit_fields_and_address(site, tmp_path):
    ours = site.post("A draught", building="=Elm House", email="Ann@Example.org")
    spam = site.post("Buy now, ann@example.org", "leasing", _gotcha="x", email="bot@example.org")
    site.story(ours, state="sent")
    site.story(spam, state="quarantined")
    assert [row["id"] for row in site.json("find", "--field", "Building==elm  house")] == [ours]
    assert [row["id"] for row in site.json("find", "--email", " ann@example.org")] == [ours]
    assert spam in site.run("find", "--state", "quarantined", "--since", "1h")
    (row,) = csv.DictReader(io.StringIO(site.run("export", ours).removeprefix("\ufeff")))
    assert (row["delivery_id"], row["state"], row["field.building"]) == (ours, "sent", "'=Elm House")
    site.run("export", "--queue", "maintenance", "--output", str(tmp_path / "out.parquet"))
    assert ours in pyarrow.parquet.read_table(tmp_path / "out.parquet")["delivery_id"].to_pylist()
    assert site.json("report", ours)[0]["share_met"] == 1
    assert "A draught" in site.run("show", ours)
    assert wait_until(lambda: events_of(site.story(ours), "ContentRead"))[0]["actor"] == ACTOR
    site.run("discard", spam, "--reason", "spam")
    site.story(spam, state="discarded")


def test_a_rebuild_gives_the_same_answers_and_sends_nothing(site):
    settled = site.post("Before the rebuild")
    before, requests = site.story(settled, state="sent"), len(site.sandbox.requests)
    assert "Rebuilt" in site.run("rebuild")
    assert (site.story(settled), len(site.sandbox.requests)) == (before, requests)
    raw = [json.loads(line) for line in site.run("events").splitlines()]
    assert [e["type"] for e in raw if e.get("delivery_id") == settled] == [
        "DeliveryRequested",
        "Attempted",
        "Sent",
    ]


@pytest.mark.parametrize(
    ("arguments", "status", "words"),
    [
        (["why", "01ARZ3NDEKTSV4RRFFQ69G5FAV"], 1, "no delivery with the reference"),
        (["discard", "nonesuch", "--reason", "x"], 1, "no delivery with the reference"),
        (["pause", "leesing", "--reason", "x"], 1, "Did you mean leasing?"),
        (["find", "--queue", "maintainance"], 1, "Did you mean maintenance?"),
        (["find", "--rule", "hazard"], 1, "Did you mean rule:hazard?"),
        (["find", "--form", "contacts"], 1, "Did you mean contact?"),
        (["find", "--revision", "nonesuch"], 1, "no template revision named"),
        (["find", "--state", "quarantined", "--cause", "honypot"], 1, "Did you mean honeypot?"),
        (["export", "--field", "biulding=Elm"], 1, "Did you mean building?"),
        (["find", "--field", "building=Elm", "--field", "building=Ash"], 2, "one field twice"),
        (["find", "--since", "31/12/2026"], 2, "not a time"),
        (["discard", "--reason", "everything?"], 2, "at least one filter"),
        (["discard", "--queue", "", "--state", "pending", "--reason", "x"], 2, "--queue is empty"),
        (["discard", "--field", "building=", "--reason", "x", "--yes"], 2, "a name and a value"),
        (
            ["export", "--rule", "Review:Contradictory", "--field", "Building=Nowhere"],
            0,
            "No delivery matches",
        ),
        (["replay", "--state", "failed"], 2, "--reason"),
        (["pause", "leasing", "--reason", "x", "--for", "soon"], 2, "not a duration"),
        (["sql", "DROP TABLE event_rows"], 1, ""),
        (["sql", "SELECT nonesuch FROM deliveries"], 1, "nonesuch"),
    ],
    ids=lambda value: " ".join(value) if isinstance(value, list) else "",
)
def test_a_slip_gets_a_sentence_and_the_right_exit_status(site, arguments, status, words):
    done = site.attempt(*arguments)
    assert (done.returncode, words in done.stderr, "Traceback" in done.stderr) == (status, True, False), (
        done.stderr
    )


def test_two_posts_under_one_key_are_one_delivery_that_either_reference_finds(site):
    form, url = {"message": "sent twice"}, f"{site.intake}/forms/contact"
    first, second = (
        site.http.post(url, json=form, headers={"Idempotency-Key": "k"}).json()["id"] for _ in range(2)
    )
    assert site.story(second, state="sent", duplicates=[second])["id"] == first
    assert (site.sandbox.deliveries[first], site.sandbox.deliveries[second]) == (1, 0)


def test_a_replay_never_guesses_between_old_and_new_recipients(site):
    good = site.config.read_text()
    site.sandbox.script(Fault(status=422, containing="misaddressed", times=None))
    site.config.write_text(good.replace("maintenance@example.com", "former@example.com"))
    reload(site)
    ids = [site.story(site.post(f"misaddressed {n}"), state="failed")["id"] for n in range(3)]
    site.sandbox.clear_faults()
    stale = {"action": "replay", "which": {"ids": ids}, "reason": "x"}
    stale["counted_at"] = site.api("/api/actions", {**stale, "dry_run": True}).json()["counted_at"]
    site.config.write_text(good)
    reload(site)
    assert site.api("/api/actions", stale).status_code == 409

    refused = site.attempt("replay", *ids, "--reason", "mended")
    assert (refused.returncode, "--recipients current" in refused.stdout) == (1, True)
    assert "3 pinned to former@example.com; current: maintenance@example.com." in refused.stdout
    told = site.run("replay", ids[0], "--recipients", "current", "--reason", "mended")
    assert told == "Replayed: 1.\nAddressed to maintenance@example.com: 1.\n"
    site.run("replay", ids[1], "--recipients", "pinned", "--reason", "it was hers")
    site.run("reassign", ids[2], "--to", "maintenance", "--reason", "mended")
    for each in ids:
        site.story(each, state="sent")
    to = {email.delivery_id: email.json["to"] for email in site.sandbox.emails}
    assert [to[each] for each in ids] == [
        [f"{name}@example.com"] for name in ("maintenance", "former", "maintenance")
    ]


def test_a_filter_releases_no_spam_unasked_and_a_paused_queue_is_named(site):
    spam = site.story(site.post("pills", "leasing", _gotcha="x", building="Box"), state="quarantined")["id"]
    replay = ("replay", "--field", "building=Box", "--reason", "a real one", "--yes")
    assert "Left alone: 1, quarantined as likely spam" in site.attempt(*replay).stdout
    site.run("pause", "leasing", "--reason", "the first pause")
    assert "the first pause" in site.run("pause", "leasing", "--reason", "a second", "--for", "1s")
    asked = (*replay, "--include", "quarantined")
    assert "Quarantined as likely spam, and to be released: 1." in site.run(*asked, "--dry-run")
    assert "The leasing queue is paused, so 1 will wait" in site.run(*asked)
    assert "[Suspected spam]" not in site.run("show", spam)
    site.run("pause", "leasing", "--reason", "shorter", "--for", "1h", "--replace")
    longer = site.attempt("pause", "leasing", "--reason", "for good")
    assert (longer.returncode, "yours was not made" in longer.stderr) == (1, True)
    assert site.queue("leasing")["pause"]["reason"] == "shorter"
    site.run("resume", "leasing")
    site.story(spam, state="sent")


def test_status_and_events_can_be_followed(site):
    following = site.start("status", "--watch"), site.start("events", "--follow")
    reference = site.post("Seen as it happens")
    wait_until(
        lambda: f'"Sent", "delivery_id": "{reference}"' in site.output and site.output.count("CATCH-UP") > 1
    )
    for process in following:
        process.send_signal(signal.SIGINT)
    assert [process.wait(30) for process in following] == [0, 0]


def test_a_form_that_comes_after_the_count_is_left_alone_and_a_repeat_is_no_failure(site):
    counted = site.story(site.post("pills", _gotcha="x", building="Yew"), state="quarantined")["id"]
    order = {"action": "discard", "which": {"audit_fields": {"building": "Yew"}}, "reason": "spam"}
    plan = site.api("/api/actions", {**order, "dry_run": True}).json()
    site.story(site.post("more pills", _gotcha="x", building="Yew"), state="quarantined")
    ticket = site.api("/api/actions", {**order, "counted_at": plan["counted_at"]}).json()
    assert plan["sample"] == ticket["sample"] == [counted]
    site.story(counted, state="discarded")
    assert "Left alone: 1, already discarded." in site.run("discard", counted, "--reason", "again")


def test_an_empty_list_of_ids_does_not_widen_an_action_to_its_other_filters(site):
    site.story(site.post("pills", _gotcha="x"), state="quarantined")
    order = {"action": "discard", "which": {"ids": [], "state": "quarantined"}, "reason": "x"}
    assert site.api("/api/actions", order).json()["matched"] == 0


def test_an_export_writes_through_a_link_and_says_why_it_cannot_write(site, tmp_path):
    link, target = tmp_path / "latest.csv", tmp_path / "kept.csv"
    link.symlink_to(target)
    site.run("export", "--output", str(link))
    assert link.is_symlink() and target.read_text("utf-8-sig").startswith("delivery_id,")
    for output in (".", str(target / "inside.csv")):
        assert site.attempt("export", "--output", output).stderr.startswith("Cannot write")


def test_a_blank_filter_does_not_select_everything(site):
    order = {"action": "discard", "which": {"queue": " ", "email": "\t"}, "reason": "x"}
    assert site.api("/api/actions", order).status_code == 400


def test_every_route_but_the_health_checks_needs_a_token_and_a_viewer_cannot_act(site):
    viewer = site.run("token", "create", "front-desk").strip()
    paths = site.api("/api/openapi.json", token=viewer).json()["paths"]
    routes = [
        (method, path) for path in paths for method in paths[path] if path not in ("/healthz", "/readyz")
    ]
    for method, path in [*routes, ("get", "/api/openapi.json"), ("get", "/")]:
        assert site.http.request(method, site.admin + path).status_code == 401, path
    reading = {f"/api/{name}" for name in ("find", "search", "export", "case", "report", "offers", "sql")}
    acting = [path for method, path in routes if method == "post" and path not in reading]
    assert {site.api(path, {}, token=viewer).status_code for path in acting} == {403}
    assert "waybill_queue_open" in site.api("/metrics", token=viewer).text
    assert viewer not in (site.folder / ".waybill/tokens.json").read_text()
    site.run("token", "revoke", "front-desk")
    assert site.api("/api/status", token=viewer).status_code == 401


def test_an_auditor_sees_the_audit_and_can_neither_read_nor_search_content(site):
    auditor, reference = site.run("token", "create", "outside", "--role", "auditor").strip(), site.post("Hi")
    wait_until(lambda: site.api(f"/api/deliveries/{reference}", token=auditor).status_code == 200)
    assert "waybill_queue_open" in site.api("/metrics", token=auditor).text
    assert site.api(f"/api/deliveries/{reference}/content", token=auditor).status_code == 403
    for path in ("/api/find", "/api/export", "/api/report"):
        assert site.api(path, {"which": {"ids": [reference]}}, token=auditor).status_code == 200
        assert site.api(path, {"which": {"email": "ann@example.org"}}, token=auditor).status_code == 403
