"""Search, retention and legal holds, on a real broker and audit. Days pass by moving admin's clock."""

import asyncio
import re
from datetime import datetime

import httpx
import pytest

from tests.e2e.test_erasing import ANN, DAY, post, sent, stored
from tests.support.disk_search import files_holding
from tests.support.waiting import eventually
from waybill.admin.content_lookup import content_of, is_past_retention, rows_of
from waybill.admin.content_viewing import read_content
from waybill.admin.deletion_checks import until_audit_is_current
from waybill.admin.legal_holds import holds
from waybill.admin.operations.action_request import ActionRequest
from waybill.admin.operations.erase import erase
from waybill.admin.operations.erasure_receipts import receipts
from waybill.admin.operations.keep import keep
from waybill.admin.operations.pause import pause
from waybill.admin.operations.plans import carry_out, preview
from waybill.admin.retention import delete_expired
from waybill.admin.search import hits, search
from waybill.admin.selection import Selection, checked_filters
from waybill.audit import Filters
from waybill.audit.wording import iso
from waybill.cli.wiring.admin import open_admin
from waybill.cli.wiring.intake import open_intake
from waybill.domain.submission import Submission
from waybill.errors import SettingsError, UnavailableError
from waybill.ports import Place, Write
from waybill.schemas import topics

pytestmark = pytest.mark.slow


@pytest.fixture
async def admin(pipeline):
    pipeline.configure(
        admin={"listen": "127.0.0.1:0"},
        alerts={"interval": "300ms"},
        kafka={"segment_age": "10s"},
        queues={"maintenance": {"content_retention": "2190d", "copy_to": ["accounting"]}},
    )
    async with open_admin(pipeline.writer.pinner) as admin:
        await pipeline.start_worker()
        yield admin


@pytest.fixture
def context(admin):
    return admin.context


def only(*ids):
    return Selection(Filters(ids=ids))


async def reassign(context, delivery_id, to):
    plan = await preview(context, ActionRequest(action="reassign", selection=only(delivery_id), to=to))
    await carry_out(context, plan, "ops", "theirs")


def days_pass(context, monkeypatch, days):
    now = context.clock.now
    monkeypatch.setattr(context.clock, "now", lambda: now() + days * DAY)


async def test_a_kept_forward_can_still_be_answered_once_its_original_and_its_files_have_expired(
    pipeline, context, sandbox, monkeypatch
):
    pipeline.configure(intake={"listen": "127.0.0.1:0"})
    original = await post(pipeline, ANN, await stored(context, b"photo"), category="leasing")
    await sent(context, 1)
    await reassign(context, original, "maintenance")
    await sent(context, 3)  # with the forward's copy
    days_pass(context, monkeypatch, 15)
    await delete_expired(context)
    assert await context.content.read([original]) == {}

    (forward,) = (each for each in sandbox.emails if "maintenance" in each.email.to[0])
    (path,) = re.findall(r"/ack/[\w-]+", forward.email.text)
    async with open_intake(pipeline.writer.pinner) as intake, httpx.AsyncClient(trust_env=False) as http:
        url = f"http://127.0.0.1:{intake.port}"
        while not (await http.get(f"{url}/readyz")).is_success:
            await asyncio.sleep(0.05)
        assert (await http.post(url + path, data={"action": "disown"}, timeout=60)).status_code == 200
    await eventually(lambda: sandbox.emails[-1].email.to == pipeline.settings.queues["review"].to, timeout=40)
    assert (await context.control_state()).expired_file_links & {original, forward.delivery_id} == {original}


async def test_reading_a_form_gives_no_link_to_answer_it_by_since_a_viewer_may_not_act(
    pipeline, context, sandbox
):
    form = await post(pipeline, ANN, category="leasing")
    await sent(context, 1)
    reading = await read_content(context, form, "a viewer")
    assert "/ack/" in sandbox.emails[0].email.text and "Hello" in reading.text
    assert "/ack/" not in reading.text + reading.html


async def test_each_form_is_kept_for_its_present_queue_and_while_it_is_open_or_held(
    pipeline, context, monkeypatch
):
    await pause(context, "review", "ops", "so that it waits")
    own, shared = await stored(context, b"own"), await stored(context, b"shared")
    expires = await post(pipeline, "a@example.org", own, shared, category="leasing")
    long_kept = await post(pipeline, "b@example.org", shared)
    held = await post(pipeline, "c@example.org", category="leasing")
    waits, moved_up = [await post(pipeline, email, category="other") for email in ("d@x.org", "e@x.org")]
    await pipeline.until(
        lambda: {waits, moved_up} <= {e.delivery_id for e in pipeline.notices("DeliveryRequested")}
    )
    await until_audit_is_current(context)
    await reassign(context, moved_up, "maintenance")
    await pipeline.finished(expires, long_kept, held, moved_up)
    await sent(context, 6)  # with their two copies
    await keep(context, only(held), "lee", "a claim")
    assert (await holds(context))[held].actor == "lee"

    days_pass(context, monkeypatch, 15)
    assert set(await search(context, "hello", "ops")) == {long_kept, held, waits, moved_up}
    (copy,) = (await rows_of(context, (await context.audit.linked_to([long_kept]))[long_kept])).values()
    assert (await content_of(context, copy)).content.reply_to == "b@example.org"
    assert (await keep(context, only(expires), "lee", "too late")).gone == [expires]
    await delete_expired(context)
    everything = (expires, long_kept, held, waits, moved_up)
    assert (await context.content.read(everything)).keys() == {long_kept, held, waits, moved_up}
    assert {each.sha256 async for each in context.files.list()} == {shared.sha256}
    assert (await context.control_state()).expired_file_links == {expires}
    await pipeline.until(lambda: [(n.count, n.held) for n in pipeline.notices("ContentExpired")] == [(1, 1)])

    await keep(context, only(held), "lee", "settled", release=True)
    await delete_expired(context)
    assert (await context.content.read([held]), await holds(context)) == ({}, {})


async def test_a_form_that_is_sent_after_its_retention_is_kept_with_its_files_for_a_week(
    pipeline, context, monkeypatch
):
    given = Submission({"category": "leasing", "message": "Hello"}, [file := await stored(context)])
    pinned = pipeline.writer.pinner.pin("contact", given, pipeline.now() - 20 * DAY)
    await pipeline.writer.append([pinned])
    await sent(context, 1)
    await context.archiver.catch_up()

    async def kept_after(days):
        days_pass(context, monkeypatch, days)
        await delete_expired(context)
        return [*await context.content.read([pinned.id])], await context.files.names()

    assert await kept_after(6) == ([pinned.id], {file.sha256})
    assert await kept_after(2) == ([], set())


@pytest.mark.parametrize(("cause", "is_kept"), [("copy", True), ("forward", True), ("closing", False)])
async def test_late_mail_that_a_worker_made_from_a_form_keeps_it_only_if_it_went_to_staff(
    context, cause, is_kept
):
    def sent_days_ago(days, **row):
        at = iso(context.clock.now() - days * DAY)
        return {"state": "sent", "queue": "leasing", "accepted_at": at, "sent_at": at, **row}

    linked = sent_days_ago(1, case_id="form", offset=-1, cause=cause)
    assert is_past_retention(context, sent_days_ago(20), [linked]) is not is_kept


async def test_search_and_erasure_follow_a_forms_links_and_leave_other_forms(pipeline, context):
    hers = await post(pipeline, ANN, name="Zoë Ng", message="The tap in flat 4B drips")
    mention = await post(pipeline, "bo@example.org", category="leasing", message=f"Ask {ANN}.")
    await post(pipeline, f"jo{ANN}", category="leasing")
    await sent(context, 4)
    await reassign(context, hers, "leasing")
    await sent(context, 5)

    await until_audit_is_current(context)
    case = (await checked_filters(context, Selection(Filters(), text="zoe 4b", actor="amy"))).ids
    rows = await rows_of(context, case)
    assert sorted(row["cause"] for row in rows.values()) == ["", "copy", "forward"]
    (copy,) = [row for row in rows.values() if row["cause"] == "copy"]
    assert (await content_of(context, copy)).content.reply_name == "Zoë Ng"
    [hit] = [
        each async for each in hits(context, "4b", Filters(queue="maintenance"), limit=5, newest_first=True)
    ]
    assert (hit["id"], hit["excerpt"]) == (hers, "The tap in flat 4B drips")
    assert hers in await search(context, rows[hers]["reference"][2:].lower(), "bo")
    with pytest.raises(SettingsError, match="at least two letters"):
        await search(context, "z", "cy")
    await pipeline.until(
        lambda: [each.actor for each in pipeline.notices("ContentSearched")] == ["amy", "bo"]
    )

    broken = Place(topics.UNREADABLE, 0)
    await pipeline.log.append([Write(topics.REQUESTS, 0, f"not Avro, from {ANN}".encode())])
    await pipeline.until(lambda: pipeline.notices("SetAside"))
    by_id = await erase(context, "", "ops", "asked", ids=[copy["id"]])
    assert (by_id.deliveries, await search(context, "zoe", "amy")) == (sorted(case), [])
    again = await erase(context, ANN, "ops", "asked")
    assert (again.deliveries, sorted(again.erased_before), again.mentions) == ([], sorted(case), [mention])
    assert await receipts(context) == [again, by_id]
    assert (await pipeline.log.bounds([broken]))[broken].start > 0


async def test_a_hold_covers_a_later_forward_and_its_release_erases_both(pipeline, context):
    hers = await post(pipeline, ANN, category="leasing")
    await sent(context, 1)
    await keep(context, only(hers), "lee", "a claim")
    await reassign(context, hers, "accounting")
    await sent(context, 2)

    receipt = await erase(context, ANN, "ops", "asked")
    assert (receipt.deliveries, len(receipt.held)) == ([], 2)
    await keep(context, only(hers), "lee", "settled", release=True)
    assert [row["erased"] for row in (await rows_of(context, receipt.held)).values()] == [True, True]


async def test_with_the_store_down_mail_goes_someone_is_told_and_an_erasure_finishes_later(
    pipeline, admin, context
):
    hers = await post(pipeline, ANN, category="leasing", message="zq7marker")
    await post(pipeline, "bo@example.org", category="leasing")
    await sent(context, 2)
    await context.archiver.save()
    folder = context.data_dir / "content"
    away = folder.rename(folder.with_name("away"))
    folder.touch()
    await post(pipeline, "cy@example.org", category="leasing")
    await sent(context, 3)

    async def told():
        async with httpx.AsyncClient(trust_env=False) as client:
            token = {"Authorization": f"Bearer {admin.tokens.main}"}
            status = (await client.get(f"http://127.0.0.1:{admin.port}/api/status", headers=token)).json()
        return "The content store failed" in status["admin_faults"].get("content_store", "")

    await eventually(told, timeout=60, interval=0.2)
    with pytest.raises(UnavailableError, match="content store"):
        await search(context, "zq7marker", "ops")
    for dry_run in (True, False):  # the console and a terminal show a preview first
        receipt = await erase(context, "", "ops", "asked", ids=[hers], dry_run=dry_run)
        assert ["content store" in delay for delay in receipt.delayed_by] == [True]
    assert datetime.fromisoformat(receipt.at) < datetime.fromisoformat(receipt.gone_by)

    folder.unlink()
    away.rename(folder)

    async def deleted():
        return not files_holding(folder, b"zq7marker")

    await eventually(deleted, timeout=60, interval=0.2)
