"""The queues, rules and office hours, put together as `route` takes them."""

from msgspec.structs import replace

from waybill.config.routing import ConditionSettings, RuleSettings
from waybill.config.settings import Settings
from waybill.domain.control import URGENT
from waybill.domain.routing import REVIEW, Condition, Route, Routing, Rule
from waybill.domain.spelling import Keywords, fold


def routing_of(settings: Settings, form: str) -> Routing:
    return Routing(
        rules=tuple(_rule(settings, rule) for rule in settings.rules if not rule.forms or form in rule.forms),
        office=settings.office.office(),
        category_field=fold(settings.forms[form].category_field),
        categories={
            fold(category): route_to(settings, name, f"category:{category}")
            for name, queue in settings.queues.items()
            for category in (*queue.categories, name)
        },
        missing=route_to(settings, REVIEW, "review:missing"),
        unknown=route_to(settings, REVIEW, "review:unknown"),
        contradictory=route_to(settings, REVIEW, "review:contradictory"),
    )


def route_to(settings: Settings, name: str, rule: str, to: tuple[str, ...] = ()) -> Route:
    """Follows `divert_to`. A diverted emergency is still urgent, and so is never quarantined."""
    queue = settings.queues[name]
    urgent = queue.priority == URGENT
    if not queue.divert_to:
        return Route(rule=rule, queue=name, recipients=to or tuple(queue.to), urgent=urgent)
    onward = route_to(settings, queue.divert_to, f"{rule};diverted-from:{name}")
    return replace(onward, urgent=urgent or onward.urgent)


def _rule(settings: Settings, rule: RuleSettings) -> Rule:
    return Rule(
        route=route_to(settings, rule.queue, f"rule:{rule.name}", tuple(rule.to)),
        keywords=Keywords(rule.keywords) if rule.keywords else None,
        conditions=tuple(_condition(field, condition) for field, condition in rule.when.items()),
        office_open=None if rule.office is None else rule.office == "open",
    )


def _condition(field: str, condition: ConditionSettings) -> Condition:
    values = [condition.equals] if condition.equals else condition.one_of
    return Condition(
        field=fold(field), values=frozenset(map(fold, values)), keywords=Keywords(condition.keywords)
    )
