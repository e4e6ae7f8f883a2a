"""How far the audit store is behind the log. It is measured from both, so it holds with no projector."""

from msgspec import Struct

from waybill.audit.wording import length
from waybill.consumers.projector.loop import log_places, request_places, saved_cursors
from waybill.ports import Log, Place
from waybill.schemas.clickhouse import Store

_AGES_MS = [0, *(round(1_000 * 1.2**step) for step in range(110))]


class Lag(Struct, frozen=True):
    records: int
    """Offsets of `events`, `control` and `requests` that the projector has yet to pass."""
    seconds: float
    """The oldest of those is at least this old, and at most a fifth older. Up to 2 is keeping up."""

    def in_words(self) -> str:
        if not self.records:
            return "The audit is up to date, so check the reference."
        behind = length(self.seconds * 1000) if self.seconds else "under a second"
        return f"The audit is {behind} behind ({self.records:,} records), so a newer form is not in it yet."


async def measure_lag(store: Store, log: Log, now: int) -> Lag:
    _, cursors = await saved_cursors(store, "lookup")
    bounds = await log.bounds(log_places(log.shards) + request_places(log.shards))
    records = age = 0
    for place, (start, end) in bounds.items():
        offset = max(start, cursors[place].offset if place in cursors else 0)
        if offset < end:
            records += end - offset
            age = await _age(log, place, offset, now, age)
    return Lag(records, _AGES_MS[age] / 1000)


async def _age(log: Log, place: Place, offset: int, now: int, known: int) -> int:
    """The greatest step of `_AGES_MS`, from `known` up, that the record at `offset` is older than."""
    low, high, probe = known, len(_AGES_MS), known + 1  # the next step first, since that is usually all
    while low < probe < high:
        if await log.offset_at(place, now - _AGES_MS[probe]) > offset:
            low = probe
        else:
            high = probe
        probe = (low + high) // 2
    return low
