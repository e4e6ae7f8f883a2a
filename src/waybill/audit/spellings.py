"""What the audit holds under a name or a value, however it was typed."""

import re
from typing import Literal

from waybill.domain.spelling import fold, fold_choice
from waybill.schemas.clickhouse import Store, query

Kind = Literal["field", "form", "rule", "template_revision", "spam_check"]
Field = list[tuple[str, list[str]]]
"""Each spelling of a field's name, with the spellings of one value."""

_SOURCES: dict[Kind, tuple[str, list[str]]] = {
    "field": ("arrayJoin(mapKeys(audit_fields))", ["DeliveryRequested"]),
    "form": ("form", ["DeliveryRequested"]),
    "rule": ("rule", ["DeliveryRequested"]),
    "template_revision": ("template_revision", ["DeliveryRequested", "Replayed", "Reassigned"]),
    "spam_check": ("reason", ["Quarantined"]),
}


async def held(store: Store, kind: Kind) -> list[str]:
    """Every one that any delivery has had."""
    word, types = _SOURCES[kind]
    rows = await store.rows("scan", query("held_words", word=word), {"types": types})
    return sorted(row["word"] for row in rows)


def names_rule(typed: str, rule: str) -> bool:
    """A diverted form was still routed by its rule, which `;diverted-from:QUEUE` follows."""
    wanted = fold_choice(typed)
    return wanted in (fold_choice(rule), fold_choice(rule.partition(";diverted-from:")[0]))


async def rules_meant(store: Store, typed: str) -> list[str]:
    return [rule for rule in await held(store, "rule") if names_rule(typed, rule)]


async def field_meant(store: Store, name: str, value: str) -> Field:
    names = [each for each in await held(store, "field") if fold(each) == fold(name)]
    parameters = {"names": names, "letters": re.sub("[^a-z0-9]", "", fold(value))}
    rows, wanted = await store.rows("scan", query("held_field_values"), parameters), fold_choice(value)
    alike = [row for row in rows if fold_choice(row["value"]) == wanted]
    return [(each, [row["value"] for row in alike if row["name"] == each]) for each in names]
