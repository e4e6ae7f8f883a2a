"""Who the settings now say should receive a delivery: by a rule or its sheet, or else its queue's own `to`."""

from collections.abc import Iterable
from functools import cache, partial

from msgspec.structs import replace

from waybill.admin.content_lookup import Kept, content_of
from waybill.admin.context import AdminContext
from waybill.config.taxonomy import routing_of, sheets_of
from waybill.domain.form_reading import read_form
from waybill.domain.routing import route, sheet_recipients
from waybill.errors import SubmissionError
from waybill.schemas.clickhouse import Row


def are_alike(some: Iterable[str], others: Iterable[str]) -> bool:
    return {address.lower() for address in some} == {address.lower() for address in others}


class Addresser:
    """For one preview: in each delivery's own queue, or in the one that all are `moved_to`.

    It reads content only if a rule gives that queue recipients of its own.
    """

    def __init__(self, context: AdminContext, moved_to: str = "") -> None:
        self._context = context
        self._settings = settings = context.settings
        self._moved_to = moved_to
        self._now = context.clock.now()
        self._routing = cache(partial(routing_of, settings))
        self._sheets = cache(partial(sheets_of, settings))
        self._ruled = {
            rule.queue
            for rule in settings.rules
            if (rule.sheet or (rule.to and not moved_to)) and not settings.queues[rule.queue].divert_to
        }

    async def recipients(self, row: Row) -> tuple[str, ...]:
        queue = self._moved_to or row["queue"]
        return (queue in self._ruled and await self._by_content(row)) or tuple(
            self._settings.queues[queue].to
        )

    async def _by_content(self, row: Row) -> tuple[str, ...]:
        kept = await content_of(self._context, row)
        return self._by_rules(kept._replace(event=replace(kept.event, queue=row["queue"]))) if kept else ()

    def _by_rules(self, kept: Kept) -> tuple[str, ...]:
        """One that stays is judged as of its acceptance, so that the hour alone changes nothing."""
        event, queue = kept.event, self._moved_to or kept.event.queue
        if event.form not in self._settings.forms or queue not in self._ruled:
            return ()
        try:
            answers = read_form(kept.content.fields, kept.content.files).answers
        except SubmissionError:  # an erased form is empty
            return ()
        at = max(self._now if self._moved_to else event.at, event.send_at)
        if not self._moved_to and not event.forwarded_from:
            routed = route(self._routing(event.form), answers, at)
            if routed.queue == queue:
                return routed.recipients
        return sheet_recipients(self._sheets(event.form, queue), answers, at)
