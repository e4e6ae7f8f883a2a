"""Whose forms and files an erasure takes, and what its receipt says."""

from datetime import datetime

import pytest

from tests.support.waiting import eventually
from waybill import Submission, UnavailableError
from waybill.admin import erasure
from waybill.admin.contents import Requests
from waybill.admin.erasure import erase
from waybill.audit import Filters

ANN = "straße@example.org"
DAY = 86_400_000


async def stored(desk):
    async def chunks():
        yield b"a blank lease"

    return await desk.files.put("lease.pdf", "", chunks())


async def post(pipeline, email, *files):
    form = Submission({"category": "repair", "message": "Hello", "email": email}, files)
    return (await pipeline.acceptance.accept("contact", form)).id


async def sent(desk, count):
    async def enough():
        return await desk.audit.count(Filters(state="sent")) == count

    await eventually(enough, interval=0.2)


async def test_a_repeat_is_part_of_its_first_and_keeps_no_file_alive(pipeline, desk):
    await pipeline.start_worker()
    file = await stored(desk)
    hers, repeat, _ = [await post(pipeline, email, file) for email in (ANN, ANN, "bo@example.org")]
    await sent(desk, 2)

    async def linked():
        return await desk.audit.firsts([repeat]) == {repeat: hers}

    await eventually(linked, interval=0.2)
    first, again = [await erase(desk, ANN, "ops", "asked") for _ in range(2)]
    assert (first.deliveries, first.states, first.files) == ([hers], {"sent": 1}, 0)
    assert (again.deliveries, again.erased_before) == ([], [hers])
    assert (await erase(desk, "bo@example.org", "ops", "asked")).files == 1
    assert [each async for each in desk.files.list()] == []


async def test_a_file_that_another_sends_during_an_erasure_is_kept(pipeline, desk, monkeypatch):
    await pipeline.start_worker()
    hers = await post(pipeline, ANN, file := await stored(desk))
    await sent(desk, 1)
    search = erasure._named_by_others

    async def overtaken(*arguments):
        found = await search(*arguments)
        await stored(desk)
        return found

    monkeypatch.setattr(erasure, "_named_by_others", overtaken)
    receipt = await erase(desk, ANN, "ops", "asked")
    assert (receipt.deliveries, receipt.files) == ([hers], 0)
    assert await desk.files.read(file.sha256)


async def test_an_erasure_that_is_cut_short_never_shows_as_erased_what_is_then_sent(
    pipeline, desk, monkeypatch
):
    hers = await post(pipeline, ANN)
    await desk.acceptance.open()
    append, calls = desk.log.append, []

    async def only_once(writes):
        calls.append(writes)
        if calls[1:]:
            raise UnavailableError("cut short")
        await append(writes)

    with monkeypatch.context() as patch:
        patch.setattr(desk.log, "append", only_once)
        with pytest.raises(UnavailableError, match="cut short"):
            await erase(desk, ANN, "ops", "asked")
    await pipeline.start_worker()
    await pipeline.finished(hers)
    assert pipeline.history(hers) == ["Discarded"]


async def test_the_receipt_counts_retention_from_when_the_log_took_the_form(pipeline, desk):
    await pipeline.start_worker()
    now, form = pipeline.now(), Submission({"category": "repair", "email": ANN})
    await pipeline.acceptance.append([pipeline.acceptance.pinner.pin("contact", form, now - 13 * DAY)])
    receipt = await erase(desk, ANN, "ops", "asked", dry_run=True)
    assert datetime.fromisoformat(receipt.gone_by).timestamp() * 1000 > now + desk.settings.content_retention


async def test_every_form_is_found_whatever_the_sizes_of_its_neighbours(pipeline):
    acceptance, sizes = pipeline.acceptance, [20_000] * 200 + [100] * 3_000
    pinned = [acceptance.pin("contact", Submission({"message": "x" * size}, key="k")) for size in sizes]
    await acceptance.append(pinned)
    requests, shard = Requests(pipeline.log), pinned[0].write(pipeline.log.shards).shard
    rows = [{"id": each.receipt.id, "shard": shard, "offset": n} for n, each in enumerate(pinned)]
    missed = [row["offset"] for row in rows if await requests.find(row) is None]
    await requests.aclose()
    assert missed == []
