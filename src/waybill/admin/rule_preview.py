"""What other rules would have done to the forms whose content is kept. It changes nothing and shows no content."""

import asyncio
from collections.abc import AsyncIterator
from typing import Any

from fastapi import APIRouter
from fastapi.responses import Response

from waybill.admin.content_lookup import Kept, content_of
from waybill.admin.context import AdminContext
from waybill.admin.permissions import Operator
from waybill.admin.responses import json_lines
from waybill.audit import Filters
from waybill.config.proposal import Proposal
from waybill.config.taxonomy import routing_of
from waybill.domain.content import Field
from waybill.domain.events import DeliveryRequested
from waybill.domain.form_reading import read_form
from waybill.domain.routing import Route, Routing, route
from waybill.errors import SubmissionError


def add_rerouting(router: APIRouter, context: AdminContext) -> None:
    """For operators only, since a keyword can ask what a form says."""

    @router.post("/rerouting")
    async def rerouting(body: Proposal, _: Operator) -> Response:
        """Each kept form that these rules would route otherwise, as JSON Lines, and then how many are kept."""
        settings = body.applied_to(context.settings)
        return await json_lines(
            _changes(context, {form: routing_of(settings, form) for form in settings.forms})
        )


async def _changes(context: AdminContext, routings: dict[str, Routing]) -> AsyncIterator[dict[str, Any]]:
    count = 0
    async for row in context.audit.find(Filters()):
        kept = None if row["forwarded_from"] else await content_of(context, row)
        if kept and not kept.content.message and kept.event.form in routings:
            count += 1
            was, now = _outcome(kept.event), _outcome(_routed(routings[kept.event.form], kept))
            if was != now:
                yield {"id": row["id"], "was": was, "now": now}
            await asyncio.sleep(0)
    yield {"kept": count}


def _routed(routing: Routing, kept: Kept) -> Route:
    event, content = kept.event, kept.content
    fields = list(content.fields)
    if content.subject and not any(field.value.strip() == content.subject for field in fields):
        fields.append(Field("_subject", content.subject))
    try:
        answers = read_form(fields, content.files).answers
    except SubmissionError:  # it has no text, as when its only file could not be taken
        answers = {}
    return route(routing, answers, event.send_at or event.at)


def _outcome(chosen: Route | DeliveryRequested) -> dict[str, Any]:
    return {
        "queue": chosen.queue,
        "rule": chosen.rule,
        "to": list(chosen.recipients),
        "hazard": chosen.hazard,
        "possible_hazard": chosen.possible_hazard,
    }
