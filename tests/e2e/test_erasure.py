"""Erasure and retention, judged by searching every byte of the data folder."""

import time
from contextlib import suppress
from datetime import datetime

import lz4.frame

from tests.support.site import Site
from tests.support.waiting import wait_until
from waybill.sandbox import Fault

ADDRESS = "zq7marker@example.org"
MARKER = b"zq7marker"


def files_holding(folder, needle):
    found = []
    for path in folder.rglob("*"):
        with suppress(OSError):
            if needle in path.read_bytes():
                found.append(str(path.relative_to(folder)))
    return found


def test_an_envelopes_compression_does_not_hide_the_marker_from_this_search():
    assert MARKER in lz4.frame.compress(b"x" * 500 + ADDRESS.encode() * 3)


def test_an_erased_person_leaves_the_disk_by_the_receipts_date_and_open_work_stays(tmp_path, sandbox):
    settings = {"CONTENT_RETENTION": "20s", "KAFKA__SEGMENT_AGE": "2s", "ALERTS__INTERVAL": "500ms"}
    sandbox.script(Fault(status=422, containing="refused", times=None))
    with Site(tmp_path, sandbox.url, **settings) as site:
        site.up()
        data = tmp_path / ".waybill"
        site.run("pause", "leasing", "--reason", "to keep work open")
        site.run("pause", "accounting", "--reason", "to keep work open")
        hers = {"email": ADDRESS, "name": "Zq7marker"}
        failed = site.post("zq7marker refused", **hers)
        waiting = site.post("zq7marker waiting", "leasing", **hers)
        others_failed = [site.post(f"another's, refused {n}", email="b@example.org") for n in range(6)]
        others_spam = site.post("another's spam", _gotcha="x")
        others_sent = site.post("another's, sent", files={"photo": ("b.jpg", b"an expiring photo")})
        others_waiting = site.post(
            "another's, waiting", "billing", files={"photo": ("c.jpg", b"a kept photo")}
        )
        for reference, state in [(others_sent, "sent"), (waiting, "pending")]:
            site.story(reference, state=state)
        for reference in (failed, *others_failed):
            site.story(reference, state="failed")
        assert site.attempt("erase", "--email", ADDRESS, "--reason", f"asked by {ADDRESS}").returncode == 2
        assert (
            site.json("erase", "--email", ADDRESS, "--reason", "trial", "--dry-run")["states"]["pending"] == 1
        )

        sent = site.post("zq7marker sent", files={"photo": ("a.jpg", b"zq7marker's photo")}, **hers)
        site.story(sent, state="sent")
        assert len(files_holding(data, MARKER)) >= 4

        receipt = site.json("erase", "--email", ADDRESS.upper(), "--reason", "request 17")
        assert sorted(receipt["deliveries"]) == sorted([sent, failed, waiting])
        assert (receipt["states"], receipt["files"]) == ({"sent": 1, "discarded": 2}, 1)
        assert "leasing queue is paused" in receipt["delayed_by"][0]
        assert "maintenance@example.com" in receipt["beyond_reach"][0]
        assert "was erased" in site.attempt("show", sent).stderr
        assert site.json("find", "--email", ADDRESS) == []
        assert site.story(waiting)["erased"]
        told = (
            site.run("events") + site.api("/metrics").text + site.run("sql", "SELECT * FROM delivery_events")
        )
        assert "zq7marker" not in (told + site.output).lower()

        gone_by = datetime.fromisoformat(receipt["gone_by"]).timestamp()
        wait_until(lambda: time.time() > gone_by or not files_holding(data, MARKER), 120, interval=1)
        assert files_holding(data, MARKER) == []

        assert site.story(others_spam, state="discarded")["events"][-1]["action"] == "expire"
        wait_until(lambda: not files_holding(data, b"an expiring photo"), interval=1)
        assert "no longer kept" in site.attempt("show", others_sent).stderr
        assert "refused 0" in site.run("show", others_failed[0])
        site.run("resume", "accounting")
        site.story(others_waiting, state="sent")
        assert sandbox.emails[-1].json["attachments"][0]["filename"] == "c.jpg"
        assert waiting not in sandbox.deliveries
        expiries = site.json(
            "sql", "SELECT DISTINCT type FROM notices WHERE type LIKE '%Expired' ORDER BY type"
        )
        assert [row["type"] for row in expiries] == ["ContentExpired", "FilesExpired"]
