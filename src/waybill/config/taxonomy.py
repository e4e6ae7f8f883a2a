"""The queues, rules and office hours, put together as `route` takes them."""

from contextlib import suppress

from msgspec.structs import replace

from waybill.config.routing import ConditionSettings, ExampleSettings, RuleSettings
from waybill.config.settings import Settings
from waybill.config.trials import Trial, taught_by, trial_of
from waybill.domain.control import URGENT
from waybill.domain.events import Cause
from waybill.domain.hazards.detector import Detector
from waybill.domain.routing import REVIEW, Condition, Route, Routing, Rule
from waybill.domain.spelling import Keywords, fold, fold_choice
from waybill.errors import SubmissionError


def routing_of(settings: Settings, form: str) -> Routing:
    routing = _rules_of(settings, form)
    wanted = any(rule.hazards for rule in routing.rules)
    return replace(routing, detector=detector_of(settings)) if wanted else routing


def detector_of(settings: Settings) -> Detector | None:
    """One for all the forms, which has learnt from the examples. `check` reports those that cannot be read."""
    if not any(rule.hazards for rule in settings.rules):
        return None
    trials = []
    for example in settings.examples:
        if form_of(settings, example) in settings.forms:
            with suppress(SubmissionError):
                trials.append(trial_for(settings, example))
    return taught_by(trials)


def form_of(settings: Settings, example: ExampleSettings) -> str:
    return example.form or next(iter(settings.forms))


def trial_for(settings: Settings, example: ExampleSettings) -> Trial:
    """A diversion is a passing measure, so it is left out: an example states where a form belongs."""
    queues = {name: queue.model_copy(update={"divert_to": ""}) for name, queue in settings.queues.items()}
    routing = _rules_of(settings.model_copy(update={"queues": queues}), form_of(settings, example))
    return trial_of(example, routing, settings.office)


def _rules_of(settings: Settings, form: str) -> Routing:
    rules = [rule for rule in settings.rules if not rule.forms or form in rule.forms]
    return Routing(
        rules=tuple(_rule(settings, rule) for rule in rules),
        office=settings.office.office(),
        category_field=fold(settings.forms[form].category_field),
        categories={
            fold_choice(category): route_to(settings, name, f"category:{category}")
            for name, queue in settings.queues.items()
            if settings.takes_forms(name)
            for category in (*queue.categories, name)
        },
        missing=route_to(settings, REVIEW, "review:missing"),
        unknown=route_to(settings, REVIEW, "review:unknown"),
        contradictory=route_to(settings, REVIEW, "review:contradictory"),
    )


def sheets_of(settings: Settings, form: str, queue: str) -> Routing:
    """With only the rules that take that queue's recipients from a sheet."""
    rules = [rule for rule in settings.rules if rule.sheet and rule.queue == queue]
    return _rules_of(settings.model_copy(update={"rules": rules}), form)


def rule_names(settings: Settings) -> set[str]:
    """Each that `why` could show for a form accepted now."""
    routes = [
        found
        for form in settings.forms
        for routing in [_rules_of(settings, form)]
        for found in (
            *(rule.route for rule in routing.rules),
            *routing.categories.values(),
            *(routing.missing, routing.unknown, routing.contradictory),
        )
    ]
    return {
        "forwarded",
        "disowned",
        *(cause.value for cause in Cause if cause != Cause.FORWARD),
        *(found.rule for found in routes),
    }


def route_to(settings: Settings, name: str, rule: str, to: tuple[str, ...] = ()) -> Route:
    """Follows `divert_to`. A diverted emergency is still urgent."""
    queue = settings.queues[name]
    urgent = queue.priority == URGENT
    if not queue.divert_to:
        return Route(rule=rule, queue=name, recipients=to or tuple(queue.to), urgent=urgent)
    onward = route_to(settings, queue.divert_to, f"{rule};diverted-from:{name}")
    return replace(onward, urgent=urgent or onward.urgent)


def why_review(settings: Settings, form: str, rule: str) -> str:
    """A sentence on a category that chose no queue; "" if `rule` is not such a one."""
    field = f'"{settings.forms[form].category_field}"'
    return {
        "review:missing": f"The field {field} is absent or blank. forms.{form}.category_field names that field.",
        "review:unknown": f"No queue has the value of {field} among its categories.",
        "review:contradictory": f"The values of {field} belong to different queues.",
    }.get(rule, "")


def _rule(settings: Settings, rule: RuleSettings) -> Rule:
    def route(to: list[str]) -> Route:
        return route_to(settings, rule.queue, f"rule:{rule.name}", tuple(to))

    return Rule(
        route=route(rule.to),
        by=fold(rule.by or ""),
        rows={fold_choice(name): route(addresses) for name, addresses in rule.rows.items()},
        keywords=Keywords(rule.keywords) if rule.keywords else None,
        unless=Keywords(rule.unless) if rule.unless else None,
        hazards=rule.hazards,
        conditions=tuple(_condition(field, condition) for field, condition in rule.when.items()),
        office_open=None if rule.office is None else rule.office == "open",
    )


def _condition(field: str, condition: ConditionSettings) -> Condition:
    return Condition(
        field=fold(field),
        values=frozenset(map(fold_choice, condition.values)),
        keywords=Keywords(condition.keywords),
    )
