"""Which deliveries are under a legal hold, and on whose word."""

from collections.abc import Collection

from msgspec import Struct

from waybill.admin.context import AdminContext
from waybill.audit.wording import iso
from waybill.domain.events import LegalHoldPlaced
from waybill.schemas.clickhouse import Store, query


class LegalHold(Struct, frozen=True):
    actor: str
    note: str
    at: str


async def holds(context: AdminContext, ids: Collection[str] | None = None) -> dict[str, LegalHold]:
    """On those deliveries, or else on any."""
    if ids is not None and not ids:
        return {}
    return {
        hold.delivery_id: LegalHold(hold.actor, hold.note, iso(hold.at))
        for _, hold in await placings(context.store)
        if ids is None or hold.delivery_id in ids
    }


async def placings(store: Store) -> list[tuple[int, LegalHoldPlaced]]:
    """The event of each hold in force, with its shard. Writing one again changes nothing."""
    return [
        (
            row["latest_shard"],
            LegalHoldPlaced(
                delivery_id=row["delivery_id"],
                ref=row["latest_ref"],
                at=row["since"],
                actor=row["actor"],
                note=row["note"],
            ),
        )
        for row in await store.rows("scan", query("legal_holds"))
        if row["is_held"]
    ]
