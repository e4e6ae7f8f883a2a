"""Which queue owns a form, and by which rule."""

from collections.abc import Mapping, Sequence

from msgspec import Struct

from waybill.domain.hidden import UNSEARCHED
from waybill.domain.office import Office
from waybill.domain.spelling import Keywords, caseless, fold_choice

REVIEW = "review"
MAX_LABEL_LENGTH = 100

Answers = Mapping[str, Sequence[str]]
"""A form's values, under their fields' folded names."""


class Route(Struct, frozen=True, kw_only=True):
    rule: str
    queue: str
    recipients: tuple[str, ...]
    urgent: bool


class Condition(Struct, frozen=True, kw_only=True):
    """Holds if some value of a field is one of `values`, or has one of `keywords`."""

    field: str
    values: frozenset[str]
    keywords: Keywords

    def holds(self, answers: Answers) -> bool:
        return any(
            fold_choice(value) in self.values or self.keywords.found_in(caseless(value))
            for value in answers.get(self.field, ())
        )


class Rule(Struct, frozen=True, kw_only=True):
    """Applies when every part that is set holds."""

    route: Route
    keywords: Keywords | None = None  # in any field
    conditions: tuple[Condition, ...] = ()
    office_open: bool | None = None
    by: str = ""  # with a sheet: the field whose first value must name one of its `rows`
    rows: Mapping[str, Route] = {}

    def route_for(self, answers: Answers) -> Route | None:
        if not self.by:
            return self.route
        given = answers.get(self.by)
        return self.rows.get(fold_choice(given[0])) if given and len(given[0]) <= MAX_LABEL_LENGTH else None


class Routing(Struct, frozen=True, kw_only=True):
    """One form's rules, with every outcome worked out in advance. Names and categories are folded."""

    rules: tuple[Rule, ...]
    office: Office
    category_field: str
    categories: Mapping[str, Route]
    missing: Route
    unknown: Route
    contradictory: Route


def route(routing: Routing, answers: Answers, at: int) -> Route:
    """The first rule that applies, or else the category."""
    if routing.rules:
        searched = [value for name, values in answers.items() if name not in UNSEARCHED for value in values]
        # The NUL keeps a phrase from matching across two fields.
        text = caseless("\0".join(searched))
        for rule in routing.rules:
            if (
                (rule.keywords is None or rule.keywords.found_in(text))
                and all(condition.holds(answers) for condition in rule.conditions)
                and (rule.office_open is None or rule.office_open == routing.office.is_open(at))
                and (found := rule.route_for(answers))
            ):
                return found
    return _by_category(routing, answers.get(routing.category_field, ()))


def sheet_recipients(sheets: Routing, answers: Answers, at: int) -> tuple[str, ...]:
    """For a form that an operator has moved, under rules that each have a sheet.

    The operator has overruled its category, so that only chooses between sheets. If it cannot, none is chosen.
    """
    is_open = sheets.office.is_open(at)
    possible = set()
    for rule in sheets.rules:
        if (found := rule.route_for(answers)) and rule.office_open in (None, is_open):
            unmet = {condition.field for condition in rule.conditions if not condition.holds(answers)}
            if not unmet:
                return found.recipients
            if unmet == {sheets.category_field}:
                possible.add(found.recipients)
    return possible.pop() if len(possible) == 1 else ()


def _by_category(routing: Routing, values: Sequence[str]) -> Route:
    chosen = None
    for value in values:
        if category := fold_choice(value):
            found = routing.categories.get(category)
            if found is None:
                return routing.unknown
            if chosen and chosen.queue != found.queue:
                return routing.contradictory
            chosen = chosen or found
    return chosen or routing.missing
