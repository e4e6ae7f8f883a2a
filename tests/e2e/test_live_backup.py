"""A backup of a site that is taking and sending forms, judged by the provider's ledger."""

import json
import os
import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from itertools import count

import boto3
import pytest
from moto.server import ThreadedMotoServer

from tests.support.site import Site
from tests.support.waiting import wait_until
from waybill.upkeep.snapshot import snapshot

pytestmark = pytest.mark.slow

KEYS = {"aws_access_key_id": "test", "aws_secret_access_key": "test", "region_name": "us-east-1"}


@pytest.fixture
def s3():
    server = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    server.start()
    client = boto3.client("s3", endpoint_url=f"http://127.0.0.1:{server.get_host_and_port()[1]}", **KEYS)
    client.create_bucket(Bucket="live-backup")
    yield client
    server.stop()


def deliveries(site):
    return {
        row["delivery_id"]: row
        for row in map(json.loads, site.run("export", "--format", "jsonl").splitlines())
    }


@pytest.mark.timeout(600)
def test_a_backup_under_load_has_every_earlier_form_and_its_restore_sends_nothing_twice(
    tmp_path, sandbox, s3
):
    settings = {
        "KAFKA__SEGMENT_AGE": "6s",  # so that the log is trimmed, and its files come and go, meanwhile
        "FILES__URL": "s3://live-backup/uploads",
        "FILES__ENDPOINT": s3.meta.endpoint_url,
        "FILES__REGION": "us-east-1",
        "FILES__ACCESS_KEY_ID": "test",
        "FILES__SECRET_ACCESS_KEY": "test",
    }
    posted, enough = [], threading.Event()
    sandbox.configure(latency=0.1)

    def post_all(site):
        for number in count():
            posted.append(site.post(f"Form {number}", "repair" if number % 10 else "emergency"))
            if enough.wait(0.02):
                return

    with Site(tmp_path / "lost", sandbox.url, **settings) as site, ThreadPoolExecutor(1) as pool:
        site.up()
        first = site.post("The aubergine tap drips", files={"photo": ("tap.txt", b"drip, drip")})
        site.run("pause", "leasing", "--reason", "test")
        paused = site.post("Is the flat free?", "leasing", files={"plan": ("plan.txt", b"two rooms")})
        load = pool.submit(post_all, site)
        try:
            wait_until(
                lambda: load.done() or (len(posted) > 100 and site.json("find", "--text", "aubergine")), 120
            )
            before = [first, paused, *posted]
            made = site.json("backup", "s3://live-backup/backups/")
        finally:
            enough.set()
        load.result()
        assert len(posted) + 2 > len(before)
        wait_until(lambda: sandbox.deliveries.keys() >= {first, *posted}, 120)
    ledger = Counter(sandbox.deliveries)
    assert set(ledger.values()) == {1}

    def in_the_bucket():
        return {
            each["Key"] for each in s3.list_objects_v2(Bucket="live-backup", Prefix="uploads")["Contents"]
        }

    claims = {key for key in in_the_bucket() if "/owner/" in key}
    for key in in_the_bucket() - claims:
        s3.delete_object(Bucket="live-backup", Key=key)
    sandbox.reset()  # as if its memory of keys had lapsed
    with Site(tmp_path / "new", sandbox.url, **settings) as site:
        rehearsal = site.attempt("restore", made["file"])
        assert (rehearsal.returncode, "--take-over" in rehearsal.stderr) == (1, True)
        assert in_the_bucket() == claims
        site.run("restore", made["file"], "--take-over")
        assert in_the_bucket().isdisjoint(claims)
        site.up()
        site.run("resume", "leasing")
        fresh = site.post("After the restore")

        def settled():
            rows = deliveries(site)
            is_open = any(row["state"] in ("pending", "deferred") for row in rows.values())
            return rows.keys() >= {*before, fresh} and not is_open and rows

        rows = wait_until(settled, 120, interval=1)
        assert not sandbox.deliveries.keys() & ledger.keys()
        sent = {key for key, row in rows.items() if row["state"] == "sent"}
        assert first in sent <= ledger.keys() | sandbox.deliveries.keys()
        assert {rows[key]["reason"] for key in rows.keys() - sent} == {"outcome_unknown"}
        assert first in site.run("find", "--text", "aubergine", "--json")
        site.run("replay", paused, "--send-again", "--reason", "It is not in the provider's log")
        wait_until(lambda: paused in sandbox.deliveries)
    assert [
        email.json["attachments"][0]["filename"] for email in sandbox.emails if email.delivery_id == paused
    ] == ["plan.txt"]


def test_a_snapshot_of_files_that_are_being_written_is_of_one_instant(tmp_path):
    """The writer goes round the logs in order, so at any instant they fall in length, and by one at most."""
    paths, enough = [tmp_path / f"{number:03}.log" for number in range(100)], threading.Event()
    handles = [os.open(path, os.O_WRONLY | os.O_CREAT) for path in paths]

    def write():
        while not enough.is_set():
            for handle in handles:
                os.write(handle, b"x")
                enough.wait(0.000_1 * (handle % 20 == 0))
            enough.wait(0.002)

    with ThreadPoolExecutor(1) as pool:
        pool.submit(write)
        try:
            for _ in range(50):
                with snapshot(tmp_path) as files:
                    lengths = [len(b"".join(held.chunks())) for held in files]
                assert lengths == sorted(lengths, reverse=True)
                assert lengths[0] - lengths[-1] <= 1
        finally:
            enough.set()
    for handle in handles:
        os.close(handle)
    assert lengths[-1]
