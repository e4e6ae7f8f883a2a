"""The JSON API. Each route is a thin face on one function."""

from typing import Annotated

from fastapi import APIRouter, Depends, Query, Request
from fastapi.responses import Response
from fastapi.security import HTTPBearer

from waybill.admin import shard_commands
from waybill.admin.api_bodies import (
    Act,
    Export,
    Offers,
    PauseOrder,
    Report,
    ResumeOrder,
    Search,
    Sql,
    Unsuppress,
    Which,
)
from waybill.admin.case_file.download import case_file
from waybill.admin.content_routes import add_content_routes
from waybill.admin.content_viewing import read_content
from waybill.admin.context import AdminContext, checked_note
from waybill.admin.exports import download, download_report
from waybill.admin.operations import pause, plans, unsuppress
from waybill.admin.permissions import Operator, Viewer, actor_of
from waybill.admin.responses import as_json, json_lines
from waybill.admin.rule_preview import add_rerouting
from waybill.admin.selection import Selection, checked_filters
from waybill.admin.status_poller import StatusPoller


def api(context: AdminContext, poller: StatusPoller) -> APIRouter:
    router = APIRouter(prefix="/api", dependencies=[Depends(HTTPBearer(auto_error=False))])
    _add_reading(router, context, poller)
    _add_acting(router, context)
    add_rerouting(router, context)
    add_content_routes(router, context)
    return router


def _selection(which: Which, request: Request) -> Selection:
    """A filter on content tells what that content holds, so it takes the right to read it."""
    return which.selection(actor_of(request, acting=False) if which.email or which.text else "")


def _add_reading(router: APIRouter, context: AdminContext, poller: StatusPoller) -> None:
    @router.get("/status")
    async def status() -> Response:
        """Queues, providers, workers and alerts."""
        return as_json(await poller.status())

    @router.get("/deliveries/{reference}")
    async def why(reference: str) -> Response:
        """Who owned a delivery, and why it waited."""
        return as_json(await context.audit.why(reference))

    @router.get("/deliveries/{reference}/content")
    async def content(reference: str, actor: Viewer) -> Response:
        """The form and its email, while they are kept. The reading is recorded."""
        return as_json(await read_content(context, reference, actor))

    @router.get("/revisions/{revision}")
    async def revision(revision: str) -> Response:
        """A template's sources, or the settings, as they were."""
        return as_json(await context.audit.revision(revision))

    @router.get("/suppressions")
    async def suppressions() -> Response:
        """The outside addresses that get no more mail, each as the delivery whose email came back."""
        return as_json(await unsuppress.suppressed(context))

    @router.post("/find")
    async def find(body: Search, request: Request) -> Response:
        """Rows of `deliveries`, as JSON Lines."""
        filters = await checked_filters(context, _selection(body.which, request), looking=True)
        return await json_lines(context.audit.find(filters, limit=body.limit, newest_first=body.newest_first))

    @router.post("/export")
    async def export(body: Export, request: Request) -> Response:
        """The same rows as a file. `X-Waybill-Rows` is `some` or `none`."""
        return await download(context, _selection(body.which, request), body.format)

    @router.post("/case")
    async def case(body: Offers, actor: Viewer) -> Response:
        """A case file, as a zip. `X-Waybill-Forms` is how many forms it holds. Each reading is recorded."""
        return await case_file(context, body.which.selection(actor), actor)

    @router.post("/report")
    async def report(body: Report, request: Request) -> Response:
        """For each queue and period, the share of forms that were in time, and the causes of the misses."""
        if body.format == "csv":
            return await download_report(context, _selection(body.which, request), body.period, body.by)
        filters = await checked_filters(context, _selection(body.which, request), looking=True)
        return as_json(await context.audit.report(filters, body.period, totals=body.totals, by=body.by))

    @router.post("/offers")
    async def offers(body: Offers) -> Response:
        """Suggests existing values that resemble the given `audit_fields`."""
        return as_json(await context.audit.offers(body.which.selection().filters))

    @router.post("/sql")
    async def sql(body: Sql) -> Response:
        """The rows of a read-only query."""
        return as_json(await context.audit.sql(body.query))

    @router.get("/commands/{command_id}")
    async def command(command_id: str, parts: Annotated[int, Query(ge=1)]) -> Response:
        """How far the workers have got with an action."""
        return as_json(await shard_commands.progress(context, command_id, parts))


def _add_acting(router: APIRouter, context: AdminContext) -> None:
    previews = plans.Previews()

    @router.post("/queues/{queue}/pause", name="pause")
    async def pause_queue(queue: str, body: PauseOrder, actor: Operator) -> Response:
        """Answers once the workers have stopped."""
        return as_json(
            await pause.pause(context, queue, actor, body.reason, body.lasting, replacing=body.replace)
        )

    @router.post("/queues/{queue}/resume")
    async def resume(queue: str, body: ResumeOrder, actor: Operator) -> Response:
        """Restarts a queue, at a set rate if one is given."""
        return as_json(await pause.resume(context, queue, actor, body.rate, body.paused_since))

    @router.post("/actions")
    async def act(body: Act, actor: Operator) -> Response:
        """Any action on deliveries, such as replay or acknowledge. Answers once the command is in Kafka."""
        if body.dry_run:
            previews.keep(plan := await plans.preview(context, body.request(actor)))
            return as_json(plan.ticket)
        reason, previewed = checked_note(body.reason), bool(body.counted_at)
        request = body.request(actor)
        plan = previews.kept(request, body.counted_at) if previewed else await plans.preview(context, request)
        return as_json(await plans.carry_out(context, plan, actor, reason, previewed=previewed))

    @router.post("/suppressions/lift")
    async def lift(body: Unsuppress, actor: Operator) -> Response:
        """Lets a suppressed address have mail again."""
        return as_json(await unsuppress.unsuppress(context, body.which, actor, body.reason))

    @router.post("/rebuild")
    async def rebuild(_: Operator) -> Response:
        """Makes the audit again from Kafka. Progress comes as JSON Lines."""
        await context.control_state()
        return await json_lines(context.audit.rebuild(), page_size=1)
