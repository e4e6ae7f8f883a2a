"""From the last release to this one, with the release's own code on one side."""

import signal
import subprocess
from zlib import crc32

import pytest

from tests.stored import released as release
from tests.support.site import WAYBILL, Site
from tests.support.waiting import wait_until
from waybill.sandbox import Fault

pytestmark = [pytest.mark.slow, pytest.mark.timeout(600)]


@pytest.fixture(scope="module")
def released(tmp_path_factory):
    return release.install(tmp_path_factory.mktemp("released"))


def released_site(released, folder, sandbox, kafka=None):
    subprocess.run([*released, "init", folder], check=True, capture_output=True)
    site = Site(folder, sandbox.url, kafka)
    site.command = released
    return site


def test_a_cluster_is_upgraded_as_the_manual_says_while_it_takes_forms(
    released, tmp_path, sandbox, kafka_settings
):
    sandbox.script(Fault(status=422, containing="is refused", times=1))
    with released_site(released, tmp_path / "site", sandbox, kafka_settings) as site:
        intake, admin, worker = (site.start("run", role) for role in ("intake", "admin", "worker"))
        wait_until(lambda: site.ready(site.intake) and site.ready(site.admin), 180)
        dead = site.post("This one is refused")
        site.story(dead, state="failed")
        erased = site.post("The aubergine tap drips", email="leaver@example.org")
        kept = site.post("The courgette tap drips")
        for each in (erased, kept):
            site.story(each, state="sent")
        site.run("erase", "--email", "leaver@example.org", "--reason", "They asked")
        site.run("pause", "leasing", "--reason", "test")
        paused = site.post("Is the flat free?", "leasing")

        site.command = WAYBILL
        site.start("run", "worker")  # too soon
        wait_until(lambda: "Workers of an earlier Waybill are still running" in site.output, 120)
        site.story(early := site.post("The old worker sends this"), state="sent")

        worker.send_signal(signal.SIGSTOP)
        between = site.post("The old intake takes this, and a new worker sends it")
        worker.kill()
        site.stop(admin)
        wait_until(lambda: between in sandbox.deliveries, 120)
        site.stop(intake)
        for role in ("intake", "admin"):
            site.start("run", role)
        wait_until(lambda: site.ready(site.intake) and site.ready(site.admin), 180)
        assert paused not in sandbox.deliveries
        site.run("resume", "leasing")
        site.story(dead, state="failed")
        site.run("replay", dead, "--reason", "test")
        everything = [dead, erased, kept, paused, early, between, site.post("All is new")]
        for each in everything:
            site.story(each, state="sent")
        assert sandbox.deliveries == dict.fromkeys(everything, 1)

        wait_until(lambda: kept in site.run("find", "--text", "courgette", "--json"), 120, interval=1)
        assert erased not in site.attempt("find", "--text", "aubergine", "--json").stdout
        assert "unreadable" not in site.output


def test_the_release_refuses_an_upgraded_folder_and_leaves_its_data_as_it_was(released, tmp_path, sandbox):
    def data():
        folder = site.folder / ".waybill"
        files = [
            *folder.glob("kafka/data/waybill.*/*.log"),
            *folder.glob("content/??/*"),
            *folder.glob("files/*/*"),
        ]
        return {path: crc32(path.read_bytes()) for path in files if path.stat().st_size}

    with released_site(released, tmp_path / "site", sandbox) as site:
        up = site.up("--workers", "0")
        waiting = site.post("The tap drips", files={"photo": ("tap.txt", b"drip, drip")})
        site.stop(up)
        site.command = WAYBILL
        up = site.up()
        site.story(waiting, state="sent")
        site.stop(up)

        site.command, before = released, data()
        refused = site.attempt("up")
        assert refused.returncode != 0
        assert "Upgrade Waybill" in refused.stderr
        assert data() == before

        site.command = WAYBILL
        site.up()
        site.story(waiting, state="sent")
        assert sandbox.deliveries == {waiting: 1}
