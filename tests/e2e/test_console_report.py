"""The report, its lists and its exports, for an office in New York, from a browser in London and by command."""

import asyncio
import codecs
import csv
import json
import re
from datetime import datetime

import pytest
import pytest_asyncio
from playwright.async_api import expect

from tests.support.clickhouse_trail import HOUR, Trail
from tests.support.console import assert_accessible, open_console, press
from tests.support.upkeep import run
from waybill.audit.wording import milliseconds
from waybill.journal import record_events

pytestmark = [pytest.mark.slow, pytest.mark.asyncio(loop_scope="module")]

OFFICE, BROWSER = "America/New_York", "Europe/London"
HOUSE = "St. Mary's House"


def december(revision):
    """Five forms of the office's December, and one that is of December only in London."""

    def form(moment, building=HOUSE, **pinned):
        at = milliseconds(datetime.fromisoformat(moment))
        return Trail(
            at, "maintenance", settings_revision=revision, audit_fields={"building": building}, **pinned
        )

    bounced = form("2025-12-10T12:00Z").attempted(5).sent(9).feedback(900, "bounced")
    slow = form("2025-12-11T12:00Z", "Résidence Soleil")
    for n in range(12):
        slow.attempted(n * HOUR + 5).deferred(n * HOUR + 400, HOUR - 400)
    return {
        "november": form("2025-12-01T02:00Z").attempted(5).sent(9),
        "bounced": bounced,
        "copy": bounced.forwarded(HOUR, "maintenance").attempted(5).sent(9),
        "slow": slow.corrected(12 * HOUR, "leasing").attempted(12 * HOUR + 5).sent(12 * HOUR + 9),
        "first": form("2025-12-12T12:00Z", reference="7K2M9Q01").attempted(5).failed(9),
        "second": form("2025-12-15T12:00Z", reference="7K2M9Q01").attempted(5).sent(9),
        "eve": form("2026-01-01T03:00Z", reference="EVE00000", possible_hazard="flood").attempted(5).sent(9),
    }


@pytest_asyncio.fixture(scope="module", loop_scope="module")
async def running(broker, tmp_path_factory):
    folder = tmp_path_factory.mktemp("report")
    async with open_console(broker, folder, office={"timezone": OFFICE}) as console:
        console.forms = december(console.pipeline.writer.pinner.revision.revision)
        events = [event for trail in console.forms.values() for event in trail.events]
        await record_events(console.pipeline.log, events, 0)
        await console.story(console.forms["eve"].id, state="sent")
        await console.story(
            console.forms["bounced"].id, lambda story: story["forwarded_as"], feedback="bounced"
        )
        yield console


@pytest_asyncio.fixture(loop_scope="module")
async def console(running):
    yield running
    await running.close_pages()


async def in_london(console, path):
    return await console.signed_in(path, timezone_id=BROWSER, viewport={"width": 1280, "height": 800})


async def downloaded(page, link):
    async with page.expect_download() as started:
        await page.get_by_role("link", name=link).click()
    file = (await (await started.value).path()).read_bytes()
    assert file.startswith(codecs.BOM_UTF8)
    return list(csv.DictReader(file.decode("utf-8-sig").splitlines()))


async def shows(console, page, *names):
    await expect(page.locator("tbody th a")).to_have_text([console.forms[name].id for name in names])


async def command(console, *arguments):
    environment = {
        "WAYBILL_ADMIN__LISTEN": f"127.0.0.1:{console.admin.port}",
        "WAYBILL_OFFICE__TIMEZONE": OFFICE,
        "TZ": BROWSER,
    }
    return await asyncio.to_thread(run, console.pipeline.folder / "waybill.toml", *arguments, **environment)


async def test_the_report_the_list_and_the_export_have_the_offices_december(console):
    page = await in_london(console, "/deliveries")
    await page.get_by_label("Pick the first day").fill("2025-12-01")
    await page.get_by_label("Pick the last day").fill("2025-12-31")
    await press(page, "Filter")
    await shows(console, page, "eve", "second", "first", "slow", "copy", "bounced")
    await expect(page.locator("tbody tr").first).to_contain_text("Office: 31 Dec, 22:00")
    await assert_accessible(page)
    rows = await downloaded(page, "CSV")
    assert [row["in_time"] for row in rows] == ["no", "", "no", "no", "yes", "yes"]
    assert (rows[2]["field.building"], rows[-1]["accepted_at_office"]) == (
        "Résidence Soleil",
        "2025-12-31 22:00:00",
    )
    await page.goto("/report?since=2025-12&until=2025-12")
    await expect(page.locator(".total .number")).to_have_text(["2", "3", "0", "0", "5"])
    total = (await downloaded(page, "Export CSV"))[-1]
    assert (total["queue"], total["forms"], total["share_met"]) == ("Total", "5", "0.4")


async def test_each_figure_leads_to_its_deliveries(console):
    page = await in_london(console, "/report")
    await assert_accessible(page)
    row = page.locator("section", has_text="December 2025").get_by_role("row", name="maintenance")
    for link, names in (
        (row.locator("[data-label=Met] a"), ["eve", "second"]),
        (row.locator("[data-label=Missed] a"), ["first", "slow", "bounced"]),
        (row.get_by_role("link", name="Rate limited × 1"), ["slow"]),
        (page.locator(".total [data-label=Met] a").first, ["eve", "second", "november"]),
        (page.locator(".total [data-label=Forms] a").nth(1), ["eve", "second", "first", "slow", "bounced"]),
    ):
        await link.click()
        await shows(console, page, *names)
        await page.go_back()


async def test_a_building_that_no_form_has_gets_the_known_ones(console):
    page = await in_london(console, "/report?period=year")
    await page.get_by_label("Building").fill("St Marys House")
    await press(page, "Show")
    await expect(page.get_by_role("status")).to_contain_text(re.compile(r"Mary's House \(5\),\s+Résidence"))
    await assert_accessible(page)
    await page.get_by_role("link", name=HOUSE).click()
    await expect(page.locator(".total [data-label=Forms]")).to_have_text("5")
    done = await command(console, "report", "--field", "building=St Marys House")
    assert (done.returncode, f"The nearest values are: {HOUSE} (5)" in done.stderr) == (0, True)


async def test_the_command_gives_totals_and_writes_the_report(console, tmp_path):
    month = ("--since", "2025-12", "--until", "2025-12")
    table = (await command(console, "report", *month)).stdout.splitlines()
    assert table[-1].split()[:9] == ["Total", "2025-12-01", "-", "40%", "2", "3", "0", "0", "5"]
    assert [
        line["queue"] for line in json.loads((await command(console, "report", *month, "--json")).stdout)
    ] == ["maintenance"]
    await command(console, "report", *month, "-o", tmp_path / "december.csv")
    first = next(csv.DictReader((tmp_path / "december.csv").read_text("utf-8-sig").splitlines()))
    assert (first["missed"], first["timezone"]) == ("3", OFFICE)


async def test_a_reference_leads_to_its_form_and_a_shared_one_to_a_choice_but_to_no_action(console):
    page = await in_london(console, "/deliveries?possible_hazard=1")
    await shows(console, page, "eve")
    await page.get_by_role("searchbox").fill("eveo oooo")
    await press(page, "Search")
    await expect(page.get_by_role("heading", level=1)).to_have_text(console.forms["eve"].id)
    await page.get_by_role("searchbox").fill("7k2m-9q01")
    await press(page, "Search")
    await shows(console, page, "second", "first")
    found = (await command(console, "find", "7k2m", "9q01")).stdout
    assert "2025-12-12 07:00:00" in found and console.forms["second"].id in found
    refused = await command(console, "discard", "7K2M9Q01", "--reason", "asked", "--yes")
    assert (refused.returncode, "2 forms have the reference" in refused.stderr) == (2, True)


async def test_a_long_timeline_is_whole_in_a_window_of_1280(console):
    page = await in_london(console, f"/deliveries/{console.forms['slow'].id}")
    await expect(page.locator(".attempt")).to_have_count(13)
    hidden = await page.locator(".scroll").evaluate_all("all => all.map(s => s.scrollWidth - s.clientWidth)")
    assert set(hidden) == {0}
    await assert_accessible(page)
