"""Whose forms and files an erasure takes, and what its receipt says."""

import asyncio
from datetime import datetime

import pytest

from tests.support.waiting import eventually
from waybill import Submission, UnavailableError
from waybill.admin import retention
from waybill.admin.operations import erase as erasure
from waybill.admin.operations.action_request import ActionRequest
from waybill.admin.operations.erase import Unstoppable, erase
from waybill.admin.operations.pause import pause, resume
from waybill.admin.operations.plans import carry_out, preview
from waybill.admin.selection import Selection
from waybill.audit import Filters
from waybill.errors import ChangedError
from waybill.sandbox import Fault
from waybill.schemas import topics

pytestmark = pytest.mark.slow

ANN = "straße@example.org"
DAY = 86_400_000


async def stored(context, data=b"a blank lease"):
    async def chunks():
        yield data

    return await context.files.put("lease.pdf", "", chunks())


async def post(pipeline, email, *files, **fields):
    form = Submission({"category": "repair", "message": "Hello", "email": email, **fields}, files)
    return (await pipeline.writer.accept("contact", form)).id


async def sent(context, count, state="sent"):
    async def enough():
        return await context.audit.count(Filters(state=state)) == count

    await eventually(enough, interval=0.2)


async def test_a_repeat_is_part_of_its_first_and_keeps_no_file_alive(pipeline, context):
    await pipeline.start_worker()
    file = await stored(context)
    hers, repeat, _ = [await post(pipeline, email, file) for email in (ANN, ANN, "bo@example.org")]
    await sent(context, 2)

    async def linked():
        return await context.audit.firsts([repeat]) == {repeat: hers}

    await eventually(linked, interval=0.2)
    first, again = [await erase(context, ANN, "ops", "asked") for _ in range(2)]
    assert (first.deliveries, first.states, first.files) == ([hers], {"sent": 1}, 0)
    assert (again.deliveries, again.erased_before) == ([], [hers])
    assert (await erase(context, "bo@example.org", "ops", "asked")).files == 1
    assert [each async for each in context.files.list()] == []


async def test_a_file_that_another_sends_during_an_erasure_is_kept(pipeline, context, monkeypatch):
    await pipeline.start_worker()
    hers = await post(pipeline, ANN, file := await stored(context))
    await sent(context, 1)
    search = retention.files_only_of

    async def overtaken(*arguments):
        found = await search(*arguments)
        await stored(context)
        return found

    monkeypatch.setattr(retention, "files_only_of", overtaken)
    receipt = await erase(context, ANN, "ops", "asked")
    assert (receipt.deliveries, receipt.files) == ([hers], 0)
    assert await context.files.read(file.sha256)


async def test_an_erasure_that_is_cut_short_never_shows_as_erased_what_is_then_sent(
    pipeline, context, monkeypatch
):
    hers = await post(pipeline, ANN)
    await context.writer.open()
    append, calls = context.log.append, []

    async def only_once(writes):
        calls.extend(write for write in writes if write.topic != topics.CONTROL)
        if calls[1:]:
            raise UnavailableError("cut short")
        await append(writes)

    with monkeypatch.context() as patch:
        patch.setattr(context.log, "append", only_once)
        with pytest.raises(UnavailableError, match="cut short"):
            await erase(context, ANN, "ops", "asked")
    await pipeline.start_worker()
    await pipeline.finished(hers)
    assert pipeline.history(hers) == ["Discarded"]


async def discard(context, *ids):
    plan = await preview(context, ActionRequest(action="discard", selection=Selection(Filters(ids=ids))))
    return await carry_out(context, plan, "ops", "done with")


async def test_an_email_in_doubt_is_withdrawn_once_nobody_else_shares_its_request(pipeline, context):
    await pipeline.start_worker()
    await pipeline.finished(*await pipeline.submit_many(10))
    await pause(context, "maintenance", "ops", "so that they share a request")
    people = {await post(pipeline, email): email for email in (f"{n}@example.org" for n in range(3))}
    await pipeline.until(lambda: len(pipeline.notices("DeliveryRequested")) == 13)
    pipeline.sandbox.script(Fault(status=503, retry_after=600, times=None))
    await resume(context, "maintenance", "ops")
    await asyncio.gather(*(pipeline.first(each, "Deferred") for each in people))
    sharing = [step for each in people for step in pipeline.steps(each, "Attempted") if step.batch_size > 1]
    hers, *others = [each.delivery_id for each in sharing]
    for dry_run in (True, False):
        receipt = await erase(context, people[hers], "ops", "asked", dry_run=dry_run)
        assert receipt.may_still_go == [Unstoppable(hers, ("maintenance@example.com",), "shared")]
    for other in others:
        receipt = await erase(context, people[other], "ops", "asked")
    assert (receipt.may_still_go, receipt.states) == ([], {"discarded": 1})
    assert receipt.beyond_reach[0].startswith("Perhaps the mailboxes maintenance@example.com")
    assert [step.in_doubt for step in await pipeline.finished(hers, *others)] == [True] * len(sharing)


async def test_an_unknown_outcome_can_be_discarded_once_it_is_erased(pipeline, context):
    pipeline.sandbox.script(Fault(status=500, times=None))
    await pipeline.start_worker()
    hers = await post(pipeline, f"\u202a{ANN}\u202c", category="leasing")
    await sent(context, 1, "failed")
    assert (await discard(context, hers)).skipped == {"needs_choice": 1}
    assert (await erase(context, f"{ANN}\u200b", "ops", "asked")).deliveries == [hers]
    await discard(context, hers)
    assert (await pipeline.first(hers, "Discarded")).in_doubt


async def test_a_forward_during_an_erasure_leaves_no_copy_behind(pipeline, context, monkeypatch):
    await pipeline.start_worker()
    hers = await post(pipeline, ANN, await stored(context))
    await sent(context, 1)

    async def forward_after(step, to):
        request = ActionRequest(action="reassign", selection=Selection(Filters(ids=(hers,))), to=to)
        plan, real = await preview(context, request), getattr(erasure, step)

        async def overtaken(*arguments):
            monkeypatch.setattr(erasure, step, real)
            result = await real(*arguments)
            tickets.append(await carry_out(context, plan, "bo", "theirs"))
            return result

        monkeypatch.setattr(erasure, step, overtaken)

    tickets = []
    await forward_after("find_person", "leasing")
    with pytest.raises(ChangedError, match="forwarded just now"):
        await erase(context, ANN, "ops", "asked")
    await forward_after("revoke_links", "accounting")
    receipt = await erase(context, ANN, "ops", "asked")
    assert [ticket.forwarded or ticket.skipped for ticket in tickets] == [1, {"erased": 1}]
    assert (len(receipt.deliveries), (await context.control_state()).revoked_links) == (
        2,
        {*receipt.deliveries},
    )


async def test_discarded_junk_gives_up_the_files_that_no_other_form_has(pipeline, context):
    await pipeline.start_worker()
    own, shared, held = [
        await stored(context, data) for data in (b"junk", b"a blank lease", b"not judged yet")
    ]
    junk = await post(pipeline, "bot@example.org", own, shared, _gotcha="x")
    await post(pipeline, "other@example.org", held, _gotcha="x")
    await post(pipeline, ANN, shared)
    await sent(context, 2, "quarantined")
    await discard(context, junk)

    async def freed():
        return {each.sha256 async for each in context.files.list()} == {shared.sha256, held.sha256}

    await eventually(freed, timeout=40, interval=0.2)


async def test_the_receipts_date_is_within_a_day_whatever_the_retention(pipeline, context):
    await pipeline.start_worker()
    await post(pipeline, ANN)
    assert context.settings.content_retention > DAY
    (context.data_dir / "replaced-20270101T000000Z").mkdir(parents=True)
    receipt = await erase(context, ANN, "ops", "asked", dry_run=True)
    assert sum("replaced-20270101T000000Z" in copy for copy in receipt.beyond_reach) == 1
    assert 0 < datetime.fromisoformat(receipt.gone_by).timestamp() * 1000 - pipeline.now() < DAY
