"""A property manager's first week, by the manual: a form, a spreadsheet, a revoked key and an auditor."""

import csv
import re
import shlex
from pathlib import Path

import pytest

from tests.support.own_form import blocks, own_form
from tests.support.site import Site
from tests.support.waiting import wait_until

pytestmark = pytest.mark.slow

AUDIT = (Path(__file__).parents[2] / "docs/audit.md").read_text()


def test_a_reload_takes_a_new_key_and_a_new_sheet(tmp_path, sandbox, kafka_settings):
    def post(building, message):
        return site.post(message, **{"What is this about?": "Maintenance request", "Building": building})

    own_form(tmp_path)
    key, sheet = tmp_path / "provider.key", tmp_path / "buildings.csv"
    key.write_text("revoked\n")
    sandbox.configure(api_key="new")
    with Site(tmp_path, sandbox.url, kafka_settings, PROVIDERS__MAIN__API_KEY_FILE=key.name) as site:
        checked, routed = (site.run(*shlex.split(line)[1:]) for line in blocks("sh")[0].splitlines())
        assert '"Emergency!" goes to emergency.' in checked
        assert "maple@example.com, crew-north@example.com" in routed
        assert "among its categories" in site.run("route", "What is this about?=Pets")

        site.up()
        held = [post(building, "A leak") for building in ("Maple Court", "St. Mary's House")]
        wait_until(lambda: site.status()["providers"][0]["hold"])
        key.write_text("new\n")
        assert re.search("WARN +hold main.*waybill reload", site.run("doctor", "--no-dns"), re.DOTALL)

        good = sheet.read_text().replace("maple@", "new-crew@")
        sheet.write_text(good + "Elm Lofts,,\n")
        refused = site.attempt("reload")
        assert (refused.returncode, "line 4" in refused.stderr) == (2, True)
        sheet.write_text(good)
        site.run("reload")
        wait_until(lambda: site.output.count('"reloaded"') == 3)
        sent = [*held, post("Maple Court", "Another leak")]
        for reference in sent:
            site.story(reference, state="sent")
        assert dict(sandbox.deliveries) == dict.fromkeys(sent, 1)

        export = re.search(r"`waybill (export .*?)`", AUDIT)[1]
        site.run(*shlex.split(export.replace("2027-01", "2000-01", 1).replace("2027-01", "2100-01")))
    rows = csv.DictReader((tmp_path / "january.csv").read_text("utf-8-sig").splitlines())
    assert {row["delivery_id"]: row["recipients"].split("@")[0] for row in rows} == {
        sent[0]: "maple",
        sent[2]: "new-crew",
    }


def test_a_reassigned_or_forwarded_form_reaches_its_buildings_crew(tmp_path, sandbox, kafka_settings):
    crews = {
        "maple court": ["maple@example.com", "crew-north@example.com"],
        "St. Mary’s House": ["marys@example.com"],
        "Elm Lofts": ["maintenance@example.com"],
    }

    def post(message, state):
        fields = {"What is this about?": "Other", "email": "ann@example.org"}
        posted = {site.post(message, Building=name, **fields): crew for name, crew in crews.items()}
        return {site.story(reference, state=state)["id"]: crew for reference, crew in posted.items()}

    own_form(tmp_path)
    with Site(tmp_path, sandbox.url, kafka_settings) as site:
        site.up()
        sent = post("A leak", "sent")
        site.run("pause", "review", "--reason", "to keep them waiting")
        site.run("pause", "maintenance", "--reason", "likewise")
        waiting = post("Another leak", "pending")
        move = ("reassign", "--to", "maintenance", "--reason", "repairs", "--yes")
        for told in (site.run(*move, *sent, *waiting, "--dry-run"), site.run(*move, *sent, *waiting)):
            assert all(f"Addressed to {', '.join(crew)}: 2." in told for crew in crews.values())
        assert "Left alone: 3, already in that queue." in site.run(*move, *waiting)
        site.run("resume", "maintenance")
        copies = {wait_until(lambda key=key: site.story(key)["forwarded_as"])[0]: sent[key] for key in sent}
        for reference, crew in (waiting | copies).items():
            assert site.story(reference, state="sent")["recipients"] == crew
        assert [email.json["to"] for email in sandbox.emails].count(["marys@example.com"]) == 2

        erase = ("erase", "--email", "ann@example.org", "--reason", "asked")
        assert "Erased: the content of 9 deliveries" in site.run(*erase)
        again = site.run(*erase)
        assert again.startswith("There is nothing new to erase.\nAlready erased: 9.")
        new = site.story(site.post("Back again", email="ann@example.org", **{"What is this about?": "rent"}))
        receipt = site.json(*erase)
        assert (receipt["deliveries"], len(receipt["erased_before"])) == ([new["id"]], 9)
        assert [event["type"] for event in site.story(reference)["events"]].count("Erased") == 1


def test_a_form_that_waited_past_retention_still_reaches_its_crew(tmp_path, sandbox, kafka_settings):
    own_form(tmp_path)
    settings = {"CONTENT_RETENTION": "2s", "KAFKA__SEGMENT_AGE": "1s", "ALERTS__INTERVAL": "500ms"}
    with Site(tmp_path, sandbox.url, kafka_settings, **settings) as site:
        site.up()
        site.run("pause", "review", "--reason", "to keep it waiting")
        waiting = site.story(site.post("A leak", Building="St. Mary's House"), state="pending")["id"]
        site.post("Sent, and soon deleted", **{"What is this about?": "Maintenance request"})
        expired = {"query": "SELECT 1 FROM notices WHERE type = 'ContentExpired'"}
        wait_until(lambda: site.api("/api/sql", expired).json(), 60, interval=0.5)
        site.run("reassign", waiting, "--to", "maintenance", "--reason", "a repair")
        assert site.story(waiting, state="sent")["recipients"] == ["marys@example.com"]
