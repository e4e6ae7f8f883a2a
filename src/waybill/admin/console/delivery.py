"""One delivery's page, its email and its revisions."""

from typing import NamedTuple, get_args

import msgspec
from starlette.responses import HTMLResponse, Response

from waybill.admin.access import actor_of
from waybill.admin.actions import Verb, current_templates
from waybill.admin.console.drawing import timeline_drawing
from waybill.admin.console.visit import Visit
from waybill.admin.contents import Reading, is_retained, read_content
from waybill.admin.skipping import is_forwardable, reason_to_skip
from waybill.audit.timeline import describe, entries, summary
from waybill.domain.commands import Command
from waybill.schemas.clickhouse import Row

_FRAME_WAITS_S = 60
_EMAIL_HEADERS = {
    "content-security-policy": (
        "sandbox; default-src 'none'; style-src 'unsafe-inline'; img-src data:; "
        "form-action 'none'; base-uri 'none'; frame-ancestors 'self'"
    ),
    "x-dns-prefetch-control": "off",
}


class _Email(NamedTuple):
    html: str


async def show(visit: Visit, reading: Reading | None = None) -> Response:
    desk = visit.desk
    story = await desk.audit.why(visit.given("id"))
    row = await desk.audit.delivery(story["id"])
    types = {describe(event): event["type"] for event in story["events"]}
    return visit.page(
        "delivery.html",
        story=story,
        summary=summary(story, visit.zone),
        drawing=timeline_drawing(story),
        entries=[{"at": at, "text": text, "type": types.get(text, "Wait")} for at, text in entries(story)],
        verbs=[verb for verb in get_args(Verb) if _applies(visit, row, verb)],
        targets=sorted(desk.settings.queues.keys() - {row["queue"]} | _resendable_to(row)),
        outdated=current_templates(visit.desk).get(row["queue"]) not in (None, row["template_revision"]),
        retained=is_retained(desk, row),
        reading=reading,
        frame=visit.session.keep(_Email(reading.html), _FRAME_WAITS_S) if reading and reading.html else "",
    )


async def show_with_content(visit: Visit) -> Response:
    """It answers a POST, so that no link or prefetch puts a reading on someone's record."""
    return await show(
        visit, await read_content(visit.desk, visit.given("id"), actor_of(visit.request, acting=False))
    )


async def email(visit: Visit) -> Response:
    """Served once, to the frame of the page whose reading was recorded."""
    kept = visit.session.kept(visit.given("handle"), _Email)
    visit.session.forget(visit.given("handle"))
    return HTMLResponse(kept.html, headers=_EMAIL_HEADERS)


async def revision(visit: Visit) -> Response:
    found = await visit.desk.audit.revision(visit.given("revision"))
    settings = msgspec.json.format(found["settings"], indent=2) if found["settings"] else ""
    return visit.page("revision.html", revision=found, settings=settings)


def _applies(visit: Visit, row: Row, verb: Verb) -> bool:
    templates = current_templates(visit.desk)
    trial = Command(command_id="", at=0, action=verb, actor="", note="", targets=(), templates=templates)
    return (is_forwardable(row, trial) and is_retained(visit.desk, row)) or not reason_to_skip(row, trial)


def _resendable_to(row: Row) -> set[str]:
    """What bounced can go to its own queue again, once that queue's address is put right."""
    return {row["queue"]} if row["feedback"] else set()
