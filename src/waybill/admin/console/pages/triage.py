"""The triage screen: it shows one form of a list, takes an action on it, and moves to the next."""

from msgspec.structs import replace
from starlette.responses import Response

from waybill.admin.console.filter_form import LISTS, choices, filters_in, selection_of
from waybill.admin.console.page_request import PageRequest
from waybill.admin.console.pages import action
from waybill.admin.console.sessions import Notice
from waybill.admin.console.snippets import message_of, read_once
from waybill.admin.console.templating import link
from waybill.admin.content_viewing import why_missing
from waybill.admin.operations import plans
from waybill.admin.quarantine import may_expire
from waybill.admin.search import sender_of
from waybill.admin.selection import Selection, checked_filters
from waybill.audit import Filters
from waybill.domain.events import State
from waybill.schemas.clickhouse import Row

TRIAGED = ("review", "quarantine", "dead-letters")


async def show(name: str, request: PageRequest) -> Response:
    """`id` is the form to show. Without it, or once that has left the list, it is the next older one."""
    request.require_reader()
    context, asked, wanted = request.context, filters_in(request), request.param("id")
    filters = await checked_filters(context, selection_of(request, asked | LISTS[name]))
    row = await _first(request, replace(filters, ids=(wanted,))) if wanted else None
    if not (row := row or await _first(request, filters, wanted or request.param("after"))):
        done = request.session.notice
        last = Notice(done.tone if done else "info", f"{done.text if done else ''} There is no older form.")
        return request.redirect(link(f"/{name}", asked), last)
    kept = (await read_once(request, [row])).get(row["id"])
    await request.poller.status()  # for the counts beside the lists
    return request.render(
        "triage.html",
        list_name=name,
        asked=asked,
        row=row,
        content=kept and kept.content,
        sender=kept and sender_of(kept.content),
        message=kept and message_of(kept.content),
        gone=why_missing(context, row),
        newer=await _first(request, filters, row["id"], newest_first=False),
        verbs=plans.offered(context, row),
        targets=[queue for queue in choices(request)["targets"] if queue != row["queue"]],
    )


async def act(name: str, request: PageRequest) -> Response:
    """One press does it, unless it is risky or needs a choice. Then the usual preview comes first."""
    actor, context = request.require_operator(), request.context
    following = link(f"/triage/{name}", filters_in(request), after=request.param("id"))
    # With the list's own filters, it leaves alone a form that a colleague has dealt with meanwhile.
    filters = replace(selection_of(request, LISTS[name]).filters, ids=(request.param("id"),))
    if not (row := await _first(request, filters)):
        return request.redirect(
            following, Notice("warn", "That form had already left the list, so nothing was done.")
        )
    wanted = action.wanted_in(request, Selection(filters), request.param("action") or "reassign")
    plan = await plans.preview(context, wanted)
    operation = plans.OPERATIONS[wanted.action]
    if plan.ticket.skipped or (operation.risky and not _is_plain_spam(request, row)):
        return action.open_preview(request, plan, link(f"/triage/{name}", filters_in(request), id=row["id"]))
    reason = request.param("reason").strip() or f"Triage of {name.replace('-', ' ')}"
    ticket = await plans.carry_out(context, plan, actor, reason)
    return request.redirect(following, await action.outcome(request, ticket, _title(row), wanted.to))


async def _first(
    request: PageRequest, filters: Filters, after: str = "", *, newest_first: bool = True
) -> Row | None:
    rows = request.context.audit.find(filters, limit=1, newest_first=newest_first, after=after)
    return next(iter([row async for row in rows]), None)


def _is_plain_spam(request: PageRequest, row: Row) -> bool:
    """Such a form is discarded anyway if nobody acts."""
    is_spam = row["state"] == State.QUARANTINED and not row["possible_hazard"]
    return is_spam and may_expire(request.context, row["queue"], row["reason"])


def _title(row: Row) -> str:
    return str(row["reference"] or row["id"])
