"""The page that a staff email links to: the real intake, a real worker and a real browser."""

import asyncio
import re

import httpx
import pytest
from msgspec.structs import replace

from tests.support.browser import chromium, phone_page
from tests.support.console import assert_accessible
from tests.support.pipeline import kind
from tests.support.waiting import eventually
from waybill import Submission
from waybill.cli.wiring.intake import open_intake
from waybill.domain.control import LinksRevoked
from waybill.domain.holds import DAY_MS
from waybill.domain.links import ack_url
from waybill.ports import Place
from waybill.producers.endpoint import ack_page
from waybill.schemas import topics

WORDS = "The tap drips in flat 4B"
RESPONSES = ("Acknowledged", "Closed", "Reopened", "Disowned")


@pytest.fixture
async def http(pipeline, monkeypatch):
    monkeypatch.setattr(ack_page, "RESULT_WAIT_S", 60)
    pipeline.configure(intake={"listen": "127.0.0.1:0"})
    async with open_intake(pipeline.writer.pinner) as intake:
        url = f"http://127.0.0.1:{intake.port}"
        async with httpx.AsyncClient(base_url=url, trust_env=False, timeout=90) as client:
            while not (await client.get("/readyz")).is_success:
                await asyncio.sleep(0.05)
            yield client


def origin(http):
    return str(http.base_url).rstrip("/")


def responses(pipeline):
    found = sorted((e for e in pipeline.events if kind(e) in RESPONSES), key=lambda event: event.at)
    return [(kind(event), event.delivery_id, event.actor) for event in found]


async def commands_written(pipeline):
    places = [Place(topics.COMMANDS, shard) for shard in range(pipeline.log.shards)]
    return sum(bounds.end for bounds in (await pipeline.log.bounds(places)).values())


async def press(page, label):
    async with page.expect_navigation(timeout=90_000):
        await page.get_by_role("button", name=label).click()
    assert WORDS not in await page.content()
    return await page.inner_text("h1")


async def test_staff_take_on_undo_disown_and_close_a_report_from_its_email(pipeline, sandbox, http, tmp_path):
    pipeline.configure(intake={"public_url": origin(http)})
    await pipeline.start_worker()
    report = await pipeline.submit(WORDS)
    await pipeline.finished(report)
    email = sandbox.emails[0].email
    [link] = re.findall(r"http\S+/ack/[\w-]+", email.text)
    assert link.rpartition("/")[2] in email.html
    async with chromium() as browser:
        page, requests = await phone_page(browser), []
        page.on("request", requests.append)
        await page.goto(link)
        await page.screenshot(path=tmp_path / "first.png")
        await assert_accessible(page)
        assert await page.inner_text("#reference") in email.text
        assert await press(page, "I'm on it") == "You are on it"
        await page.screenshot(path=tmp_path / "on-it.png")
        await assert_accessible(page)
        assert "Already acknowledged" in (await http.post(link)).text
        assert await press(page, "Undo") == "Undone"
        assert await press(page, "Not ours") == "Passed to the office"
        await eventually(lambda: len(sandbox.emails) == 2, timeout=40)
        assert await press(page, "Done") == "Marked as done"
        assert [request.headers.get("referer", "") for request in requests] == [""] * len(requests)
    assert sandbox.emails[1].email.to == pipeline.settings.queues["review"].to
    await pipeline.until(lambda: len(responses(pipeline)) == 4)
    steps = ("Acknowledged", "Reopened", "Disowned", "Closed")
    assert responses(pipeline) == [(step, report, "link") for step in steps]
    assert link.rpartition("/")[2] not in repr(pipeline.events)


async def test_a_bad_link_reveals_nothing_and_only_a_clear_post_records(pipeline, http, monkeypatch, capfd):
    pinned = await pipeline.writer.accept("contact", Submission({"category": "repair", "message": WORDS}))
    keys, event = (await pipeline.control_state()).signing_keys, pinned.request.event

    def link(**changes):
        return ack_url(origin(http), keys, replace(event, **changes), pinned.shard(pipeline.log.shards))

    await pipeline.control.publish([LinksRevoked("erased")])
    old, past_retention = event.at - 36 * DAY_MS, event.at - pipeline.settings.content_retention
    altered = link()[:-30] + link()[-30:].swapcase()
    dead = [
        altered,
        link()[:-4],
        "/ack/",
        "/ack/%00é",
        link(at=old),
        link(delivery_id="erased"),
        link(case_id="erased"),
    ]
    refusals = [await http.request(method, each) for each in dead for method in ("GET", "POST")]
    assert {(each.status_code, each.text) for each in refusals} == {(404, refusals[0].text)}
    assert event.reference not in refusals[0].text and "<button" not in refusals[0].text

    for live in (link(), link(at=old, send_at=event.at), link(at=past_retention), link() + "?action=close"):
        assert [(await http.request(method, live)).status_code for method in ("GET", "HEAD")] == [200, 200]
    unclear = [{"data": {"action": "erase"}}, {"json": {"action": "disown"}}, {"content": bytes(5_000)}]
    assert [(await http.post(link(), **each)).status_code for each in unclear] == [400, 400, 413]
    assert await commands_written(pipeline) == 0

    monkeypatch.setattr(ack_page, "RESULT_WAIT_S", 0.01)
    monkeypatch.setattr(ack_page, "PRESSES_A_MINUTE", 2)
    presses = [await http.post(link()) for _ in range(3)]
    assert [each.status_code for each in presses] == [200, 200, 429]
    assert "has not taken effect yet" in presses[0].text
    await pipeline.start_worker()
    await pipeline.until(lambda: len(pipeline.notices("CommandApplied")) == 2)
    assert responses(pipeline) == [("Acknowledged", pinned.id, "link")]
    assert link().rpartition("/")[2] not in "".join(capfd.readouterr())
