"""Sites' pages as they really are, and what a tenant is then shown, in a real browser."""

import asyncio
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from itertools import count
from threading import Thread

import pytest

from tests.support.browser import chromium, phone_page
from tests.support.console import assert_accessible
from tests.support.intake import Intake, document_for
from waybill.errors import UnavailableError

ARABIC = "الشقة 4B في Maple Court، الطابق 2."
UTF8 = '<meta charset="utf-8">'


class Website:
    """On another origin than intake, and like many servers it names no charset."""

    def __init__(self, intake, folder, url):
        self.intake, self.folder, self.url = intake, folder, url
        self._visits = count()  # so that no page comes from the browser's cache

    async def configure(self, **changes):
        await asyncio.to_thread(partial(self.intake.configure, **changes))

    async def open(self, page, fields="", head=UTF8, form='method="post"'):
        (self.folder / "tenants" / "form.html").write_text(
            f'<!doctype html>{head}<form action="{self.intake.url}/forms/contact" {form}>'
            f'{fields}<textarea name="message"></textarea><button>Send</button></form>'
        )
        await page.goto(f"{self.url}/tenants/form.html?{next(self._visits)}")

    async def send(self, page, message, *parts, **named):
        await self.open(page, *parts, **named)
        await page.fill("[name=message]", message)
        await press(page)

    async def received(self, page):
        delivery_id = await page.locator("#reference").get_attribute("data-id")
        requests = await asyncio.to_thread(self.intake.requests)
        return next(request for request in requests if request.event.delivery_id == delivery_id)

    async def fields(self, page):
        return [(field.name, field.value) for field in (await self.received(page)).content.fields]


async def press(page):
    async with page.expect_navigation():
        await page.click("button")


def hidden(name, value):
    return f'<input type="hidden" name="{name}" value="{value}">'


@pytest.fixture(scope="module")
def site(tmp_path_factory, broker):
    folder = tmp_path_factory.mktemp("site")
    (folder / "tenants").mkdir()
    (folder / "tenants" / "thanks.html").write_text("<h1>Our own thanks</h1>")
    with (
        Intake(document_for(folder, broker), emergency_phone="020 7946 0000") as intake,
        ThreadingHTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=folder)) as server,
    ):
        Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield Website(intake, folder, f"http://127.0.0.1:{server.server_port}")
        server.shutdown()


@pytest.fixture
async def page(site):
    await site.configure()
    async with chromium() as browser:
        yield await phone_page(browser)


async def test_after_an_emergency_the_page_says_first_to_phone_wherever_next_leads(site, page, tmp_path):
    own = f"{site.url}/tenants/thanks.html"
    await site.configure(intake={"allowed_origins": [site.url]})
    await site.send(page, "I smell gas", hidden("_next", own))
    await page.screenshot(path=tmp_path / "emergency.png")
    await assert_accessible(page)
    lines = [line for line in (await page.inner_text("main")).splitlines() if line]
    assert lines[:2] == ["Please phone now", "Call 020 7946 0000"]
    assert await page.text_content("#reference") == (await site.received(page)).event.reference
    assert await page.get_by_role("link", name="Back to the site").get_attribute("href") == own

    await site.send(page, "The tap drips", hidden("_next", own))
    assert page.url == own
    await site.send(page, "The tap drips", hidden("_next", "thanks.html"))
    assert await page.inner_text("h1") == "Thank you"

    live = {"providers": {"main": {"kind": "smtp", "url": "smtp://127.0.0.1:1"}}}
    for changes in ({"intake": {"emergency_phone": ""}}, {"intake": {"emergency_phone": "555-0100"}} | live):
        await site.configure(**changes)
        await site.send(page, "I smell gas")
        assert await page.inner_text(".number") == "Call your landlord's emergency number"


async def test_a_page_with_no_charset_is_mended_by_the_tenant_or_by_a_setting(site, page, tmp_path):
    await site.send(page, "José and Анна can’t open it", head="")
    for _ in range(2):
        assert "Type them again" in await page.get_by_role("alert").inner_text()
        assert await page.input_value("[name=message]") == "Jos\ufffd and Анна can\ufffdt open it"
        await press(page)
    await page.fill("[name=message]", "José")
    await press(page)
    assert await site.fields(page) == [("message", "José")]

    await site.send(page, "I smell gas and can’t turn it off", head="")
    await page.screenshot(path=tmp_path / "retype.png", full_page=True)
    assert await page.inner_text("h1") == "Please phone now"
    await press(page)
    assert await site.fields(page) == [("message", "I smell gas and can[?]t turn it off")]

    await site.configure(forms={"contact": {"charset": "windows-1252"}})
    for form in ('method="post"', 'method="post" enctype="multipart/form-data"'):
        await site.send(page, "José and Анна can’t", head="", form=form)
        assert await site.fields(page) == [("message", "José and Анна can’t")]
    await site.send(page, "José", head="", form='method="post" enctype="text/plain"')
    await press(page)
    assert await site.fields(page) == [("message", "José")]


async def test_an_error_page_sends_hidden_fields_and_choices_again_as_they_were(site, page, tmp_path):
    fields = (
        f'<input name="name" value="Ann">{hidden("campaign", "spring-7")}'
        '<select name="category"><option>repair</select>'
        '<input type="checkbox" name="room" value="hall" checked>'
        '<input type="checkbox" name="room" value="loft" checked>'
    )
    typed = f"{ARABIC}\n  The tap drips"
    sent = [
        ("name", "Ann"),
        ("campaign", "spring-7"),
        ("category", "repair"),
        ("room", "hall"),
        ("room", "loft"),
    ]
    for form in ('method="post" enctype="text/plain"', 'method="get"'):
        await site.send(page, typed, fields, form=form)
        await page.screenshot(path=tmp_path / "error.png", full_page=True)
        await assert_accessible(page)
        boxes = await page.get_by_role("textbox").all()
        assert [await box.input_value() for box in boxes] == ["Ann", typed]
        assert await boxes[1].evaluate("box => box.matches(':dir(rtl)')")
        assert "spring-7" not in await page.inner_text("main")
        await press(page)
        assert await site.fields(page) == [*sent, ("message", typed)]

    await page.goto(f"{site.url}/contact.html")
    await page.fill("[name=message]", ARABIC)
    assert await page.evaluate("document.forms[0].message.matches(':dir(rtl)')")


async def test_a_script_that_sends_credentials_reads_its_answer(site, page):
    script = """async () => {
        const options = {method: "POST", credentials: "include", headers: {"X-Requested-With": "fetch"}};
        const body = new FormData();
        body.append("message", "José");
        const answer = await fetch(document.forms[0].action, {...options, body});
        return [(await answer.json()).id, answer.headers.get("waybill-reference")];
    }"""
    for allowed in ([], [site.url]):
        await site.configure(
            intake={"allowed_origins": allowed}, forms={"contact": {"charset": "windows-1252"}}
        )
        await site.open(page, head="")
        delivery_id, reference = await page.evaluate(script)
        (request,) = [
            r for r in await asyncio.to_thread(site.intake.requests) if r.event.delivery_id == delivery_id
        ]
        assert (request.event.reference, request.content.fields[0].value) == (reference, "José")


async def test_the_pages_claim_only_what_is_known(site, page, monkeypatch):
    await site.send(page, "The gate squeaks")
    issued = page.url
    for forged in (f"{site.intake.url}/forms/contact/thanks?ref={issued[-26:]}", issued[:-26] + "0" * 26):
        assert (await page.goto(forged)).status == 404
        assert "We have your message" not in await page.inner_text("main")

    log = site.intake.endpoint._log
    append = log.append

    async def unacknowledged(writes):
        monkeypatch.setattr(log, "append", append)
        await append(writes)
        raise UnavailableError("Kafka did not answer.")

    monkeypatch.setattr(log, "append", unacknowledged)
    await site.open(
        page, '<input type="file" name="photo">', form='method="post" enctype="multipart/form-data"'
    )
    photo = {"name": "a.jpg", "mimeType": "image/jpeg", "buffer": b"jpeg"}
    await page.set_input_files("[type=file]", photo)
    await page.fill("[name=message]", "The door sticks")
    await press(page)
    assert await page.inner_text("h1") == "Your message may not have been sent"
    await page.get_by_label("choose the same ones again").set_input_files(photo)
    await press(page)
    requests = await asyncio.to_thread(site.intake.requests)
    references = [r.event.reference for r in requests if r.content.fields[0].value == "The door sticks"]
    assert references == [await page.text_content("#reference")] * 2
