"""Each of the console's actions, judged by the audit and by what the provider received."""

import pytest
import pytest_asyncio
from playwright.async_api import expect

from tests.support.console import assert_accessible, open_console, press, proof_of
from waybill import Submission
from waybill.sandbox import Fault

pytestmark = pytest.mark.asyncio(loop_scope="module")


@pytest_asyncio.fixture(scope="module", loop_scope="module")
async def running(broker, tmp_path_factory):
    one_try = {"accounting": {"max_attempts": 1}}
    async with open_console(broker, tmp_path_factory.mktemp("console"), queues=one_try) as console:
        yield console


@pytest_asyncio.fixture(loop_scope="module")
async def console(running):
    yield running
    await running.close_pages()


async def failed(console, total, status=422, category="repair"):
    ids = []
    for _ in range(total):
        console.sandbox.script(Fault(status=status, containing="doomed"))
        ids.append(await console.post("doomed", category))
        await console.pipeline.finished(ids[-1])
    return [(await console.story(each, state="failed"))["id"] for each in ids]


async def spam(console, total, building):
    ids = [await console.post("pills", _gotcha="x", building=building) for _ in range(total)]
    return [(await console.story(each, state="quarantined"))["id"] for each in ids]


async def confirm(page, button, question, outcome):
    await expect(page.locator("h1")).to_have_text(question)
    await page.get_by_label("Reason").fill("as agreed")
    await press(page, button)
    await expect(page.locator("h1")).to_have_text(outcome)


async def test_a_queue_is_paused_and_resumed_at_a_rate_without_javascript(console):
    page = await console.signed_in(java_script_enabled=False)
    await page.get_by_role("button", name="Pause leasing").click()
    await page.get_by_role("dialog").get_by_label("Reason").fill("new <b>mailbox</b>")
    await page.get_by_role("dialog").get_by_label("Length").select_option("2h")
    await press(page, "Pause the queue")
    await expect(page.locator("#queue-leasing")).to_contain_text("new <b>mailbox</b>")
    pause = (await console.pipeline.board()).pauses["leasing"]
    assert (pause.actor, pause.until - pause.since) == ("admin", 7_200_000)
    waiting = await console.post(category="viewing")
    refused = await page.request.post(
        "/resume", form={"csrf": await proof_of(page), "queue": "leasing", "rate": "0"}
    )
    assert (refused.status, console.sandbox.deliveries[waiting]) == (400, 0)
    await page.get_by_role("button", name="Resume leasing").click()
    await page.get_by_role("dialog").get_by_label("Emails a second").fill("2.5")
    await press(page, "Resume the queue")
    await expect(page.locator("#notice")).to_contain_text("at 2.5 emails a second")
    await console.story(waiting, state="sent")


async def test_ticked_dead_letters_are_replayed_once_and_the_rest_left(console):
    left, *ticked = await failed(console, 3)
    page = await console.signed_in("/dead-letters?queue=maintenance")
    await press(page, "Replay")
    await expect(page.get_by_role("alert")).to_contain_text("Tick at least one row")
    await page.get_by_label("Tick every row").check()
    await page.get_by_label(f"Tick {left}").uncheck()
    await assert_accessible(page)
    await press(page, "Replay")
    await assert_accessible(page)
    form = {"csrf": await proof_of(page), "count": "2", "reason": "second click"}
    assert (await page.request.post(page.url, form={**form, "reason": " "})).status == 400
    await confirm(page, "Replay", "Replay 2 deliveries?", "Replayed: 2 deliveries")
    assert "Replayed: 2 deliveries" in await (await page.request.post(page.url, form=form)).text()
    await assert_accessible(page)
    for each in ticked:
        (_, replay) = (await console.story(each, state="sent"))["ownership"]
        assert (replay["actor"], replay["note"], console.sandbox.deliveries[each]) == (
            "admin",
            "as agreed",
            1,
        )
    await page.get_by_role("link", name="Back").click()
    await expect(page.locator("tbody th a")).to_have_text([left])


async def test_all_that_match_are_discarded_but_not_one_that_came_after_the_count(console):
    counted, (elsewhere,) = await spam(console, 2, "Elm"), await spam(console, 1, "Oak")
    page = await console.signed_in("/quarantine?field.building=Elm", java_script_enabled=False)
    await page.get_by_label("Apply to").select_option(label="All 2 that match")
    await press(page, "Discard")
    (newer,) = await spam(console, 1, "Elm")
    await expect(page.locator("h1")).to_have_text("Discard 2 deliveries?")
    await page.get_by_label("Reason").fill("spam")
    await press(page, "Discard")
    states = [(await console.story(each, state="discarded"))["state"] for each in counted]
    states += [(await console.story(each))["state"] for each in (elsewhere, newer)]
    assert states == ["discarded", "discarded", "quarantined", "quarantined"]


async def test_a_count_that_has_grown_must_be_confirmed_again(console):
    acceptance = console.pipeline.acceptance
    slow = acceptance.pin("contact", Submission({"message": "pills", "_gotcha": "x", "building": "Ash"}))
    await spam(console, 1, "Ash")
    page = await console.signed_in("/quarantine?field.building=Ash&until=2999-01-01")
    await page.get_by_label("Apply to").select_option("all")
    await press(page, "Replay")
    await spam(console, 1, "Ash")  # accepted since, and so left out
    await acceptance.append([slow])
    await console.story(slow.receipt.id, state="quarantined")
    await confirm(page, "Replay", "Replay 1 delivery?", "Replay 2 deliveries?")
    await expect(page.get_by_role("alert")).to_contain_text("nothing was done")
    await confirm(page, "Replay", "Replay 2 deliveries?", "Replayed: 2 deliveries")


async def test_a_form_in_review_is_forwarded_to_its_owner_once(console):
    original = await console.posted("sent", category="parking")
    page = await console.signed_in(f"/deliveries/{original}")
    await page.get_by_label("Queue to reassign to").select_option("leasing")
    await press(page, "Reassign")
    await confirm(page, "Reassign", "Reassign 1 delivery to leasing?", "Forwarded: 1 delivery")
    (copy,) = (await console.story(original, lambda story: story["forwarded_as"]))["forwarded_as"]
    await console.story(copy, state="sent", queue="leasing")
    await page.get_by_role("link", name="Back").click()
    await page.get_by_role("link", name=copy).click()
    await expect(page.get_by_role("link", name=original)).to_be_visible()
    await page.goto("/review")
    await expect(page.locator("tbody")).to_contain_text("Forwarded to leasing")
    await page.get_by_label(f"Tick {original}").check()
    await page.get_by_label("Queue to reassign to").select_option("leasing")
    await press(page, "Reassign")
    await expect(page.locator("#left-alone")).to_contain_text("Already forwarded there")


async def test_an_unknown_outcome_is_marked_sent_or_sent_again_but_never_replayed(console):
    arrived, lost = await failed(console, 2, status=500, category="rent")
    page = await console.signed_in(f"/deliveries/{arrived}")
    await expect(page.get_by_label("Actions").get_by_role("button")).to_have_text(
        ["Mark as sent", "Send again"]
    )
    await press(page, "Mark as sent")
    await confirm(page, "Mark as sent", "Mark 1 delivery as sent?", "Marked as sent: 1 delivery")
    await page.goto("/dead-letters?reason=outcome_unknown")
    await page.get_by_label(f"Tick {lost}").check()
    await press(page, "Send again")
    await confirm(page, "Send again", "Send 1 delivery again?", "Released to be sent again: 1 delivery")
    await console.story(lost, state="sent")
    assert (console.sandbox.deliveries[arrived], console.sandbox.deliveries[lost]) == (0, 1)


async def test_with_no_worker_an_action_is_not_yet_applied_until_one_runs(console):
    (parked,) = await failed(console, 1)
    await console.pipeline.stop_workers()
    page = await console.signed_in(f"/deliveries/{parked}")
    await page.get_by_label("Queue to reassign to").select_option("emergency")
    await press(page, "Reassign")
    await confirm(page, "Reassign", "Reassign 1 delivery to emergency?", "Not yet applied")
    await console.pipeline.start_worker()
    await expect(page.locator("h1")).to_have_text("Reassigned: 1 delivery")
    await console.story(parked, state="sent", queue="emergency")
    await page.get_by_role("link", name="Back").click()
    await expect(page.locator(".drawing .span > title").first).to_contain_text(
        "maintenance (maintenance-team)"
    )
    await expect(page.locator(".drawing")).to_contain_text("emergency (on-call)")


async def test_an_erasure_is_previewed_and_gives_a_receipt(console):
    theirs = await console.posted("quarantined", _gotcha="x", email="leaver@example.org")
    page = await console.signed_in("/erase")
    await page.get_by_role("textbox", name="Email address").fill("leaver@example.org")
    await page.get_by_label("Reason").fill("leaver@example.org asked")
    await press(page, "See what would be erased")
    await expect(page.get_by_role("alert")).to_contain_text("leave the address out")
    await assert_accessible(page)
    await page.get_by_label("Reason").fill("they asked")
    await press(page, "See what would be erased")
    await expect(page.locator("main")).to_contain_text("1 quarantined")
    assert ("leaver" in page.url, (await console.story(theirs))["erased"]) == (False, False)
    await press(page, "Erase for good")
    await expect(page.locator("h1")).to_have_text("Erasure receipt")
    await expect(page.locator("main")).to_contain_text("Any backup made before now.")
    await assert_accessible(page)
    await page.get_by_role("link", name=theirs).click()
    await expect(page.locator("#email")).to_contain_text("Its content was erased")
    await console.story(theirs, state="discarded", erased=True)
    page = await console.signed_in("/erase")
    await page.get_by_role("textbox", name="Email address").fill("leaver@example.org")
    await page.get_by_label("Reason").fill("they asked again")
    await press(page, "See what would be erased")
    await expect(page.locator("h1")).to_have_text("Already erased")
    await expect(page.get_by_role("button", name="Erase for good")).to_have_count(0)


async def test_a_replay_can_take_the_current_template_whose_preview_loads_and_runs_nothing(console):
    (parked,) = await failed(console, 1)
    template = console.pipeline.folder / "templates" / "maintenance.html"
    image, script = f'<img src="{console.url}/assets/mark.svg">', "<script>document.body.remove()</script>"
    template.write_text(f'<p style="color:red">Mended</p>{image}{script}')
    console.pipeline.configure()
    await console.admin.reload(console.pipeline.acceptance.pinner)
    page = await console.signed_in(f"/deliveries/{parked}")
    await page.get_by_label("With the current template").check()
    await press(page, "Replay")
    await confirm(page, "Replay", "Replay 1 delivery?", "Replayed: 1 delivery")
    await page.get_by_role("link", name="Back").click()
    await press(page, "Show the email")
    await expect(page.frame_locator("iframe").get_by_text("Mended")).to_have_css("color", "rgb(255, 0, 0)")
    assert await page.frames[1].evaluate("document.images[0].naturalWidth") == 0
    console.violations = [line for line in console.violations if "img-src" not in line]
