"""A form and the deliveries that are linked to it, and what people did about them."""

from collections import defaultdict
from collections.abc import Iterable

from waybill.audit.id_ranges import chunks
from waybill.schemas.clickhouse import Row, Store, Workload, query

COLUMNS = {
    "acknowledge_by": "DateTime",
    "acknowledged_at": "DateTime",
    "closed_at": "DateTime",
    "escalation_count": "Int64",
}
"""Those of `cases` that go with a row of `deliveries`."""
_UNTOUCHED = dict.fromkeys(COLUMNS) | {"escalation_count": 0}


async def handling_of(store: Store, workload: Workload, case_ids: Iterable[str], now: int) -> dict[str, Row]:
    """The `COLUMNS` of each. Any other id gives those of a case that nothing has happened to."""
    found: dict[str, Row] = defaultdict(lambda: _UNTOUCHED)
    for ids in chunks(sorted(set(case_ids))):
        for row in await store.rows(workload, query("cases_of"), {"ids": ids, "now": now}):
            found[row.pop("delivery_id")] = row
    return found


async def linked_to(store: Store, workload: Workload, ids: Iterable[str]) -> dict[str, list[str]]:
    """For each of these, the deliveries that were made from it, at every remove."""
    wanted = list(ids)
    made_from: dict[str, list[str]] = {}
    unread = set(wanted)
    while unread:
        made_from |= {each: [] for each in unread}
        for some in chunks(sorted(unread)):
            for row in await store.rows(workload, query("links_from"), {"ids": some}):
                made_from[row["delivery_id"]].append(row["ref"])
        unread = {ref for each in unread for ref in made_from[each]} - made_from.keys()
    return {each: _descendants(each, made_from) for each in wanted}


def _descendants(first: str, made_from: dict[str, list[str]]) -> list[str]:
    found = [first]
    for each in found:
        found += [ref for ref in dict.fromkeys(made_from[each]) if ref not in found]
    return found[1:]
