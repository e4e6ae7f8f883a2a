"""Getting into the console, and what its pages show."""

import csv
import re
import socket
from datetime import datetime
from zoneinfo import ZoneInfo

import httpx
import pytest
import pytest_asyncio
from playwright.async_api import expect

from tests.support.console import Console, assert_accessible, open_console, press, proof_of
from waybill.admin.console.authentication import Authentication
from waybill.admin.console.pages.delivery_list import PAGE_SIZE
from waybill.admin.console.routes import console_routes
from waybill.cli.wiring.admin import open_admin
from waybill.config.audit import ClickHouseSettings
from waybill.domain.control import Hold
from waybill.domain.events import Feedback
from waybill.journal import record_events
from waybill.producers.pinning import Pinner
from waybill.sandbox import Fault

pytestmark = pytest.mark.asyncio(loop_scope="module")

MARKUP = "<img src=/planted onerror=alert(1)><b>bold</b>"


@pytest_asyncio.fixture(scope="module", loop_scope="module")
async def running(broker, tmp_path_factory):
    async with open_console(broker, tmp_path_factory.mktemp("console")) as console:
        console.sandbox.script(
            Fault(status=429, retry_after=1, containing="throttled"), Fault(status=422, containing="refused")
        )
        console.throttled = await console.post("throttled", email="tenant@example.org", building="Elm")
        await console.pipeline.finished(console.throttled)
        console.refused = await console.post("refused", "rent")
        await console.pipeline.finished(console.refused)
        console.marked_up = await console.post(MARKUP, "parking", building=MARKUP, name=MARKUP)
        await console.story(console.marked_up, state="sent")
        await console.story(console.refused, state="failed")
        await console.story(console.throttled, state="sent")
        yield console


@pytest_asyncio.fixture(loop_scope="module")
async def console(running):
    yield running
    await running.close_pages()


def guarded(console, method):
    routes = console_routes(Authentication(console.admin.context, None, console.admin.tokens))
    paths = [re.sub(r"{.*}", console.throttled, route.path) for route in routes if method in route.methods]
    return [path for path in paths if not path.startswith(("/assets", "/sign-in"))]


async def test_no_page_shows_anything_without_a_token_and_a_bearer_token_opens_them(console):
    async with httpx.AsyncClient(base_url=console.url, trust_env=False) as client:
        for method in ("GET", "POST"):
            for path in guarded(console, method):
                reply = await client.request(method, path)
                assert (reply.status_code, 'id="sign-in"' in reply.text) == (401, True), path
                assert "maintenance" not in reply.text
        reply = await client.get("/", headers={"Authorization": f"Bearer {console.admin.tokens.main}"})
    assert (reply.status_code, "maintenance-team" in reply.text) == (200, True)
    assert "unsafe" not in reply.headers["content-security-policy"]
    assert reply.headers["cache-control"] == "no-store"


async def test_signing_in_leads_to_the_page_asked_for_and_signing_out_ends_the_cookie(console):
    page = await console.signed_in("/dead-letters?queue=accounting", "wb_wrong")
    await expect(page.get_by_role("alert")).to_contain_text("not known")
    await assert_accessible(page)
    await page.get_by_label("Token").fill(f" {console.admin.tokens.main} ")
    await page.keyboard.press("Enter")
    await expect(page).to_have_url("/dead-letters?queue=accounting")
    (cookie,) = [cookie for cookie in await page.context.cookies() if "session" in cookie["name"]]
    assert (cookie["httpOnly"], cookie["sameSite"]) == (True, "Lax")
    assert console.admin.tokens.main not in cookie["value"]
    await press(page, "Sign out")
    await page.context.add_cookies([cookie])
    assert (await page.goto("/")).status == 401


async def test_a_sign_in_link_works_at_once_and_ends_when_its_token_is_revoked(console):
    token, page, asked = console.admin.tokens.create("wall", "viewer"), await console.stranger(), []
    page.on("request", lambda request: asked.append(request.url))
    await page.goto(f"/sign-in#token={token}", wait_until="commit")
    await expect(page.get_by_role("heading", name="Overview")).to_be_visible()
    assert page.url == f"{console.url}/"
    assert not any(token in url for url in asked)
    console.admin.tokens.revoke("wall")
    await expect(page.get_by_role("heading", name="Sign in")).to_be_visible()


async def test_a_post_counts_only_from_a_form_of_the_same_sign_in(console):
    page, other = await console.signed_in(), await console.signed_in()
    own, foreign = {"csrf": await proof_of(page)}, {"csrf": await proof_of(other)}
    for path in (*guarded(console, "POST"), "/sign-in"):
        for form, headers in (({"q": ""}, {}), (foreign, {}), (own, {"Sec-Fetch-Site": "same-site"})):
            assert (await page.request.post(path, form=form, headers=headers)).status == 403, path
    assert (await page.request.post("/search", form={**own, "q": "words"})).status == 200
    form = {**own, "token": console.admin.tokens.main, "next": "//elsewhere.invalid/"}
    assert (await page.request.post("/sign-in", form=form, max_redirects=0)).headers["location"] == "/"


async def test_a_viewer_is_offered_no_action_and_is_refused_each(console):
    page = await console.signed_in(token=console.admin.tokens.create("front-desk", "viewer"))
    for path, offered in (
        ("/", []),
        ("/dead-letters", ["Filter", "Case file"]),
        ("/triage/dead-letters", []),
        (f"/deliveries/{console.refused}", ["Show the email", "Case file"]),
    ):
        await page.goto(path)
        assert await page.locator("main button").all_inner_texts() == offered
    form = {
        "csrf": await proof_of(page),
        "queue": "leasing",
        "reason": "x",
        "action": "discard",
        "id": console.refused,
    }
    reading = {"/search", "/content", "/files", "/case-file", "/access-request"}
    for path in set(guarded(console, "POST")) - reading - {"/sign-out"}:
        reply = await page.request.post(path, form=form)
        assert (reply.status, "may look but not act" in await reply.text()) == (403, True), path


async def test_the_overview_updates_itself_without_disturbing_what_is_being_typed(console):
    page = await console.signed_in()
    await expect(page.locator("#alerts")).to_contain_text("Failed in accounting")
    await expect(page.locator(".legend")).to_contain_text("4xx refused 2")
    await assert_accessible(page)
    await page.get_by_role("button", name="Pause review").press("Enter")
    await page.keyboard.type("half a rea")
    console.sandbox.script(Fault(status=422, containing="unwanted"))
    await console.post("unwanted", "urgent")
    await expect(page.locator("#alerts")).to_contain_text("Failed in emergency")
    await expect(page.locator(".legend")).to_contain_text("4xx refused 3")
    await page.keyboard.type("son")
    await expect(page.get_by_role("dialog").get_by_label("Reason")).to_have_value("half a reason")
    await assert_accessible(page)
    await page.context.set_offline(True)
    await expect(page.get_by_text("Not updating.")).to_be_visible()


async def test_the_overview_says_why_a_provider_is_on_hold(console):
    now = console.pipeline.now()
    hold = {"provider": "main", "reason": "daily_quota", "since": now, "probe_at": now + 600_000}
    await console.pipeline.control.publish([Hold(**hold, resets_at=now + 3_600_000)])
    try:
        page = await console.signed_in("/?period=24h")
        await expect(page.locator("#parts")).to_contain_text(re.compile("On hold.*daily quota.*resets", re.S))
    finally:
        await console.pipeline.control.publish([Hold(**hold, lifted_at=console.pipeline.now())])


async def test_a_reference_as_typed_leads_to_its_timeline_in_local_time(console):
    sent = await console.story(console.throttled)
    report = {"provider": "main", "provider_message_id": sent["provider_message_id"], "feedback": "bounced"}
    bounce = Feedback(delivery_id=sent["id"], ref="hook-1", at=console.pipeline.now(), **report)
    await record_events(console.pipeline.log, [bounce], sent["shard"])
    await console.story(sent["id"], feedback="bounced")
    page = await console.signed_in(timezone_id="Asia/Tokyo")
    await page.get_by_role("searchbox").fill(f" {sent['id'][:5].lower()} {sent['id'][5:].lower()} ")
    await press(page, "Search")
    await expect(page.locator("#summary")).to_contain_text("later reported that it bounced")
    await expect(page.locator(".drawing")).to_contain_text("maintenance-team")
    await expect(page.locator(".wait", has_text="Rate limited")).to_contain_text("Retry-After: 1")
    assert await page.locator(".attempt .reply").all_text_contents() == ["429", "OK"]
    local = datetime.fromisoformat(sent["accepted_at"]).astimezone(ZoneInfo("Asia/Tokyo"))
    await expect(page.locator(".history time").first).to_have_text(f"{local:%H:%M:%S}")
    await assert_accessible(page)
    await page.get_by_role("link", name=sent["template_revision"]).click()
    await expect(page.locator("pre").last).to_contain_text("<h2")
    await assert_accessible(page)
    await page.goto(f"/revisions/{sent['settings_revision']}")
    await expect(page.locator("pre")).to_contain_text("maintenance@example.com")


async def test_an_address_is_found_and_never_appears_in_a_url(console):
    page, asked = await console.signed_in(), []
    page.on("request", lambda request: asked.append(request.url))
    await page.get_by_role("searchbox").fill("tenant.example.org")
    await press(page, "Search")
    await expect(page.get_by_role("heading", name="Nothing matches")).to_be_visible()
    await assert_accessible(page)
    await page.get_by_role("searchbox").fill(" Tenant@Example.org ")
    await press(page, "Search")
    await page.get_by_label("State").select_option("sent")
    await press(page, "Filter")
    await expect(page.locator("tbody th a")).to_have_text([console.throttled])
    await assert_accessible(page)
    asked += await page.locator("a").evaluate_all("links => links.map(link => link.href)")
    assert [url for url in asked if "tenant" in url.lower()] == []


async def test_content_is_shown_only_when_asked_for_is_recorded_and_stays_text(console):
    page = await console.signed_in("/deliveries?queue=review")
    await expect(page.locator("tbody")).to_contain_text(MARKUP)
    await assert_accessible(page)
    await page.get_by_role("link", name=console.marked_up).click()
    await expect(page.locator("#fields")).to_have_count(0)
    await press(page, "Show the email")
    await expect(page.frame_locator("iframe").locator("body")).to_contain_text(MARKUP)
    await expect(page.locator("#fields")).to_contain_text(MARKUP)
    assert [await frame.locator("img[onerror], b:text-is('bold')").count() for frame in page.frames] == [0, 0]
    assert await page.frames[1].evaluate("origin") == "null"
    other = await console.signed_in()
    assert (await other.request.get(page.frames[1].url)).status == 404
    await assert_accessible(page)
    story = await console.story(console.marked_up, lambda story: story["events"][-1]["type"] == "ContentRead")
    assert [event["actor"] for event in story["events"] if event["type"] == "ContentRead"] == ["admin"]


async def test_a_list_is_filtered_paged_and_exported(console):
    ids = sorted(await console.pipeline.submit_many(PAGE_SIZE + 3, "viewing"), reverse=True)
    for each in ids:
        await console.story(each, state="sent")
    page = await console.signed_in("/deliveries", java_script_enabled=False)
    await page.get_by_role("combobox", name="Queue", exact=True).select_option("leasing")
    await page.get_by_label("Since").fill("last spring")
    await press(page, "Filter")
    await expect(page.get_by_role("alert")).to_contain_text("'last spring', which is not a time")
    await page.get_by_label("Since").fill("2h")
    await press(page, "Filter")
    await expect(page.locator("tbody th a")).to_have_text(ids[:PAGE_SIZE])
    await expect(page.get_by_label("Pages")).to_contain_text("50 of")
    await page.get_by_role("link", name="Older").click()
    await expect(page.locator("tbody th a")).to_have_text(ids[PAGE_SIZE:])
    async with page.expect_download() as started:
        await page.get_by_role("link", name="CSV").click()
    lines = (await (await started.value).path()).read_text("utf-8-sig").splitlines()
    assert [row["delivery_id"] for row in csv.DictReader(lines)] == ids[::-1]
    await page.goto("/deliveries")
    await page.get_by_label("Building").fill("elm")
    await press(page, "Filter")
    await expect(page.locator("tbody th a")).to_have_text([console.throttled])


async def test_the_report_gives_each_queues_share_and_the_causes_of_its_misses(console):
    page = await console.signed_in("/report")
    await page.get_by_label("Period").select_option("year")
    await press(page, "Show")
    await expect(page.get_by_role("row", name="accounting")).to_contain_text(
        re.compile(r"\s0%.*Rejected × 1", re.S)
    )
    await expect(page.get_by_role("row", name="review")).to_contain_text("100%")
    await assert_accessible(page)


async def test_an_empty_list_says_what_would_be_in_it(console):
    page = await console.signed_in("/quarantine")
    await expect(page.locator(".empty")).to_contain_text("A form that trips a spam check")
    await assert_accessible(page)
    assert (await page.goto("/no-such-page")).status == 404
    await expect(page.get_by_role("heading", name="Not found")).to_be_visible()


async def test_with_clickhouse_down_pages_say_so_and_pausing_still_works(console):
    pinner = console.pipeline.writer.pinner
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        store = ClickHouseSettings(url=f"http://127.0.0.1:{deaf.getsockname()[1]}")
        settings = pinner.settings.model_copy(
            update={"clickhouse": store, "redirect_all_to": "qa@example.com"}
        )
        async with open_admin(Pinner(settings, pinner.templates)) as admin:
            page = await Console(console.pipeline, admin, console.browser).signed_in()
            await expect(page.locator("#audit-down")).to_contain_text("ClickHouse is not available")
            await expect(page.locator("#staging")).to_contain_text("qa@example.com")
            await page.get_by_role("button", name="Pause review").click()
            await page.keyboard.type("audit repairs")
            await press(page, "Pause the queue")
            await expect(page.locator("#queue-review")).to_contain_text("audit repairs")
            await assert_accessible(page)
            for path in ("/dead-letters", "/report", "/export", f"/deliveries/{console.throttled}"):
                assert (await page.goto(path)).status == 503
                await expect(page.get_by_role("alert")).to_contain_text("ClickHouse is not available")
            await page.goto("/")
            await page.get_by_role("button", name="Resume review").click()
            await press(page, "Resume the queue")
    assert not (await console.pipeline.control_state()).pause("review", console.pipeline.now())
