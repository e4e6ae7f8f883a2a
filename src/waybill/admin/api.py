"""The JSON API. Each route is a thin face on one function."""

from typing import Annotated, Literal

import msgspec
from fastapi import APIRouter, Depends, Query, Request
from fastapi.responses import Response
from fastapi.security import HTTPBearer
from pydantic import BaseModel, ConfigDict, Field

from waybill.admin import shard_commands
from waybill.admin.access import Operator, actor_of
from waybill.admin.content_access import read_content
from waybill.admin.desk import Desk, checked_note
from waybill.admin.downloads import download, download_report
from waybill.admin.operations import actions, erase, pause
from waybill.admin.operations.request import Request as ActionRequest
from waybill.admin.operations.request import Unusual, Verb, Whose
from waybill.admin.responses import as_json, json_lines
from waybill.admin.rule_preview import add_rerouting
from waybill.admin.selection import Selection, checked_filters
from waybill.admin.status_poller import StatusPoller
from waybill.audit import Filters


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
    possible_hazard: bool = False
    reference: str = Field(default="", description="The visitor's short reference.")
    outcome: str = Field(
        default="", description="In the report: met, missed, undecided, withheld, counted or forward."
    )
    counted_in: str = Field(default="", description="The queue that the report counts it under.")
    missed_for: str = Field(default="", description="The cause that the report gives for its miss.")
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
    totals: bool = Field(
        default=False, description="Adds lines with an empty queue or period. CSV always has them."
    )
    format: Literal["json", "csv"] = "json"


class Offers(_Body):
    which: Which


class Act(_Body):
    action: Verb
    which: Which
    reason: str = ""
    to: str = Field(default="", description="The queue, for `reassign`.")
    current_template: bool = False
    recipients: Whose | None = Field(
        default=None,
        description="For `replay` and `send_again`. Needed if the settings' recipients have changed.",
    )
    include: list[Unusual] = Field(default=[], description="What filters would otherwise pass over.")
    dry_run: bool = False
    counted_at: str = Field(
        default="",
        description="From the answer to this same request as a dry run, within an hour, to do exactly what it said.",
    )

    def request(self) -> ActionRequest:
        options = self.model_dump(include={"action", "to", "current_template", "recipients"})
        return ActionRequest(selection=self.which.selection(), include=frozenset(self.include), **options)


class PauseOrder(_Body):
    reason: str
    lasting: str = Field(default="", description="Such as 2h. Without it, until it is resumed.")
    replace: bool = Field(
        default=False, description="Replace a pause that stands. Without it, that one stays."
    )


class ResumeOrder(_Body):
    rate: float = Field(default=0, description="Emails a second until it has caught up.")
    paused_since: str | None = Field(
        default=None, description="From `status`, to end that pause and no later one."
    )


class Erase(_Body):
    email: str
    reason: str
    dry_run: bool = False
    deliveries: list[str] | None = Field(
        default=None,
        description="From a dry run's answer. If the person has more by now, nothing is erased: 409.",
    )


class Sql(_Body):
    query: str


def api(desk: Desk, watch: StatusPoller) -> APIRouter:
    router = APIRouter(prefix="/api", dependencies=[Depends(HTTPBearer(auto_error=False))])
    _add_reading(router, desk, watch)
    _add_acting(router, desk)
    add_rerouting(router, desk)
    return router


def _add_reading(router: APIRouter, desk: Desk, watch: StatusPoller) -> None:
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
        filters = await checked_filters(desk, body.which.selection(), looking=True)
        return await json_lines(desk.audit.find(filters, limit=body.limit, newest_first=body.newest_first))

    @router.post("/export")
    async def export(body: Export) -> Response:
        """The same rows as a file. `X-Waybill-Rows` is `some` or `none`."""
        return await download(desk, body.which.selection(), body.format)

    @router.post("/report")
    async def report(body: Report) -> Response:
        """For each queue and period, the share of forms that were in time, and the causes of the misses."""
        if body.format == "csv":
            return await download_report(desk, body.which.selection(), body.period)
        filters = await checked_filters(desk, body.which.selection(), looking=True)
        return as_json(await desk.audit.report(filters, body.period, totals=body.totals))

    @router.post("/offers")
    async def offers(body: Offers) -> Response:
        """Values that forms have, and that the `audit_fields` given may have meant."""
        return as_json(await desk.audit.offers(body.which.selection().filters))

    @router.post("/sql")
    async def sql(body: Sql) -> Response:
        """The rows of a read-only query."""
        return as_json(await desk.audit.sql(body.query))

    @router.get("/commands/{command_id}")
    async def command(command_id: str, parts: Annotated[int, Query(ge=1)]) -> Response:
        """How far the workers have got with an action."""
        return as_json(await shard_commands.progress(desk, command_id, parts))


def _add_acting(router: APIRouter, desk: Desk) -> None:
    previews = actions.Previews()

    @router.post("/queues/{queue}/pause", name="pause")
    async def pause_queue(queue: str, body: PauseOrder, actor: Operator) -> Response:
        """Answers once the workers have stopped."""
        return as_json(
            await pause.pause(desk, queue, actor, body.reason, body.lasting, replacing=body.replace)
        )

    @router.post("/queues/{queue}/resume")
    async def resume(queue: str, body: ResumeOrder, actor: Operator) -> Response:
        """Restarts a queue, at a set rate if one is given."""
        return as_json(await pause.resume(desk, queue, actor, body.rate, body.paused_since))

    @router.post("/actions")
    async def act(body: Act, actor: Operator) -> Response:
        """Replay, reassign, discard or settle. Answers once the command is in Kafka."""
        if body.dry_run:
            previews.keep(plan := await actions.preview(desk, body.request()))
            return as_json(plan.ticket)
        reason, previewed = checked_note(body.reason), bool(body.counted_at)
        request = body.request()
        plan = previews.kept(request, body.counted_at) if previewed else await actions.preview(desk, request)
        return as_json(await actions.carry_out(desk, plan, actor, reason, previewed=previewed))

    @router.post("/erasures", name="erase")
    async def erase_person(body: Erase, actor: Operator) -> Response:
        """Erases one person's content, and gives the receipt."""
        return as_json(
            await erase.erase(
                desk, body.email, actor, body.reason, dry_run=body.dry_run, seen=body.deliveries
            )
        )

    @router.post("/rebuild")
    async def rebuild(_: Operator) -> Response:
        """Makes the projection again from Kafka. Progress comes as JSON Lines."""
        await desk.control_state()
        return await json_lines(desk.audit.rebuild(), page_size=1)
