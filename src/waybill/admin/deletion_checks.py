"""What deleting content needs from the audit: who shares it, and that the audit is not behind."""

import asyncio
from collections.abc import Iterable

from waybill.admin.content_lookup import rows_of, with_linked
from waybill.admin.context import AdminContext
from waybill.audit.id_ranges import chunks
from waybill.consumers.projector.loop import log_places, request_places, saved_cursors
from waybill.errors import UnavailableError
from waybill.ports import Bounds, Place
from waybill.schemas.clickhouse import query

_PATIENCE_MS = 30_000


async def ids_from(context: AdminContext, name: str, ids: Iterable[str]) -> set[str]:
    """Runs a query that takes some ids and gives one column of others."""
    pages = [await context.store.rows("scan", query(name), {"ids": some}) for some in chunks(sorted(ids))]
    return {value for rows in pages for row in rows for value in row.values()}


async def with_repeats(context: AdminContext, ids: set[str]) -> set[str]:
    """A repeat is no delivery, but its content is stored under its own id."""
    return ids | await ids_from(context, "repeats_of", ids)


async def whole_cases(context: AdminContext, ids: Iterable[str]) -> set[str]:
    """Every delivery that has the same content as one of these: its first, and all that were made from that."""
    found: set[str] = set()
    fresh = set(ids)
    while fresh:
        found |= fresh
        parents = {row["forwarded_from"] for row in (await rows_of(context, fresh)).values()} - {""}
        fresh = (
            parents | await with_linked(context, fresh) | await ids_from(context, "forwards_of", fresh)
        ) - found
    return found


async def until_audit_is_current(context: AdminContext) -> None:
    """Returns once it shows every event that had been written at the call."""
    ends, deadline = (
        await context.log.bounds(log_places(context.log.shards)),
        context.clock.elapsed() + _PATIENCE_MS,
    )
    while not await _has_reached(context, ends):
        if context.clock.elapsed() > deadline:
            raise UnavailableError("The audit is behind the log. Check the projector, and try again.")
        await asyncio.sleep(0.1)


async def audit_knows_every_form(context: AdminContext) -> bool:
    """Even those that no worker has admitted."""
    return await _has_reached(context, await context.log.bounds(request_places(context.log.shards)))


async def _has_reached(context: AdminContext, ends: dict[Place, Bounds]) -> bool:
    _, cursors = await saved_cursors(context.store, "lookup")
    return all((cursors[place].offset if place in cursors else 0) >= end for place, (_, end) in ends.items())
