"""What a front desk does in the console, on a phone and on a desktop: search, triage, respond and erase."""

import re
from itertools import count
from zipfile import ZipFile

import pytest
import pytest_asyncio
from playwright.async_api import expect

from tests.support.console import (
    SCREENS,
    assert_accessible,
    confirm,
    downloaded,
    open_console,
    press,
    proof_of,
    search_for,
)
from tests.support.waiting import eventually
from waybill.domain.suppression import suppress
from waybill.sandbox import Fault

pytestmark = [pytest.mark.slow, pytest.mark.asyncio(loop_scope="module")]

MARKUP = "<img src=/planted onerror=alert(1)>"
QUEUES = {
    "boiler": {
        "owner": "heating",
        "to": ["heat@example.com"],
        "categories": ["boiler"],
        "template": "maintenance",
    }
    | {"acknowledge_within": "1s", "escalate_to": "supervisor"},
    "supervisor": {"owner": "supervisor", "to": ["boss@example.com"], "template": "maintenance"}
    | {"acknowledge_within": "1h"},
}
_numbers = count(100)


@pytest_asyncio.fixture(scope="module", loop_scope="module")
async def running(broker, tmp_path_factory):
    async with open_console(broker, tmp_path_factory.mktemp("console"), queues=QUEUES) as console:
        yield console


@pytest_asyncio.fixture(loop_scope="module")
async def console(running):
    yield running
    await running.close_pages()


@pytest_asyncio.fixture(loop_scope="module", params=SCREENS)
async def page(console, request):
    return await console.signed_in("/report", **SCREENS[request.param])


@pytest.fixture
def building():
    """One that no other test's forms name."""
    return f"Court{next(_numbers)}"


async def readings(console, delivery_id):
    return [
        each["actor"]
        for each in (await console.story(delivery_id))["events"]
        if each["type"] == "ContentRead"
    ]


async def reload_until(page, shown):
    async def is_shown():
        await page.reload()
        return await shown.count()

    await eventually(is_shown, timeout=60, interval=0.2)


async def by_touch_or_key(page, name, key):
    async with page.expect_navigation():
        if await page.evaluate("navigator.maxTouchPoints"):
            await page.locator("main").get_by_text(name, exact=True).last.tap()
        else:
            await page.keyboard.press(key)


async def test_one_box_finds_a_report_and_its_rows_can_be_told_apart(console, page, building):
    hers = await console.posted(
        "sent", f'Flat 4B is damp: 100% "wet_wall" C:\\x {MARKUP}', name="Zoë Müller", building=building
    )
    await console.posted("sent", "Flat 7A is damp too", name="李伟", building=building, phone="07700 900123")
    urls = []
    page.on("request", lambda request: urls.append(request.url))
    await search_for(page, f"DAMP {building}")
    await expect(page.locator(".words a")).to_have_text(["李伟", "Zoë Müller"])
    await expect(page.locator("tbody tr").last).to_contain_text([building])
    await expect(page.locator("tbody tr").last.locator("mark", has_text="damp")).to_be_visible()
    await assert_accessible(page)
    for words, found in {
        "zoe muller": ["Zoë Müller"],
        "900123": ["李伟"],
        f'100% "wet_wall" C:\\x {MARKUP}': ["Zoë Müller"],
        "w_t%": [],
    }.items():
        await search_for(page, f"{words} {building}")
        await expect(page.locator(".words a")).to_have_text(found)
        assert await page.locator("img[onerror]").count() == 0
    await search_for(page, hers[-9:].lower())
    await expect(page.locator("tbody th a")).to_have_text([hers])
    await page.get_by_label("State").select_option("sent")
    await press(page, "Filter")
    await expect(page.locator("tbody th a")).to_have_text([hers])
    urls += await page.locator("a").evaluate_all("links => links.map(link => link.href)")
    assert [url for url in urls if re.search(f"damp|muller|900123|{building}", url, re.I)] == []
    for too_little in (" ", "a"):
        await search_for(page, too_little)
        await expect(page.get_by_role("alert")).to_contain_text("two")


async def test_a_search_is_recorded_once_and_stops_finding_what_is_erased(console, building):
    theirs = await console.posted("sent", "a wasps' nest", building=building)
    page = await console.signed_in(token=console.admin.tokens.create("searcher", "operator"))
    await search_for(page, f"wasps {building}")
    results = page.url
    await page.reload()
    await page.get_by_role("link", name=theirs).click()
    await page.get_by_role("link", name="Erase it").click()
    await page.get_by_label("Reason").fill("they asked")
    await press(page, "See what would be erased")
    await press(page, "Erase for good")
    await console.story(theirs, erased=True)
    await page.goto(results)
    await expect(page.get_by_role("heading", name="Nothing matches")).to_be_visible()

    async def searches():
        rows = await console.admin.context.audit.sql("SELECT * FROM notices WHERE type = 'ContentSearched'")
        return [str(row) for row in rows if "searcher" in str(row)]

    (recorded,) = await eventually(searches)
    assert "wasps" not in recorded


async def test_quarantine_is_read_and_decided_one_form_after_another(console, page, building):
    junk, tenant, skipped = [
        await console.posted("quarantined", words, name=name, building=building, _gotcha="x")
        for name, words in (("Deals", f"Cheap pills {MARKUP}"), ("Flat 2", "My tap drips"), ("Loans", "Cash"))
    ]
    await console.posted("sent", building=building)  # spam does not add to the known buildings
    await page.goto("/quarantine")
    await expect(page.locator(f"datalist option[value={building}]")).to_have_count(1)
    await page.get_by_label("Building").fill(building)
    await press(page, "Filter")
    await expect(page.locator(".words")).to_contain_text(["Cash", "My tap drips", MARKUP])
    await expect(page.locator("tbody .state").first).to_contain_text("hidden field")
    await assert_accessible(page)
    await by_touch_or_key(page, "Read one by one", "t")
    await expect(page.locator("h1")).to_have_text("Loans")
    await page.get_by_label("Reason").press("Enter")
    await page.get_by_label("Reason").blur()
    await assert_accessible(page)
    await by_touch_or_key(page, "Next", "j")
    await expect(page.locator("#message")).to_contain_text("My tap drips")
    await by_touch_or_key(page, "Not spam: send it", "r")
    await expect(page.locator("#message")).to_contain_text(MARKUP)
    await by_touch_or_key(page, "Discard", "d")
    await expect(page.locator("#notice")).to_contain_text("There is no older form")
    await console.story(tenant, state="sent")
    await console.story(junk, state="discarded")
    await page.reload()
    await expect(page.locator("tbody th a")).to_have_text([skipped])
    assert await readings(console, junk) == ["admin"]
    stale = {"csrf": await proof_of(page), "id": tenant, "action": "discard"}
    assert (
        "had already left the list"
        in await (await page.request.post("/triage/quarantine", form=stale)).text()
    )


async def test_a_dead_letter_is_not_discarded_by_one_press(console, page, building):
    console.sandbox.script(Fault(status=422, containing=building))
    dead = await console.posted("failed", "The lift is stuck", building=building)
    await page.goto(f"/triage/dead-letters?field.building={building}")
    await expect(page.locator("#why")).to_contain_text("The provider refused it")
    await by_touch_or_key(page, "Discard", "d")
    await expect(page.locator("h1")).to_have_text("Discard 1 delivery?")
    await page.get_by_role("link", name="Cancel").click()
    await expect(page.locator("#message")).to_contain_text("The lift is stuck")
    await by_touch_or_key(page, "Replay", "r")
    await console.story(dead, state="sent")


async def test_review_empties_as_its_forms_are_forwarded_or_closed(console, page, building):
    closed, forwarded = [
        await console.posted("sent", category="parking", building=building) for _ in range(2)
    ]
    counted = page.locator("#sections a[href='/review'] .count")
    await page.goto("/triage/review")
    await reload_until(page, counted.get_by_text("2", exact=True))
    await expect(page.locator("#why")).to_contain_text("no queue has its category")
    await by_touch_or_key(
        page, "leasing", await page.get_by_role("button", name="leasing").get_attribute("data-key")
    )
    await expect(page.locator("#notice")).to_contain_text("Forwarded to leasing")
    await by_touch_or_key(page, "Close", "c")
    await console.story(closed, lambda story: story["closed_at"])
    (copy,) = (await console.story(forwarded, lambda story: story["linked"]))["linked"]
    await console.story(copy["id"], state="sent", queue="leasing")
    await page.goto("/")
    await expect(counted).to_have_count(0)
    await page.goto("/review")
    await expect(page.get_by_role("heading", name="Nothing to review")).to_be_visible()


async def test_an_escalated_report_is_acknowledged_undone_and_closed(console, page, building):
    report = await console.posted("sent", category="boiler", building=building)
    (escalation,) = (await console.story(report, lambda story: story["linked"]))["linked"]
    await console.story(escalation["id"], state="sent")
    await page.goto("/")
    await expect(page.locator("#unacknowledged .big")).to_have_text("1")
    await page.get_by_role("link", name=re.compile(r"For up to \d")).click()
    await page.get_by_role("link", name=report).click()
    await expect(page.locator(".step b")).to_have_text(["Received", "Escalated", "Unacknowledged"])
    await assert_accessible(page)
    await page.locator(".steps").get_by_role("link", name="supervisor").click()
    for button, done in (("Acknowledge", "Acknowledged"), ("Reopen", "Reopened"), ("Close", "Closed")):
        await press(page, button)
        await confirm(page, button, f"{button} 1 delivery?", f"{done}: 1 delivery")
        await console.story(
            report, lambda story, done=done: done in [each["type"] for each in story["events"]]
        )
        await page.get_by_role("link", name="Back").click()
    await expect(page.locator(".step b")).to_have_text(
        ["Received", "Escalated", "Acknowledged", "Reopened", "Closed"]
    )
    await expect(page.locator(".history")).to_contain_text("Closed by admin: as agreed")
    await page.goto(f"/report?field.building={building}")
    await page.get_by_role("link", name="By building").click()
    await expect(page.locator("main h2")).to_contain_text(building)
    await expect(page.get_by_role("row", name="boiler").locator(".took")).to_contain_text(["1 of 1"] * 2)
    await assert_accessible(page)


async def test_not_ours_sends_a_form_to_review_and_closing_it_there_takes_it_out(console, building):
    theirs = await console.posted("sent", "about my deposit", building=building)
    page = await console.signed_in(f"/deliveries/{theirs}")
    await press(page, "Not ours")
    await confirm(page, "Not ours", "Send 1 delivery to review?", "Sent to review: 1 delivery")
    (copy,) = (await console.story(theirs, lambda story: story["linked"]))["linked"]
    await console.story(copy["id"], state="sent")
    await page.goto("/triage/review")
    await expect(page.locator("#why")).to_contain_text("not theirs")
    await expect(page.locator("#message")).to_contain_text("about my deposit")
    await press(page, "Close")
    await console.story(theirs, lambda story: story["closed_at"])


async def test_a_persons_forms_are_given_held_and_erased_and_the_receipt_opens_again(console, page, building):
    address = f"{building.lower()}@example.org"
    hers, disputed = [await console.posted("sent", "my own words", email=address) for _ in range(2)]
    chosen, left = [
        await console.posted("sent", f"{name} says to ask {address}", email=f"{name}@example.org", name=name)
        for name in ("upstairs", "downstairs")
    ]
    await search_for(page, address)
    with ZipFile(await downloaded(page, "Access request")) as archive:
        told = archive.read("index.html").decode()
    assert [each in told for each in (hers, disputed, chosen, left)] == [True, True, False, False]

    await page.goto(f"/deliveries/{disputed}")
    await page.get_by_role("button", name="Legal hold").click()
    await page.get_by_role("dialog").get_by_label("Reason").fill("ombudsman")
    await press(page, "Keep it")
    await expect(page.locator("#records")).to_contain_text("by admin: ombudsman")

    await page.goto("/erase")
    await expect(page.locator("#holds")).to_contain_text(disputed)
    await page.get_by_role("textbox", name="Email address", exact=False).fill(address)
    await page.get_by_label("Reason").fill("they asked")
    await assert_accessible(page)
    await press(page, "See what would be erased")
    await expect(page.locator("main")).to_contain_text("1 delivery is on legal hold")
    await page.get_by_label("upstairs says").check()
    await assert_accessible(page)
    await press(page, "Add the ticked forms")
    await press(page, "Erase for good")
    for each in (hers, chosen):
        await console.story(each, erased=True)
    assert [(await console.story(each))["erased"] for each in (disputed, left)] == [False, False]

    later = await console.signed_in("/erase")
    listed = later.locator(f"#receipts a[href='{await page.locator('#receipt').get_attribute('href')}']")
    await reload_until(later, listed)
    await listed.click()
    await expect(later.locator("h1")).to_have_text("Erasure receipt")
    await expect(later.locator("main dl")).to_contain_text(
        re.compile("Date.*Operator\\s*admin.*they asked", re.S)
    )
    assert address not in await later.content()
    await page.goto(f"/deliveries/{disputed}")
    await page.get_by_role("button", name="Release the hold").click()
    await page.get_by_role("dialog").get_by_label("Reason").fill("decided")
    await press(page, "Release it")
    await console.story(disputed, erased=True)


async def test_an_auditor_sees_the_audit_and_no_content(console, building):
    spam = await console.posted(
        "quarantined", "private words", name="Private Name", building=building, _gotcha="x"
    )
    page = await console.signed_in("/quarantine", console.admin.tokens.create("outside", "auditor"))
    await expect(page.locator("tbody")).to_contain_text(spam)
    assert "rivate" not in await page.content()
    await search_for(page, "private words")
    await expect(page.get_by_role("alert")).to_contain_text("cannot search what visitors wrote")
    await search_for(page, spam)
    await expect(page.locator("#email")).to_contain_text("not what visitors wrote")
    await expect(page.locator("main button")).to_have_count(0)
    form = {"csrf": await proof_of(page), "id": spam, "file": "0"}
    for path in ("/content", "/files", "/case-file", "/access-request", "/triage/quarantine"):
        assert (await page.request.post(path, form=form)).status == 403, path
    assert (await page.goto("/triage/quarantine")).status == 403
    assert await readings(console, spam) == []


async def test_a_suppressed_address_is_listed_without_being_shown_and_can_be_lifted(console):
    came_back = await console.posted("sent")
    state, now = await console.pipeline.control_state(), console.pipeline.now()
    entries = suppress(state, (), ["gone@example.org"], reason="bounced", delivery_id=came_back, at=now)
    await console.pipeline.control.publish(entries)
    page = await console.signed_in("/dead-letters", **SCREENS["phone"])
    await page.get_by_role("link", name="Outside addresses").click()
    await page.get_by_label(f"Reason to lift {came_back}").fill("mailbox mended")
    assert "gone@" not in await page.content()
    await assert_accessible(page)
    await press(page, "Lift")
    await expect(page.get_by_role("heading", name="No address is suppressed")).to_be_visible()
