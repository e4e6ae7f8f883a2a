"""Each of the console's actions, judged by the audit and by what the provider received."""

import pytest
import pytest_asyncio
from playwright.async_api import expect

from tests.support.console import assert_accessible, confirm, open_console, press, proof_of
from waybill import Submission
from waybill.admin.operations.pause import pause, resume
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
    for queue in ("maintenance", "leasing"):
        await resume(running.admin.context, queue, "test")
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


async def reconfigure(console, **changes):
    console.pipeline.configure(**changes)
    await console.admin.reload(console.pipeline.writer.pinner)


async def test_a_queue_is_paused_and_resumed_at_a_rate_without_javascript(console):
    page = await console.signed_in(java_script_enabled=False)
    await page.get_by_role("button", name="Pause leasing").click()
    await page.get_by_role("dialog").get_by_label("Reason").fill("new <b>mailbox</b>")
    await page.get_by_role("dialog").get_by_label("Length").select_option("2h")
    await press(page, "Pause the queue")
    await expect(page.locator("#queue-leasing")).to_contain_text("new <b>mailbox</b>")
    pause = (await console.pipeline.control_state()).pauses["leasing"]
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
    form = {"csrf": await proof_of(page), "reason": "second click"}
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


async def test_a_form_that_another_released_after_the_preview_is_not_discarded(console):
    released, junk = await spam(console, 2, "Ash")
    await pause(console.admin.context, "maintenance", "bo", "so that it waits")
    mine = await console.signed_in("/quarantine?field.building=Ash")
    await mine.get_by_label("Tick every row").check()
    await press(mine, "Discard")
    theirs = await console.signed_in(f"/deliveries/{released}")
    await press(theirs, "Replay")
    await expect(theirs.locator("main")).to_contain_text("The maintenance queue is paused, so 1 will wait")
    await confirm(theirs, "Replay", "Replay 1 delivery?", "Replayed: 1 delivery")
    await confirm(mine, "Discard", "Discard 2 deliveries?", "Discarded: 1 delivery")
    await expect(mine.locator("#left-alone")).to_contain_text("It has changed since it was looked at")
    await resume(console.admin.context, "maintenance", "bo")
    await console.story(released, state="sent")
    await console.story(junk, state="discarded")


async def test_a_stale_page_neither_replaces_a_pause_nor_ends_a_later_one(console):
    context, page = console.admin.context, await console.signed_in(java_script_enabled=False)
    await pause(context, "leasing", "bo", "the first")
    await page.get_by_role("button", name="Pause leasing").click()
    await page.get_by_role("dialog").get_by_label("Reason").fill("mine")
    await press(page, "Pause the queue")
    await expect(page.locator("#notice")).to_contain_text("already paused by bo: the first")
    await resume(context, "leasing", "bo")
    await pause(context, "leasing", "cy", "the second")
    await page.get_by_role("button", name="Resume leasing").click()
    await press(page, "Resume the queue")
    await expect(page.locator("#notice")).to_contain_text("paused again by cy")
    assert (await resume(context, "leasing", "cy")).was_paused


async def test_all_that_match_leaves_out_spam_and_handled_forms_until_they_are_included(console):
    handled, fresh = [await console.posted("sent", category="parking", building="Fir") for _ in range(2)]
    await console.posted("quarantined", category="parking", building="Fir", _gotcha="x")
    page = await console.signed_in(f"/deliveries/{handled}")
    await page.get_by_label("Queue to reassign to").select_option("maintenance")
    await press(page, "Reassign")
    await confirm(page, "Reassign", "Reassign 1 delivery to maintenance?", "Forwarded: 1 delivery")
    await page.goto("/deliveries?queue=review&field.building=Fir")
    await page.get_by_label("Apply to").select_option("all")
    await page.get_by_label("Queue to reassign to").select_option("leasing")
    await press(page, "Reassign")
    await expect(page.locator(".references a")).to_have_text([fresh])
    await expect(page.locator("#left-alone dd")).to_contain_text(["Already handled", "Quarantined"])
    await assert_accessible(page)
    await press(page, "Include the quarantined")
    await press(page, "Include those already handled")
    await expect(page.locator("h1")).to_have_text("Reassign 3 deliveries to leasing?")
    await expect(page.locator(".banner")).to_contain_text(["and to be released: 1", "again as a copy: 1"])


async def test_a_replay_after_the_recipients_changed_shows_both_and_asks(console):
    (parked,) = await failed(console, 1, category="viewing")
    await reconfigure(console, queues={"leasing": {"to": ["new@example.com"]}})
    page = await console.signed_in(f"/deliveries/{parked}")
    await press(page, "Replay")
    await expect(page.locator("h1")).to_have_text("Choose the recipients")
    await expect(page.locator("#choices dd p")).to_have_text(
        ["Old: leasing@example.com", "Current: new@example.com"]
    )
    await assert_accessible(page)
    await press(page, "Use the current recipients")
    await expect(page.locator("#recipients dd")).to_have_text("new@example.com")
    await confirm(page, "Replay", "Replay 1 delivery?", "Replayed: 1 delivery")
    await console.story(parked, state="sent")
    assert [email.json["to"] for email in console.sandbox.emails if email.delivery_id == parked] == [
        ["new@example.com"]
    ]


async def test_a_discarded_copy_shows_its_fate_and_the_form_can_be_forwarded_again(console):
    original = await console.posted("sent", category="parking", building="Bay")
    await pause(console.admin.context, "leasing", "bo", "so that the copy waits")

    async def forward():
        await page.goto(f"/deliveries/{original}")
        await page.get_by_label("Queue to reassign to").select_option("leasing")
        await press(page, "Reassign")
        await confirm(page, "Reassign", "Reassign 1 delivery to leasing?", "Forwarded: 1 delivery")

    page = await console.signed_in()
    await forward()
    (first,) = (await console.story(original, lambda story: story["forwarded_as"]))["forwarded_as"]
    await console.story(first)
    await console.pipeline.command("discard", first)
    await console.story(first, state="discarded")
    await resume(console.admin.context, "leasing", "bo")
    await page.goto("/review?field.building=Bay")
    await expect(page.locator("tbody .badge")).to_have_text(["Sent", "Copy for leasing: discarded"])
    await forward()
    story = await console.story(original, lambda story: story["forwarded_as"][1:])
    await console.story(max(story["forwarded_as"]), state="sent", queue="leasing")


async def test_the_email_is_an_ordinary_page_with_its_files_and_its_words_as_typed(console):
    async def chunks():
        yield b"<script>alert(1)</script>" * 40_000

    file = await console.admin.context.files.put("notes.html", "text/html", chunks())
    form = Submission({"category": "repair", "message": "الشقة 4B في Maple Court\n  الطابق 2."}, (file,))
    hers = (await console.story((await console.pipeline.writer.accept("contact", form)).id, state="sent"))[
        "id"
    ]
    page = await console.signed_in(f"/deliveries/{hers}")
    await press(page, "Show the email")
    shared = page.url
    await page.goto("/review")
    await page.go_back()
    await expect(page.frame_locator("iframe").locator("body")).to_contain_text("Maple Court")
    await page.get_by_text("The form’s fields").click()
    message = page.locator("#fields dd", has_text="Maple Court")
    for name, value in (("direction", "rtl"), ("white-space", "pre-wrap"), ("unicode-bidi", "plaintext")):
        await expect(message).to_have_css(name, value)
    await assert_accessible(page)
    async with page.expect_download() as started:
        await page.get_by_role("button", name="Download notes.html").click()
    download = await started.value
    assert (download.suggested_filename, (await download.path()).stat().st_size) == ("notes.html", file.size)
    other = await console.signed_in(shared.partition("#")[0])
    await expect(other.get_by_role("button", name="Show the email")).to_be_visible()
    await console.story(hers, lambda story: sum(e["type"] == "ContentRead" for e in story["events"]) == 2)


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
    await page.goto("/deliveries?queue=review")
    await expect(page.locator("tbody tr", has_text=original)).to_contain_text("Forwarded to leasing")
    await page.get_by_label(f"Tick {original}").check()
    await page.get_by_label("Queue to reassign to").select_option("leasing")
    await press(page, "Reassign")
    await expect(page.locator("#left-alone")).to_contain_text("Already forwarded there")


async def test_an_unknown_outcome_is_marked_sent_or_sent_again_but_never_replayed(console):
    arrived, lost = await failed(console, 2, status=500, category="rent")
    page = await console.signed_in(f"/deliveries/{arrived}")
    await expect(page.get_by_label("Actions").get_by_role("button")).to_have_text(
        ["Mark as sent", "Send again", "Acknowledge", "Close"]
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
    later = await console.posted("sent", email="leaver@example.org")
    await press(page, "Erase for good")
    await expect(page.get_by_role("alert")).to_contain_text("nothing was erased")
    await expect(page.locator(".references a")).to_have_text([theirs, later])
    assert not (await console.story(later))["erased"]
    await press(page, "Erase for good")
    await expect(page.locator("h1")).to_have_text("Erasure receipt")
    await expect(page.locator("main")).to_contain_text("Any backup made before the date above.")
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
    await reconfigure(console)
    page = await console.signed_in(f"/deliveries/{parked}")
    await page.get_by_label("With the current template").check()
    await press(page, "Replay")
    await confirm(page, "Replay", "Replay 1 delivery?", "Replayed: 1 delivery")
    await page.get_by_role("link", name="Back").click()
    await press(page, "Show the email")
    await expect(page.frame_locator("iframe").get_by_text("Mended")).to_have_css("color", "rgb(255, 0, 0)")
    assert await page.frames[1].evaluate("document.images[0].naturalWidth") == 0
    console.violations = [line for line in console.violations if "img-src" not in line]
