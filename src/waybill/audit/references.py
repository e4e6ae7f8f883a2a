"""Which deliveries a person means by an id or a short reference, as they typed it."""

from collections import defaultdict
from collections.abc import Iterable

from waybill.audit.id_ranges import chunks
from waybill.domain.ids import normalise_reference, short_reference
from waybill.errors import SettingsError
from waybill.schemas.clickhouse import Row, Store, Workload, query

MAX_LENGTH = 256
_LISTED = 10


class AmbiguousError(SettingsError):
    """The same form was sent on several occasions, and so has one short reference for several deliveries."""

    def __init__(self, reference: str, forms: list[Row]) -> None:
        listed = "; ".join(
            "{delivery_id} ({accepted_at:.10}, {queue}, {state})".format(**form) for form in forms[-_LISTED:]
        )
        super().__init__(
            f"{len(forms):,} forms have the reference {reference}. Give the id of the one that you mean"
            f"{'. The latest are' if len(forms) > _LISTED else ''}: {listed}."
        )
        self.reference = reference


def printable(reference: str) -> str:
    """Text that came through a terminal can hold bytes that are no characters."""
    return reference[:MAX_LENGTH].encode(errors="replace").decode()


async def firsts(store: Store, workload: Workload, ids: Iterable[str]) -> dict[str, str]:
    """For each id that the audit has: that of the form which it repeats, or else itself."""
    found: dict[str, str] = {}
    for some in chunks(sorted(ids)):
        rows = await store.rows(workload, query("first_references"), {"ids": some})
        found |= {row["delivery_id"]: row["repeats"] or row["delivery_id"] for row in rows}
    return found


async def named(
    store: Store, workload: Workload, references: Iterable[str], *, several: bool = False
) -> dict[str, list[str]]:
    """The ids for each that the audit knows. A short reference names the form and not its forwards.

    One that names more than one form raises `AmbiguousError`, unless `several` are wanted.
    """
    ways = {typed: (printable(typed), normalise_reference(printable(typed))) for typed in references}
    known = await firsts(store, workload, {way for both in ways.values() for way in both})
    found = {typed: [known[way]] for typed, both in ways.items() for way in reversed(both) if way in known}
    short = {typed: code for typed in ways.keys() - found.keys() if (code := short_reference(typed))}
    forms = await _forms_by_reference(store, workload, set(short.values()))
    for typed, code in short.items():
        if len(forms[code]) > 1 and not several:
            raise AmbiguousError(code, forms[code])
        if forms[code]:
            found[typed] = [form["delivery_id"] for form in forms[code]]
    return found


async def _forms_by_reference(store: Store, workload: Workload, codes: set[str]) -> dict[str, list[Row]]:
    forms: dict[str, list[Row]] = defaultdict(list)
    for some in chunks(sorted(codes)):
        for row in await store.rows(workload, query("forms_by_reference"), {"references": some}):
            forms[row["reference"]].append(row)
    return forms
