"""A real Chromium, the size of a phone."""

from contextlib import asynccontextmanager

from playwright.async_api import async_playwright

from tests.support.programs import program

_OFFLINE = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--disable-quic",
]


@asynccontextmanager
async def chromium():
    path = program("chromium", "chromium-browser", "google-chrome")
    async with async_playwright() as playwright:
        browser = await playwright.chromium.launch(executable_path=path, args=_OFFLINE)
        try:
            yield browser
        finally:
            await browser.close()


async def phone_page(browser, **options):
    context = await browser.new_context(viewport={"width": 360, "height": 740}, **options)
    return await context.new_page()
