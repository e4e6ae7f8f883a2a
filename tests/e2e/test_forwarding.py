"""A sent form goes once to each queue, whoever races for it and whatever crashes."""

import asyncio

import pytest

from tests.support.waiting import eventually
from waybill import UnavailableError
from waybill.admin.operations import forward
from waybill.admin.operations.action_request import ActionRequest
from waybill.admin.operations.plans import carry_out, preview
from waybill.admin.recent_forwards import RecentForwards
from waybill.admin.selection import Selection
from waybill.audit import Filters
from waybill.domain.events import Feedback
from waybill.journal import record_events


async def plan(context, delivery_id, to):
    return await preview(
        context, ActionRequest(action="reassign", selection=Selection(Filters(ids=(delivery_id,))), to=to)
    )


async def hand_on(context, delivery_id, to):
    ticket = await carry_out(context, await plan(context, delivery_id, to), "ops", "theirs")
    return ticket.forwarded or ticket.skipped


async def found(context, count, **filters):
    async def rows():
        ids = [row["id"] async for row in context.audit.find(Filters(**filters))]
        return len(ids) == count and ids

    return await eventually(rows, timeout=40, interval=0.1)


async def test_a_form_reaches_each_queue_once_unless_its_copy_bounces(pipeline, context, monkeypatch):
    await pipeline.start_worker()
    original = await pipeline.submit()
    await found(context, 1, state="sent")
    assert await hand_on(context, original, "maintenance") == {"same_queue": 1}

    plans = [await plan(context, original, to) for to in ("emergency", "emergency", "leasing")]
    tickets = await asyncio.gather(*(carry_out(context, each, "ops", "theirs") for each in plans))
    assert sorted(ticket.forwarded for ticket in tickets) == [0, 0, 1]
    assert await hand_on(context, original, "emergency") in (1, {"forwarded": 1})
    assert await hand_on(context, original, "leasing") in (1, {"forwarded": 1})
    (copy,) = await found(context, 1, state="sent", queue="emergency")
    (leasings,) = await found(context, 1, state="sent", queue="leasing")
    context.forwards = RecentForwards()
    assert await hand_on(context, copy, "leasing") == {"forwarded": 1}

    bounce = Feedback(
        delivery_id=leasings,
        ref="1",
        at=pipeline.now(),
        provider="main",
        provider_message_id="",
        feedback="bounced",
    )
    await record_events(context.log, [bounce])
    await found(context, 1, feedback="bounced")
    assert await hand_on(context, original, "leasing") == 1
    assert await hand_on(context, leasings, "leasing") == {"forwarded": 1}
    await found(context, 2, state="sent", queue="leasing")

    async def cut_short(*_):
        raise UnavailableError("cut short")

    with monkeypatch.context() as patch, pytest.raises(UnavailableError, match="cut short"):
        patch.setattr(forward, "record_events", cut_short)
        await hand_on(context, original, "accounting")
    (unlinked,) = await found(context, 1, state="sent", queue="accounting")
    assert await hand_on(context, original, "accounting") == 1
    await pipeline.until(lambda: unlinked in [link.ref for link in pipeline.notices("Forwarded")])
    assert len(pipeline.sandbox.emails) == await context.audit.count(Filters(since="1h")) == 5
