"""Search, erasure, retention and legal holds through the commands, judged by every byte of the data folder."""

import time
from datetime import datetime
from zipfile import ZipFile

import lz4.frame
import pytest

from tests.support.disk_search import files_holding
from tests.support.site import Site
from tests.support.waiting import wait_until
from waybill.sandbox import Fault

pytestmark = pytest.mark.slow

ADDRESS = "zq7marker@example.org"
MARKER = b"zq7marker"
SETTINGS = {
    "CONTENT_RETENTION": "2190d",
    "QUEUES__REVIEW__CONTENT_RETENTION": "8s",
    "QUEUES__ACCOUNTING__CONTENT_RETENTION": "8s",
    "KAFKA__SEGMENT_AGE": "2s",
    "ALERTS__INTERVAL": "500ms",
}


def backed_up(site, folder):
    """A new backup, unpacked."""
    site.run("backup", file := str(folder.with_suffix(".zip")))
    with ZipFile(file) as archive:
        archive.extractall(folder)
    return folder


def test_compression_does_not_hide_the_marker_from_this_search(tmp_path):
    frame = lz4.frame.compress(b"zq7m, marker, " * 9 + MARKER + b"x" * 99)
    (tmp_path / "file").write_bytes(b"head" + frame + b"tail")
    assert MARKER not in frame and files_holding(tmp_path, MARKER) == ["file"]


def test_an_erased_person_leaves_the_disk_and_later_backups_by_the_receipts_date_whatever_the_retention(
    tmp_path, sandbox
):
    sandbox.script(Fault(status=422, containing="refused", times=None))
    with Site(tmp_path, sandbox.url, **SETTINGS) as site:
        site.up()
        data = tmp_path / ".waybill"
        site.run("pause", "leasing", "--reason", "to keep work open")
        site.run("pause", "accounting", "--reason", "to keep work open")
        hers = {"email": ADDRESS, "name": "Zq7marker Müller"}
        failed = site.post("zq7marker refused", **hers)
        waiting = site.post("zq7marker waiting", "leasing", **hers)
        others_paused = [site.post(f"another's, paused {n}", "leasing") for n in range(6)]
        others_failed = [site.post(f"another's, refused {n}", email="b@example.org") for n in range(6)]
        others_spam = site.post("another's spam", "other", _gotcha="x")
        expiring = site.post("an expiring form", "other", files={"photo": ("b.jpg", b"an expiring photo")})
        others_waiting = site.post("another's", "billing", files={"photo": ("c.jpg", b"a kept photo")})
        sent = site.post("zq7marker sent", files={"photo": ("a.jpg", b"zq7marker's photo")}, **hers)
        mention = site.post(f"Ask my neighbour, {ADDRESS}.", email="c@example.org")
        states = {"sent": (sent, mention), "pending": (waiting,), "failed": (failed, *others_failed)}
        for state, references in states.items():
            for reference in references:
                site.story(reference, state=state)
        wait_until(lambda: files_holding(data / "content", b"ask my neighbour"))

        found = site.run("find", "--text", "MULLER sent")
        assert (sent in found, f"Zq7marker Müller <{ADDRESS}>" in found, found.count("\n")) == (True, True, 2)
        assert site.attempt("erase", "--email", ADDRESS, "--reason", f"asked by {ADDRESS}").returncode == 2
        assert site.json("keep", sent, "--reason", "a claim")["deliveries"] == [sent]

        first = site.json("erase", "--email", ADDRESS.upper(), "--reason", "request 17")
        assert sorted(first["deliveries"]) == sorted([failed, waiting])
        assert (first["held"], first["mentions"], first["states"]) == ([sent], [mention], {"discarded": 2})
        assert ["legal hold" in delay for delay in first["delayed_by"]] == [True]
        assert "zq7marker sent" in site.run("show", sent)
        assert site.json("erasures", first["receipt_id"]) == first
        assert "Erased: the content of 1 delivery (" in site.run("erase", mention, "--reason", "request 17")

        assert files_holding(backed_up(site, tmp_path / "before"), MARKER)
        (last,) = site.json("keep", sent, "--release", "--reason", "settled")["erasures"]
        receipt = site.json("erasures", last)
        assert (receipt["deliveries"], receipt["files"], receipt["delayed_by"]) == ([sent], 1, [])
        assert "maintenance@example.com" in receipt["beyond_reach"][0]
        assert "was erased" in site.attempt("show", sent).stderr
        assert site.json("find", "--email", ADDRESS) == site.json("find", "--text", "zq7marker") == []
        told = site.run("events") + site.api("/metrics").text + site.run("erasures")
        assert "zq7marker" not in (told + site.output).lower()

        gone_by = datetime.fromisoformat(receipt["gone_by"]).timestamp()
        wait_until(lambda: time.time() > gone_by or not files_holding(data, MARKER), 120, interval=1)
        assert files_holding(data, MARKER) == []
        after = backed_up(site, tmp_path / "after")
        assert files_holding(after, MARKER) == [] != files_holding(after / "content", b"refused 0")

        assert site.story(others_spam, state="discarded")["events"][-1]["action"] == "expire"
        wait_until(lambda: not files_holding(data, b"an expiring"), interval=1)
        assert "no longer kept" in site.attempt("show", expiring).stderr
        assert "refused 0" in site.run("show", others_failed[0])
        for queue in ("leasing", "accounting"):
            site.run("resume", queue)
        for reference in (others_waiting, *others_paused):
            site.story(reference, state="sent")
        attached = [
            file["filename"] for email in sandbox.emails for file in email.json.get("attachments", ())
        ]
        assert "c.jpg" in attached and waiting not in sandbox.deliveries
        notices = "SELECT type, count() AS n FROM notices WHERE match(type, '^Content|^Files') GROUP BY type"
        counts = {row["type"]: row["n"] for row in site.json("sql", notices)}
        assert (counts.keys(), counts["ContentSearched"]) == (
            {"ContentExpired", "ContentSearched", "FilesExpired"},
            2,
        )
