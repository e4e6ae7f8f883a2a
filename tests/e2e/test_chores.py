"""What the admin role does with nobody asking."""

from unittest.mock import AsyncMock

from msgspec.structs import replace

from tests.support.waiting import eventually
from waybill.admin.job_failures import JobFailures
from waybill.admin.status import measure
from waybill.audit.lag import Lag
from waybill.audit.status_figures import QueueFigures
from waybill.domain.control import Pause
from waybill.errors import WaybillError
from waybill.upkeep.patience import patiently


async def test_a_query_that_clickhouse_refuses_costs_a_figure_and_not_the_watch(context, monkeypatch):
    faults = JobFailures()

    async def refused():
        raise WaybillError("ClickHouse refused the query: Timeout exceeded")

    async def figures_without_lag():
        status = await measure(context, faults)
        return not status.kafka_fault and not status.audit_fault and status

    monkeypatch.setattr(context.audit, "lag", refused)
    status = await eventually(figures_without_lag, timeout=40)
    assert (status.projection_lag_seconds, status.queues[0].open) == (None, 0)
    assert "Timeout exceeded" in status.admin_faults["lag"]


async def test_a_drain_that_sends_nothing_promises_no_time_and_a_stale_age_is_dropped(
    pipeline, context, monkeypatch
):
    await context.writer.open()
    drain = Pause(queue="leasing", since=1, actor="ops", note="", until=2, resumed=True, rate=5.0)
    await pipeline.control.publish([drain])
    figures = replace(
        await patiently(context.audit.figures),
        queues={"leasing": QueueFigures(open=600, oldest_age_seconds=9e6)},
    )
    monkeypatch.setattr(context.audit, "figures", AsyncMock(return_value=figures))

    async def leasing(lag):
        monkeypatch.setattr(context.audit, "lag", AsyncMock(return_value=Lag(1, lag)))
        return next(
            queue for queue in (await measure(context, JobFailures())).queues if queue.queue == "leasing"
        )

    current, stale = await leasing(0), await leasing(9e6)
    assert (current.drain_rate, current.catch_up_seconds, current.oldest_age_seconds) == (5, None, 9e6)
    assert stale.oldest_age_seconds == 0
