"""Which deliveries an operator means: the audit's filters, and an address, which only content holds."""

from msgspec import Struct
from msgspec.structs import astuple, replace

from waybill.admin.contents import Sender, is_retained, written_by
from waybill.admin.desk import Desk
from waybill.audit import Filters
from waybill.domain.ids import normalise_reference


class Selection(Struct, frozen=True):
    filters: Filters
    email: str = ""

    @property
    def is_everything(self) -> bool:
        """A filter that is only spaces is no filter."""
        given = [self.email, *astuple(replace(self.filters, zone=""))]
        has_value = any(value.strip() if isinstance(value, str) else value for value in given)
        return self.filters.ids is None and not has_value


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
        filters = replace(filters, ids=tuple(theirs if filters.ids is None else theirs & set(filters.ids)))
    return filters


async def _audit_knows(desk: Desk, queue: str) -> bool:
    """Another producer may have named a queue that was never defined."""
    name = queue.strip().lower()
    return name in desk.settings.queues or name in (await desk.audit.figures()).queues


async def _sent_by(desk: Desk, sender: Sender) -> set[str]:
    """An erased delivery no longer answers to its address, nor does one whose content has expired."""
    await desk.board()
    ids = {kept.event.delivery_id async for kept in written_by(desk, sender)}
    return {row["id"] async for row in desk.audit.find(Filters(ids=tuple(ids))) if is_retained(desk, row)}
