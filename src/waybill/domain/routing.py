"""Which queue owns a form, and by which rule."""

from collections.abc import Iterator, Mapping, Sequence

from msgspec import Struct
from msgspec.structs import replace

from waybill.domain.hazards.detector import Detector, Verdict
from waybill.domain.hazards.fields import written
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
    hazard: str = ""  # the kind that a rule with `hazards` found
    possible_hazard: str = ""  # the kind that scored too low for such a rule, and too high to ignore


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
    unless: Keywords | None = None  # in what the visitor wrote
    hazards: bool = False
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
    detector: Detector | None = None  # if a rule has `hazards`


def route(routing: Routing, answers: Answers, at: int) -> Route:
    """The first rule that applies, or else the category."""
    return route_given(verdicts(routing, [answers])[0], routing, answers, at)


def verdicts(routing: Routing, forms: Sequence[Answers]) -> list[Verdict]:
    if routing.detector is None:
        return [Verdict()] * len(forms)
    return routing.detector.judge_all([account(routing, answers) for answers in forms])


def account(routing: Routing, answers: Answers) -> str:
    """What the visitor wrote. A category that a queue claims is the site's word, and any other is theirs."""
    field = routing.category_field
    claimed = all(fold_choice(value) in routing.categories for value in answers.get(field, ()))
    return written(answers, field if claimed else "")


def route_given(verdict: Verdict, routing: Routing, answers: Answers, at: int) -> Route:
    doubted = None
    for rule, found in _applicable(routing, answers, at, hazard=bool(verdict.kind)):
        if not rule.hazards:
            break
        if verdict.sure:
            return replace(found, hazard=verdict.kind)
        doubted = found
    else:
        found = _by_category(routing, answers.get(routing.category_field, ()))
    # A form that goes where a hazard would have gone needs no second look.
    if doubted and doubted.queue != found.queue and not found.urgent:
        return replace(found, possible_hazard=verdict.kind)
    return found


def _applicable(routing: Routing, answers: Answers, at: int, *, hazard: bool) -> Iterator[tuple[Rule, Route]]:
    text = ""
    for rule in routing.rules:
        if (
            (hazard or not rule.hazards)
            and (rule.keywords is None or rule.keywords.found_in(text := text or _searched(answers)))
            and (rule.unless is None or not rule.unless.found_in(caseless(account(routing, answers))))
            and all(condition.holds(answers) for condition in rule.conditions)
            and (rule.office_open is None or rule.office_open == routing.office.is_open(at))
            and (found := rule.route_for(answers))
        ):
            yield rule, found


def _searched(answers: Answers) -> str:
    values = [value for name, values in answers.items() if name not in UNSEARCHED for value in values]
    return caseless("\0".join(values))  # the NUL keeps a phrase from matching across two fields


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
