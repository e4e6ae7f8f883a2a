"""One delivery's page, its email and its revisions."""

from typing import NamedTuple

import msgspec
from starlette.responses import HTMLResponse, Response, StreamingResponse

from waybill.admin.console.filter_form import choices
from waybill.admin.console.page_request import PageRequest
from waybill.admin.console.templating import delivery_link, link
from waybill.admin.console.timeline_case_row import case_steps
from waybill.admin.console.timeline_layout import timeline_drawing
from waybill.admin.content_lookup import is_retained
from waybill.admin.content_viewing import Reading, read_again, read_content, read_file, why_gone
from waybill.admin.legal_holds import holds
from waybill.admin.operations.operation import current_templates
from waybill.admin.operations.plans import offered
from waybill.audit import NotFoundError
from waybill.audit.timeline import entries, summary
from waybill.domain.attaching import download_headers
from waybill.schemas.clickhouse import Row

_EMAIL_HEADERS = {
    "content-security-policy": (
        "sandbox; default-src 'none'; style-src 'unsafe-inline'; img-src data:; "
        "form-action 'none'; base-uri 'none'; frame-ancestors 'self'"
    ),
    "x-dns-prefetch-control": "off",
}


class _OnRecord(NamedTuple):
    """Lets one sign-in see an email whose reading has been recorded. It holds no content."""

    delivery_id: str


async def show(request: PageRequest) -> Response:
    context = request.context
    story = await context.audit.why(request.param("id"))
    row = await context.audit.delivery(story["id"])
    [first] = (await context.audit.stories([story["case_id"]]) if story["case_id"] else []) or [story]
    reading = await _reading(request, row)
    return request.render(
        "delivery.html",
        story=story,
        summary=summary(story, request.zone),
        steps=case_steps(first),
        drawing=timeline_drawing(story),
        history=[{"at": at, "text": text, "type": kind} for at, text, kind in entries(story)],
        others=[each for each in (first, *first["linked"]) if each["id"] != story["id"]],
        verbs=offered(context, row),
        targets=choices(request)["targets"],
        outdated=current_templates(context).get(row["queue"]) not in (None, row["template_revision"]),
        gone="" if is_retained(context, row) else why_gone(row),
        hold=(await holds(context, [first["id"]])).get(first["id"]),
        reading=reading,
        frame=request.param("email") if reading and reading.html else "",
    )


async def read(request: PageRequest) -> Response:
    """It answers a POST, so that no link or prefetch puts a reading on someone's record."""
    reading = await read_content(request.context, request.param("id"), request.require_reader())
    handle = request.session.store(_OnRecord(reading.id))
    return request.redirect(f"{link(delivery_link(reading.id), email=handle)}#email")


async def email(request: PageRequest) -> Response:
    """For the frame of a page whose reading was recorded."""
    allowed = request.session.load(request.param("handle"), _OnRecord)
    return HTMLResponse((await read_again(request.context, allowed.delivery_id)).html, headers=_EMAIL_HEADERS)


async def download(request: PageRequest) -> Response:
    number = int(typed[:4]) if (typed := request.param("file")).isdecimal() else -1
    file, parts = await read_file(request.context, request.param("id"), number, request.require_reader())
    return StreamingResponse(
        parts, headers={**dict(download_headers(file)), "content-length": str(file.size)}
    )


async def revision(request: PageRequest) -> Response:
    found = await request.context.audit.revision(request.param("revision"))
    settings = msgspec.json.format(found["settings"], indent=2) if found["settings"] else ""
    return request.render("revision.html", revision=found, settings=settings)


async def _reading(request: PageRequest, row: Row) -> Reading | None:
    """To anyone else, or later, the same address is the delivery's ordinary page."""
    try:
        allowed = request.session.load(request.param("email"), _OnRecord)
        return await read_again(request.context, row["id"]) if allowed.delivery_id == row["id"] else None
    except NotFoundError:
        return None
