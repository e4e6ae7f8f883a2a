"""The JSON API. Each route is a thin face on one function."""

from typing import Annotated, Literal

import msgspec
from fastapi import APIRouter, Depends, Query, Request
from fastapi.responses import Response
from fastapi.security import HTTPBearer
from pydantic import BaseModel, ConfigDict, Field

from waybill.admin import actions, erasure, orders, pausing
from waybill.admin.access import actor_of
from waybill.admin.contents import read_content
from waybill.admin.desk import Desk
from waybill.admin.finding import Selection, checked_filters
from waybill.admin.replies import as_json, download, json_lines
from waybill.admin.watch import Watch
from waybill.audit import Filters


def _operator(request: Request) -> str:
    return actor_of(request, acting=True)


Operator = Annotated[str, Depends(_operator)]


class _Body(BaseModel):
    model_config = ConfigDict(extra="forbid")


class Which(_Body):
    """A delivery must meet all that are given. They travel in the body, since one may be an address."""

    ids: list[str] | None = Field(default=None, description="An empty list matches nothing.")
    queue: str = ""
    state: str = ""
    reason: str = Field(default="", description="The reason for its present state.")
    rule: str = ""
    form: str = ""
    feedback: str = ""
    template_revision: str = ""
    audit_fields: dict[str, str] = {}
    since: str = Field(
        default="", description="Of acceptance: a month, a date, an ISO 8601 time, or 24h for that long ago."
    )
    until: str = Field(default="", description="The same. A day, month or year is included to its end.")
    zone: str = "UTC"
    email: str = Field(default="", description="The visitor's address, while their content is kept.")

    def selection(self) -> Selection:
        return Selection(msgspec.convert(self.model_dump(exclude={"email"}), Filters), self.email)


class Search(_Body):
    which: Which = Which()
    limit: int | None = Field(default=None, ge=1)
    newest_first: bool = False


class Export(_Body):
    which: Which = Which()
    format: Literal["csv", "jsonl", "parquet"] = "csv"


class Report(_Body):
    which: Which = Which()
    period: str = "month"


class Act(_Body):
    action: actions.Verb
    which: Which
    reason: str = ""
    to: str = Field(default="", description="The queue, for `reassign`.")
    current_template: bool = False
    dry_run: bool = False
    counted_at: str = Field(default="", description="From a dry run's answer, to leave newer forms alone.")


class PauseOrder(_Body):
    reason: str
    lasting: str = Field(default="", description="Such as 2h. Without it, until it is resumed.")


class ResumeOrder(_Body):
    rate: float = Field(default=0, description="Emails a second until it has caught up.")


class Erase(_Body):
    email: str
    reason: str
    dry_run: bool = False


class Sql(_Body):
    query: str


def api(desk: Desk, watch: Watch) -> APIRouter:
    router = APIRouter(prefix="/api", dependencies=[Depends(HTTPBearer(auto_error=False))])
    _add_reading(router, desk, watch)
    _add_acting(router, desk)
    return router


def _add_reading(router: APIRouter, desk: Desk, watch: Watch) -> None:
    @router.get("/status")
    async def status() -> Response:
        """Queues, providers, workers and alerts."""
        return as_json(await watch.status())

    @router.get("/deliveries/{reference}")
    async def why(reference: str) -> Response:
        """Who owned a delivery, and why it waited."""
        return as_json(await desk.audit.why(reference))

    @router.get("/deliveries/{reference}/content")
    async def content(reference: str, request: Request) -> Response:
        """The form and its email, while they are kept. The reading is recorded."""
        return as_json(await read_content(desk, reference, actor_of(request, acting=False)))

    @router.get("/revisions/{revision}")
    async def revision(revision: str) -> Response:
        """A template's sources, or the settings, as they were."""
        return as_json(await desk.audit.revision(revision))

    @router.post("/find")
    async def find(body: Search) -> Response:
        """Rows of `deliveries`, as JSON Lines."""
        filters = await checked_filters(desk, body.which.selection())
        return await json_lines(desk.audit.find(filters, limit=body.limit, newest_first=body.newest_first))

    @router.post("/export")
    async def export(body: Export) -> Response:
        """The same rows as a file. `X-Waybill-Rows` is `some` or `none`."""
        return await download(desk, body.which.selection(), body.format)

    @router.post("/report")
    async def report(body: Report) -> Response:
        """For each queue and period, the share sent within its objective, and the causes of the misses."""
        return as_json(
            await desk.audit.report(await checked_filters(desk, body.which.selection()), body.period)
        )

    @router.post("/sql")
    async def sql(body: Sql) -> Response:
        """The rows of a read-only query."""
        return as_json(await desk.audit.sql(body.query))

    @router.get("/commands/{command_id}")
    async def command(command_id: str, parts: Annotated[int, Query(ge=1)]) -> Response:
        """How far the workers have got with an action."""
        return as_json(await orders.progress(desk, command_id, parts))


def _add_acting(router: APIRouter, desk: Desk) -> None:
    @router.post("/queues/{queue}/pause")
    async def pause(queue: str, body: PauseOrder, actor: Operator) -> Response:
        """Answers once the workers have stopped."""
        return as_json(await pausing.pause(desk, queue, actor, body.reason, body.lasting))

    @router.post("/queues/{queue}/resume")
    async def resume(queue: str, body: ResumeOrder, actor: Operator) -> Response:
        """Restarts a queue, at a set rate if one is given."""
        return as_json(await pausing.resume(desk, queue, actor, body.rate))

    @router.post("/actions")
    async def act(body: Act, actor: Operator) -> Response:
        """Replay, reassign, discard or settle. Answers once the command is in Kafka."""
        details = body.model_dump(exclude={"which"})
        return as_json(
            await actions.act(desk, actions.Request(selection=body.which.selection(), **details), actor)
        )

    @router.post("/erasures")
    async def erase(body: Erase, actor: Operator) -> Response:
        """Erases one person's content, and gives the receipt."""
        return as_json(await erasure.erase(desk, body.email, actor, body.reason, dry_run=body.dry_run))

    @router.post("/rebuild")
    async def rebuild(_: Operator) -> Response:
        """Makes the projection again from Kafka. Progress comes as JSON Lines."""
        await desk.board()
        return await json_lines(desk.audit.rebuild(), page_size=1)
