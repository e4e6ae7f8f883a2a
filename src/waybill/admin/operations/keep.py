"""A legal hold: neither retention nor an erasure deletes a delivery's content until it is released."""

import os
from collections import defaultdict

from msgspec import Struct
from msgspec.structs import replace

from waybill.admin.content_lookup import is_retained, rows_of
from waybill.admin.context import AdminContext, checked_note
from waybill.admin.deletion_checks import until_audit_is_current, whole_cases
from waybill.admin.legal_holds import placings
from waybill.admin.operations.erase import erase_released
from waybill.admin.selection import Selection, checked_filters
from waybill.domain.events import Event, LegalHoldPlaced, LegalHoldReleased
from waybill.domain.ids import RANDOM_BYTES, new_id, normalise_reference
from waybill.errors import SettingsError
from waybill.journal import event_writes
from waybill.schemas.clickhouse import query


class HoldResult(Struct, kw_only=True):
    dry_run: bool
    release: bool
    deliveries: list[str]
    """Those that it held or released, with the deliveries that are linked to them."""
    unchanged: list[str]
    """They were so already."""
    gone: list[str]
    """Their content had expired or been erased, so there was nothing to hold."""
    erasures: list[str] = []
    """The receipts of the erasures that had waited for this release."""


async def keep(
    context: AdminContext,
    selection: Selection,
    actor: str,
    reason: str,
    release: bool = False,
    *,
    dry_run: bool = False,
) -> HoldResult:
    """Returns once the audit shows it, since that is what retention and erasure go by."""
    note = checked_note(reason)
    if selection.is_everything:
        raise SettingsError("Name the deliveries: give their ids, or at least one filter such as a queue.")
    await context.control_state()
    async with context.deleting:
        await until_audit_is_current(context)
        strays, selection = await _held_strays(context, selection) if release else ({}, selection)
        named = [row["id"] async for row in context.audit.find(await checked_filters(context, selection))]
        rows = await rows_of(context, await whole_cases(context, named))
        unchanged = {key for key, row in rows.items() if row["legal_hold"] != release}
        gone = {key for key in rows.keys() - unchanged if not is_retained(context, rows[key])}
        changed = strays | {key: rows[key]["shard"] for key in rows.keys() - unchanged - gone}
        if changed and not dry_run:
            await _record(context, changed, actor, note, release)
            await until_audit_is_current(context)
        erasures = await erase_released(context) if release and not dry_run else []
    return HoldResult(
        dry_run=dry_run,
        release=release,
        deliveries=sorted(changed),
        unchanged=sorted(unchanged),
        gone=sorted(gone),
        erasures=erasures,
    )


async def _held_strays(context: AdminContext, selection: Selection) -> tuple[dict[str, int], Selection]:
    """A restore can leave a held form that the log never had, so that only its hold knows its id.

    Gives the shard of each such form that is named, and the selection without them.
    """
    if not (typed := selection.filters.ids):
        return {}, selection
    wanted = set(map(normalise_reference, typed))
    held = {hold.delivery_id: n for n, hold in await placings(context.store) if hold.delivery_id in wanted}
    strays = {key: held[key] for key in held.keys() - (await rows_of(context, held)).keys()}
    rest = tuple(each for each in typed if normalise_reference(each) not in strays)
    return strays, replace(selection, filters=replace(selection.filters, ids=rest))


async def _record(
    context: AdminContext, shards: dict[str, int], actor: str, note: str, release: bool
) -> None:
    """The latest of a delivery's holds and releases stands, so this one is dated after all the others."""
    earlier = [row["since"] for row in await context.store.rows("scan", query("legal_holds"))]
    at = max(context.clock.now(), max(earlier, default=0) + 1)
    kind, ref = LegalHoldReleased if release else LegalHoldPlaced, new_id(at, os.urandom(RANDOM_BYTES))
    by_shard: dict[int, list[Event]] = defaultdict(list)
    for key, shard in sorted(shards.items()):
        by_shard[shard].append(kind(delivery_id=key, ref=ref, at=at, actor=actor, note=note))
    await context.log.append(
        [write for shard, events in by_shard.items() for write in event_writes(events, shard)]
    )
