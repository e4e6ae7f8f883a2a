"""Which deliveries an operator means: the audit's filters, and an address, which only content holds."""

from collections.abc import AsyncIterator

from msgspec import Struct
from msgspec.structs import astuple, replace

from waybill.admin.contents import Sender, all_content, is_retained
from waybill.admin.desk import Desk
from waybill.audit import Filters
from waybill.domain.ids import normalise_reference
from waybill.schemas.clickhouse import Row

_NO_ID = "\0"


class Selection(Struct, frozen=True):
    filters: Filters
    email: str = ""

    @property
    def is_everything(self) -> bool:
        """A filter that is only spaces is no filter."""
        given = [self.email, *astuple(replace(self.filters, zone=""))]
        return not any(value.strip() if isinstance(value, str) else value for value in given)


async def checked_filters(desk: Desk, selection: Selection) -> Filters:
    """Raises `NotFoundError` for an unknown queue or id, which would otherwise just match nothing."""
    filters = selection.filters
    if filters.queue.strip() and not await _audit_knows(desk, filters.queue):
        desk.queue_named(filters.queue)
    if filters.ids:
        found = {row["id"] async for row in desk.audit.find(Filters(ids=filters.ids))}
        ids = [
            known if (known := normalise_reference(typed)) in found else (await desk.audit.why(typed))["id"]
            for typed in filters.ids
        ]
        filters = replace(filters, ids=tuple(ids))
    if selection.email.strip():
        theirs = await _sent_by(desk, Sender(selection.email))
        filters = replace(filters, ids=tuple(theirs & set(filters.ids or theirs)) or (_NO_ID,))
    return filters


async def resolve(
    desk: Desk, selection: Selection, *, limit: int | None = None, newest_first: bool = False, after: str = ""
) -> AsyncIterator[Row]:
    """Await it, which checks the selection, and then iterate."""
    filters = await checked_filters(desk, selection)
    return desk.audit.find(filters, limit=limit, newest_first=newest_first, after=after)


async def _audit_knows(desk: Desk, queue: str) -> bool:
    """Another producer may have named a queue that was never defined."""
    name = queue.strip().lower()
    return name in desk.settings.queues or name in (await desk.audit.figures()).queues


async def _sent_by(desk: Desk, sender: Sender) -> set[str]:
    """An erased delivery no longer answers to its address, nor does one whose content has expired."""
    await desk.board()
    ids = tuple(
        {
            kept.event.delivery_id
            async for kept in all_content(desk, sender.clue)
            if sender.wrote(kept.content)
        }
    )
    return {
        row["id"] async for row in desk.audit.find(Filters(ids=ids or (_NO_ID,))) if is_retained(desk, row)
    }
