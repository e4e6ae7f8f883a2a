"""What the admin role does with nobody asking."""

from unittest.mock import AsyncMock

from msgspec.structs import replace

from tests.support.waiting import eventually
from waybill.admin.contents import all_content
from waybill.admin.erasure import erase
from waybill.admin.status import measure
from waybill.audit.figures import QueueFigures
from waybill.audit.lag import Lag
from waybill.domain.control import Pause
from waybill.domain.submission import Submission
from waybill.errors import WaybillError
from waybill.sandbox import Fault
from waybill.upkeep.patience import patiently


async def test_what_was_in_doubt_when_it_was_erased_loses_its_content_once_it_is_parked(pipeline, desk):
    pipeline.sandbox.script(Fault(status=503, retry_after=4), Fault(status=500))
    await pipeline.start_worker()
    form = Submission({"category": "leasing", "message": "private", "email": "ann@example.org"})
    hers = (await pipeline.acceptance.accept("contact", form)).id
    await pipeline.first(hers, "Deferred")
    await erase(desk, "ann@example.org", "ops", "asked")
    assert (await pipeline.first(hers, "Failed")).reason == "outcome_unknown"

    async def parked_with_no_content():
        return [kept.content.fields async for kept in all_content(desk, open_only=True)] == [()]

    await eventually(parked_with_no_content, timeout=40, interval=0.3)


async def test_a_query_that_clickhouse_refuses_costs_a_figure_and_not_the_watch(desk, monkeypatch):
    async def refused():
        raise WaybillError("ClickHouse refused the query: Timeout exceeded")

    async def figures_without_lag():
        status = await measure(desk)
        return not status.kafka_fault and not status.audit_fault and status

    monkeypatch.setattr(desk.audit, "lag", refused)
    status = await eventually(figures_without_lag, timeout=40)
    assert (status.projection_lag_seconds, status.queues[0].open) == (None, 0)


async def test_a_drain_that_sends_nothing_promises_no_time_and_a_stale_age_is_dropped(
    pipeline, desk, monkeypatch
):
    await desk.acceptance.open()
    drain = Pause(queue="leasing", since=1, actor="ops", note="", until=2, resumed=True, rate=5.0)
    await pipeline.control.publish([drain])
    figures = replace(
        await patiently(desk.audit.figures),
        queues={"leasing": QueueFigures(open=600, oldest_age_seconds=9e6)},
    )
    monkeypatch.setattr(desk.audit, "figures", AsyncMock(return_value=figures))

    async def leasing(lag):
        monkeypatch.setattr(desk.audit, "lag", AsyncMock(return_value=Lag(1, lag)))
        return next(queue for queue in (await measure(desk)).queues if queue.queue == "leasing")

    current, stale = await leasing(0), await leasing(9e6)
    assert (current.drain_rate, current.catch_up_seconds, current.oldest_age_seconds) == (5, None, 9e6)
    assert stale.oldest_age_seconds == 0
