"""What the notices say has gone wrong lately."""

import msgspec
from msgspec import Struct

from waybill.audit.wording import iso
from waybill.domain.events import LogDamaged, SetAside, SpamCheckFailed
from waybill.schemas.clickhouse import Store, query

DAY_MS = 86_400_000
JUST_NOW_MS = 600_000


class Damage(Struct, frozen=True):
    at: str
    topics: list[str]
    recovered: int
    lost: int


class Incidents(Struct, frozen=True, kw_only=True):
    damage: Damage | None = None
    """All that workers found missing from the log in the last day."""
    set_aside: int = 0
    """Records that could not be decoded in the last day."""
    spam_check_fault: str | None = None
    """Why the spam check last gave no verdict, in the last ten minutes."""
    takeovers: int = 0
    """The most times that one shard was taken in the last ten minutes."""


async def incidents(store: Store, now: int) -> Incidents:
    periods = {"day_ago": now - DAY_MS, "just_now": now - JUST_NOW_MS}
    rows = {row["series"]: row for row in await store.rows("status", query("incidents"), periods)}
    damage, spam, unreadable = (
        rows.pop(cls.__name__, None) for cls in (LogDamaged, SpamCheckFailed, SetAside)
    )
    return Incidents(
        damage=Damage(iso(damage["last"]), damage["topics"], damage["recovered"], damage["lost"])
        if damage
        else None,
        set_aside=unreadable["notices"] if unreadable else 0,
        spam_check_fault=msgspec.json.decode(spam["latest"], type=SpamCheckFailed).cause if spam else None,
        takeovers=max((row["notices"] for row in rows.values()), default=0),
    )
