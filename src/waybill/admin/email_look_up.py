"""What the send API's `GET /emails/{id}` answers. Intake asks for it, with a token that it has signed."""

import asyncio

from fastapi import FastAPI
from fastapi.responses import Response

from waybill.admin.content_lookup import content_of, rows_of
from waybill.admin.context import AdminContext
from waybill.admin.permissions import problem
from waybill.admin.responses import as_json
from waybill.audit.lag import measure_lag
from waybill.domain.content import Content, Message
from waybill.domain.events import Reason, State
from waybill.domain.ids import time_of
from waybill.domain.links import LOOK_UP_PATH, read_look_up_token
from waybill.errors import UnavailableError
from waybill.schemas.clickhouse import Row

_PAUSES_S = (0.1, 0.2, 0.4, 0.8, 1.5, 2.0, 3.0)
_MARGIN_MS = 10_000  # between taking an id and writing its request
_NOT_KEPT = Message(sender="", to=())


def add_email_look_up(app: FastAPI, context: AdminContext) -> None:
    @app.get(LOOK_UP_PATH + "{token}", include_in_schema=False)
    async def look_up(token: str) -> Response:
        if (wanted := read_look_up_token((await context.control_state()).signing_keys, token)) is None:
            return problem(403, "Only intake may ask this.")
        sender, email_id = wanted
        row = await _row(context, email_id)
        if row is None or (row["source"], row["form"]) != ("api", sender):
            return Response(status_code=204)
        kept = await content_of(context, row)
        return as_json(_email(row, kept.content if kept else Content()))


async def _row(context: AdminContext, email_id: str) -> Row | None:
    """A program may ask as soon as it has the id, and must not be told that there is no such email."""
    for pause_s in _PAUSES_S:
        if rows := await rows_of(context, [email_id]):
            return next(iter(rows.values()))
        age_ms = context.clock.now() - time_of(email_id)
        lag = await measure_lag(context.store, context.log, context.clock.now())
        if not (lag.records and -_MARGIN_MS < age_ms < 2_000 * lag.seconds + _MARGIN_MS):
            return next(iter((await rows_of(context, [email_id])).values()), None)
        await asyncio.sleep(pause_s)
    raise UnavailableError("The audit is behind, and may not have this email yet.")


def _email(row: Row, content: Content) -> dict[str, object]:
    """Once its content has expired or been erased, those fields are empty."""
    message = content.message or _NOT_KEPT
    return {
        "object": "email",
        "id": row["id"],
        "from": message.sender or None,
        "to": message.to,
        "cc": message.cc,
        "bcc": message.bcc,
        "reply_to": message.reply_to,
        "subject": content.subject or None,
        "text": message.text or None,
        "html": message.html or None,
        "tags": message.tags,
        "created_at": row["accepted_at"],
        "scheduled_at": row["send_at"],
        "last_event": _last_event(row),
    }


def _last_event(row: Row) -> str:
    match row["state"]:
        case State.SENT:
            return {"": "sent", "delayed": "delivery_delayed"}.get(row["feedback"], str(row["feedback"]))
        case _ if row["reason"] == Reason.SUPPRESSED:
            return "suppressed"
        case State.FAILED:
            return "failed"
        case State.DISCARDED:
            return "canceled"
        case _:
            return "scheduled" if row["send_at"] and not row["attempt_count"] else "queued"
