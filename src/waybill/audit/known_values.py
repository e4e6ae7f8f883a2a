"""What the audit holds under a name or a value, however it was typed."""

import re
from collections import Counter
from itertools import islice
from typing import Literal
from unicodedata import normalize

from msgspec import Struct

from waybill.domain.spelling import fold, fold_choice
from waybill.schemas.clickhouse import Row, Store, query

Kind = Literal["field", "form", "rule", "template_revision", "spam_check"]
Field = list[tuple[str, list[str]]]
"""Each spelling of a field's name, with the spellings of one value."""

_OFFERED = 10
_LISTED = 200
_COMPARED = 100  # no value that the audit holds is longer
_SOURCES: dict[Kind, tuple[str, list[str]]] = {
    "form": ("form", ["DeliveryRequested"]),
    "rule": ("rule", ["DeliveryRequested"]),
    "template_revision": ("template_revision", ["DeliveryRequested", "Replayed", "Reassigned"]),
    "spam_check": ("reason", ["Quarantined"]),
}


class Offer(Struct, frozen=True):
    field: str
    typed: str
    is_held: bool  # whether any delivery has what was typed
    values: dict[str, int]  # each with its number of forms, the nearest first


async def held(store: Store, kind: Kind) -> list[str]:
    """Every one that any delivery has had."""
    if kind == "field":
        rows = await store.rows("scan", query("held_field_names"))
    else:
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
    names, wanted = await names_meant(store, name), fold_choice(value)
    alike = [row for row in await _spellings(store, names, value) if fold_choice(row["value"]) == wanted]
    return [(each, [row["value"] for row in alike if row["name"] == each]) for each in names]


async def _spellings(store: Store, names: list[str], value: str) -> list[Row]:
    """Among them are all that are the same answer as the value, and all that have its letters."""
    letters = [re.sub("[^a-z0-9]", "", fold(value)), _letters(value)]
    return await store.rows("scan", query("held_field_values"), {"names": names, "letters": letters})


async def _is_held_one_way(store: Store, names: list[str], value: str) -> bool:
    """The usual case, which needs no count of every form's values."""
    wanted, letters = fold_choice(value), _letters(value)
    spellings = [row["value"] for row in await _spellings(store, names, value)]
    if any(_letters(each) == letters and fold_choice(each) != wanted for each in spellings):
        return False
    asked = {"names": names, "values": [each for each in spellings if fold_choice(each) == wanted]}
    return bool(asked["values"] and await store.rows("scan", query("a_form_with_value"), asked))


async def offer(store: Store, name: str, value: str) -> Offer:
    """For a value that no delivery has, the nearest. For another, those that only punctuation sets apart."""
    names = await names_meant(store, name)
    if await _is_held_one_way(store, names, value):
        return Offer(name, value, True, {})
    asked = {"names": names, "typed": value[:_COMPARED]}
    rows, wanted = await store.rows("scan", query("nearest_field_values"), asked), fold_choice(value)
    others = [row for row in rows if fold_choice(row["value"]) != wanted]
    if is_held := len(others) < len(rows):
        others = [row for row in others if _letters(row["value"]) == _letters(value)]
    return Offer(name, value, is_held, dict(islice(_merged(others).items(), _OFFERED)))


async def common_values(store: Store, name: str) -> list[str]:
    """Of recent forms, the commonest first."""
    rows = await store.rows("scan", query("common_field_values"), {"names": await names_meant(store, name)})
    return [value for value, _ in _merged(rows).most_common(_LISTED)]


def _merged(rows: list[Row]) -> Counter[str]:
    """Each value's forms, under the first of its spellings."""
    spellings: dict[str, str] = {}
    values: Counter[str] = Counter()
    for row in rows:
        values[spellings.setdefault(fold_choice(row["value"]), row["value"])] += row["forms"]
    return values


async def names_meant(store: Store, name: str) -> list[str]:
    return [each for each in await held(store, "field") if fold(each) == fold(name)]


def _letters(value: str) -> str:
    """Without accents either."""
    return "".join(filter(str.isalnum, normalize("NFKD", fold(value))))
