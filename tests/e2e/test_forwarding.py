"""A sent form goes once to each queue, whoever races for it and whatever crashes."""

import asyncio

import pytest

from tests.support.waiting import eventually
from waybill import UnavailableError
from waybill.admin.operations import forward
from waybill.admin.operations.actions import carry_out, preview
from waybill.admin.operations.request import Request
from waybill.admin.recent_forwards import RecentForwards
from waybill.admin.selection import Selection
from waybill.audit import Filters
from waybill.domain.events import Feedback
from waybill.journal import record_events


async def plan(desk, delivery_id, to):
    return await preview(
        desk, Request(action="reassign", selection=Selection(Filters(ids=(delivery_id,))), to=to)
    )


async def hand_on(desk, delivery_id, to):
    ticket = await carry_out(desk, await plan(desk, delivery_id, to), "ops", "theirs")
    return ticket.forwarded or ticket.skipped


async def found(desk, count, **filters):
    async def rows():
        ids = [row["id"] async for row in desk.audit.find(Filters(**filters))]
        return len(ids) == count and ids

    return await eventually(rows, timeout=40, interval=0.1)


async def test_a_form_reaches_each_queue_once_unless_its_copy_bounces(pipeline, desk, monkeypatch):
    await pipeline.start_worker()
    original = await pipeline.submit()
    await found(desk, 1, state="sent")
    assert await hand_on(desk, original, "maintenance") == {"same_queue": 1}

    plans = [await plan(desk, original, to) for to in ("emergency", "emergency", "leasing")]
    tickets = await asyncio.gather(*(carry_out(desk, each, "ops", "theirs") for each in plans))
    assert sorted(ticket.forwarded for ticket in tickets) == [0, 0, 1]
    assert await hand_on(desk, original, "emergency") in (1, {"forwarded": 1})
    assert await hand_on(desk, original, "leasing") in (1, {"forwarded": 1})
    (copy,) = await found(desk, 1, state="sent", queue="emergency")
    (leasings,) = await found(desk, 1, state="sent", queue="leasing")
    desk.forwards = RecentForwards()
    assert await hand_on(desk, copy, "leasing") == {"forwarded": 1}

    bounce = Feedback(
        delivery_id=leasings,
        ref="1",
        at=pipeline.now(),
        provider="main",
        provider_message_id="",
        feedback="bounced",
    )
    await record_events(desk.log, [bounce])
    await found(desk, 1, feedback="bounced")
    assert await hand_on(desk, original, "leasing") == 1
    assert await hand_on(desk, leasings, "leasing") == {"forwarded": 1}
    await found(desk, 2, state="sent", queue="leasing")

    async def cut_short(*_):
        raise UnavailableError("cut short")

    with monkeypatch.context() as patch, pytest.raises(UnavailableError, match="cut short"):
        patch.setattr(forward, "record_events", cut_short)
        await hand_on(desk, original, "accounting")
    (unlinked,) = await found(desk, 1, state="sent", queue="accounting")
    assert await hand_on(desk, original, "accounting") == 1
    await pipeline.until(lambda: unlinked in [link.ref for link in pipeline.notices("Forwarded")])
    assert len(pipeline.sandbox.emails) == await desk.audit.count(Filters(since="1h")) == 5
