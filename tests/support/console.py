"""The real pipeline with its admin listener, and a browser to look at the console with."""

from contextlib import AsyncExitStack, aclosing, asynccontextmanager, suppress
from itertools import count

from axe_playwright_python.async_playwright import Axe
from playwright.async_api import expect

from tests.support.browser import chromium
from tests.support.pipeline import Pipeline
from tests.support.sandbox import SandboxServer
from tests.support.starter import own_topics
from tests.support.waiting import eventually
from waybill.adapters.kafka import KafkaLog
from waybill.audit import NotFoundError
from waybill.cli.wiring.admin import open_admin
from waybill.domain.submission import Submission

expect.set_options(timeout=30_000)

SCREENS = {
    "phone": {"viewport": {"width": 360, "height": 740}, "has_touch": True, "is_mobile": True},
    "desktop": {"viewport": {"width": 1280, "height": 800}},
}


class Console:
    def __init__(self, pipeline, admin, browser):
        self.pipeline, self.sandbox, self.admin, self.browser = pipeline, pipeline.sandbox, admin, browser
        self.url = f"http://127.0.0.1:{admin.port}"
        self.violations = []
        """What any page logged about its content security policy, and its scripts' errors."""
        self._numbers = count()

    async def post(self, message="", category="repair", **fields):
        form = {"category": category, "message": f"{message} {next(self._numbers)}", **fields}
        return (await self.pipeline.writer.accept("contact", Submission(form))).id

    async def story(self, delivery_id, until=lambda story: True, **wanted):
        """Once the audit shows it with those values."""

        async def matching():
            with suppress(NotFoundError):
                story = await self.admin.context.audit.why(delivery_id)
                return wanted.items() <= story.items() and until(story) and story

        return await eventually(matching, timeout=40, interval=0.1)

    async def posted(self, state, message="", category="repair", **fields):
        return (await self.story(await self.post(message, category, **fields), state=state))["id"]

    async def stranger(self, **options):
        page = await (await self.browser.new_context(base_url=self.url, **options)).new_page()
        page.on("console", lambda line: "Content Security" in line.text and self.violations.append(line.text))
        page.on("pageerror", lambda error: self.violations.append(str(error)))
        return page

    async def signed_in(self, path="/", token=None, **options):
        page = await self.stranger(**options)
        await page.goto(path)
        await page.get_by_label("Token").fill(token or self.admin.tokens.main)
        await press(page, "Sign in")
        return page

    async def close_pages(self):
        for context in self.browser.contexts:
            await context.close()
        violations, self.violations = self.violations, []
        assert violations == []


@asynccontextmanager
async def open_console(broker, folder, **settings):
    kafka = own_topics(broker)
    async with AsyncExitStack() as stack:
        browser = await stack.enter_async_context(chromium())
        sandbox = stack.enter_context(SandboxServer())
        log = await stack.enter_async_context(aclosing(KafkaLog(kafka, folder)))
        pipeline = await stack.enter_async_context(aclosing(Pipeline(folder / "site", kafka, log, sandbox)))
        pipeline.configure(
            admin={"listen": "127.0.0.1:0"}, forms={"contact": {"audit_fields": ["building"]}}, **settings
        )
        admin = await stack.enter_async_context(open_admin(pipeline.writer.pinner))
        await pipeline.start_worker()
        yield Console(pipeline, admin, browser)


async def press(page, name):
    """A button that leads to another page."""
    async with page.expect_navigation():
        await page.get_by_role("button", name=name, exact=True).click()


async def search_for(page, words):
    await page.get_by_role("searchbox").fill(words)
    await press(page, "Search")


async def downloaded(page, name):
    """The file that a button gives."""
    async with page.expect_download() as started:
        await page.get_by_role("button", name=name, exact=True).click()
    return await (await started.value).path()


async def confirm(page, button, question, outcome):
    await expect(page.locator("h1")).to_have_text(question)
    await page.get_by_label("Reason").fill("as agreed")
    await press(page, button)
    await expect(page.locator("h1")).to_have_text(outcome)


async def proof_of(page):
    return await page.locator("[name=csrf]").first.input_value()


async def assert_accessible(page):
    """On a context in the light theme, and on a phone in the dark. It leaves the page as it found it."""
    size, axe = page.viewport_size, Axe()
    await page.evaluate(axe.axe_script)
    for theme, viewport in (("dark", {"width": 360, "height": 740}), ("light", size)):
        await page.emulate_media(color_scheme=theme)
        await page.set_viewport_size(viewport)
        results = await page.evaluate(
            "axe.run({resultTypes: ['violations'], iframes: false, preload: false}).then(r => r.violations)"
        )
        serious = [
            (found["id"], [node["html"] for node in found["nodes"]])
            for found in results
            if found["impact"] in ("serious", "critical")
        ]
        assert serious == [], f"{page.url} in the {theme} theme"
        assert await page.evaluate("document.documentElement.scrollWidth <= innerWidth"), page.url
