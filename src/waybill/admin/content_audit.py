"""What deleting content needs from the audit: who shares it, and that the audit is not behind."""

import asyncio
from collections.abc import Iterable

from waybill.admin.contents import rows_of, with_linked
from waybill.admin.desk import Desk
from waybill.audit.id_ranges import chunks
from waybill.consumers.projector.loop import log_places, request_places, saved_cursors
from waybill.errors import UnavailableError
from waybill.ports import Bounds, Place
from waybill.schemas.clickhouse import query

_PATIENCE_MS = 30_000


async def ids_from(desk: Desk, name: str, ids: Iterable[str]) -> set[str]:
    """Runs a query that takes some ids and gives one column of others."""
    pages = [await desk.store.rows("scan", query(name), {"ids": some}) for some in chunks(sorted(ids))]
    return {value for rows in pages for row in rows for value in row.values()}


async def with_repeats(desk: Desk, ids: set[str]) -> set[str]:
    """A repeat is no delivery, but its content is stored under its own id."""
    return ids | await ids_from(desk, "repeats_of", ids)


async def whole_cases(desk: Desk, ids: Iterable[str]) -> set[str]:
    """Every delivery that has the same content as one of these: its first, and all that were made from that."""
    found: set[str] = set()
    fresh = set(ids)
    while fresh:
        found |= fresh
        parents = {row["forwarded_from"] for row in (await rows_of(desk, fresh)).values()} - {""}
        fresh = (
            parents | await with_linked(desk, fresh) | await ids_from(desk, "forwards_of", fresh)
        ) - found
    return found


async def until_audit_is_current(desk: Desk) -> None:
    """Returns once it shows every event that had been written at the call."""
    ends, deadline = await desk.log.bounds(log_places(desk.log.shards)), desk.clock.elapsed() + _PATIENCE_MS
    while not await _has_reached(desk, ends):
        if desk.clock.elapsed() > deadline:
            raise UnavailableError("The audit is behind the log. Check the projector, and try again.")
        await asyncio.sleep(0.1)


async def audit_knows_every_form(desk: Desk) -> bool:
    """Even those that no worker has admitted."""
    return await _has_reached(desk, await desk.log.bounds(request_places(desk.log.shards)))


async def _has_reached(desk: Desk, ends: dict[Place, Bounds]) -> bool:
    _, cursors = await saved_cursors(desk.store, "lookup")
    return all((cursors[place].offset if place in cursors else 0) >= end for place, (_, end) in ends.items())
