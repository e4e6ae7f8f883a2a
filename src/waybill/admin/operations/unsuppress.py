"""Listing the outside addresses that get no more mail, and letting one have mail again."""

from msgspec import Struct

from waybill.admin.context import checked_note
from waybill.admin.site import Site
from waybill.audit import NotFoundError
from waybill.audit.wording import iso
from waybill.domain import suppression
from waybill.domain.control import Suppression
from waybill.domain.events import SuppressionLifted
from waybill.domain.ids import normalise_reference


class Suppressed(Struct):
    """The address itself is content, so it is known here by the delivery whose email came back."""

    delivery_id: str
    reason: str
    since: str


async def suppressed(site: Site) -> list[Suppressed]:
    return list(map(_shown, suppression.in_force(await site.control_state())))


async def unsuppress(site: Site, which: str, actor: str, reason: str) -> list[Suppressed]:
    """`which` is an address, or the id of a delivery whose email came back."""
    note, state, now = checked_note(reason), await site.control_state(), site.clock.now()
    if "@" in which:
        entries = suppression.in_force(state, which.strip())
    else:
        entries = [
            each for each in suppression.in_force(state) if each.delivery_id == normalise_reference(which)
        ]
    if not entries:
        raise NotFoundError("That is not suppressed. `waybill suppressed` lists what is.")
    lifted = [
        SuppressionLifted(at=now, caused_by=each.delivery_id, actor=actor, note=note) for each in entries
    ]
    await site.control.publish(suppression.lift(entries, now), lifted)
    return list(map(_shown, entries))


def _shown(entry: Suppression) -> Suppressed:
    return Suppressed(entry.delivery_id, entry.reason, iso(entry.at))
