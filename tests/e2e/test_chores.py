"""What the admin role does with nobody asking."""

from tests.support.waiting import eventually
from waybill.admin.contents import all_content
from waybill.admin.erasure import erase
from waybill.admin.status import measure
from waybill.domain.submission import Submission
from waybill.errors import WaybillError
from waybill.sandbox import Fault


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
