"""A site with keyword rules changes to the hazard detector, by the steps that `check` gives."""

import re
from pathlib import Path

from tests.support.sandbox import SandboxServer
from tests.support.site import Site
from tests.support.starter import own_topics, starter

KEYWORD_RULES = (Path(__file__).parents[1] / "support/keyword_rules.toml").read_text()


def test_an_operator_sees_what_new_rules_would_have_done_before_using_them(broker, tmp_path):
    new = starter(tmp_path).read_text()
    (tmp_path / "waybill.toml").write_text(new.partition("[[rules]]")[0] + KEYWORD_RULES)
    with SandboxServer() as sandbox, Site(tmp_path, sandbox.url, own_topics(broker)) as site:
        site.up()
        flood = site.post("Do come", _subject="Water is pouring through the ceiling")
        bill = site.post("Why is my gas bill so high?", "rent")
        tap = site.post("The tap drips", building="Maple Court")
        erased = site.post("The kitchen is on fire", email="ann@example.org")
        hinge = site.post("A hinge squeaks")
        for form in (flood, bill, tap, erased, hinge):
            site.story(form, state="sent")
        site.run("erase", "--email", "ann@example.org", "--reason", "asked")
        site.story(erased, erased=True)
        assert site.json("route", "--kept") == {"kept": 4, "changed": []}

        advised = re.search(r"\[\[rules.*?\n\n", site.run("check"), re.DOTALL)[0]
        old = re.search(r"\[\[rules.*?\n\n", KEYWORD_RULES, re.DOTALL)[0]
        (tmp_path / "crews.csv").write_text("building,to\nMaple Court,maple@example.com\n")
        sheet = (
            'name = "crews"\nsheet = "crews.csv"\nby = "building"\nto_column = "to"\nqueue = "maintenance"'
        )
        starter(tmp_path, (old, advised), ("rule:gas-or-fire", "rule:hazard"), add=f"[[rules]]\n{sheet}")
        changed = {change["id"]: change["now"] for change in site.json("route", "--kept")["changed"]}
        assert {form: (now["queue"], now["hazard"]) for form, now in changed.items()} == {
            flood: ("emergency", "flood"),
            bill: ("accounting", ""),
            tap: ("maintenance", ""),
        }
        assert changed[tap]["to"] == ["maple@example.com"]
        shown = site.run("route", "--kept")
        assert re.search(rf"{bill} +emergency +rule:gas-or-fire +accounting +category:rent", shown)
        assert "3 of 4 kept forms" in shown
        assert "ceiling" not in shown
        assert site.story(flood)["queue"] == "maintenance"
