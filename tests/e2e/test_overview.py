"""The overview, in a real browser, as things go wrong."""

from msgspec.structs import replace
from playwright.async_api import expect

from tests.support.console import assert_accessible, open_console
from waybill.domain.control import Hold
from waybill.domain.submission import Submission
from waybill.sandbox import Fault


async def test_its_badges_do_not_reassure_wrongly_and_an_alert_leads_to_its_forms(broker, tmp_path):
    async with open_console(broker, tmp_path, alerts={"to": []}) as console:
        pipeline = console.pipeline
        await console.posted("sent")
        page = await console.signed_in()
        leasing, headline = page.locator("#queue-leasing .badge"), page.locator("#heading")
        await expect(leasing).to_have_text("Clear")
        await expect(headline).to_contain_text("No alerts")

        await pipeline.stop_workers()
        await expect(page.locator("#parts")).to_contain_text("None running")
        assert "No alerts" not in await headline.inner_text()

        await pipeline.start_worker()
        console.sandbox.script(Fault(status=422, containing="refused"))
        await console.posted("failed", "refused", "leasing")
        await expect(leasing).to_have_text("Needs a person")

        await pipeline.stop_workers()  # which would find the provider well, and lift the hold
        now = pipeline.now()
        hold = Hold(
            provider="main", reason="daily_quota", since=now, probe_at=now + 10**8, resets_at=now + 10**8
        )
        await pipeline.control.publish([hold])
        pinned = pipeline.writer.pin("contact", Submission({"category": "repair", "message": "An odd smell"}))
        event = replace(pinned.request.event, possible_hazard="gas")
        await pipeline.writer.append([pinned._replace(request=replace(pinned.request, event=event))])
        await expect(page.locator("#queue-maintenance .badge")).to_have_text("On hold")
        await assert_accessible(page)

        await page.get_by_role("link", name=event.delivery_id).click()
        await expect(page.locator("tbody tr")).to_have_count(1)
        await console.close_pages()
