"""What must agree between one section of the settings and another."""

from collections.abc import Collection, Iterator

from waybill.config.settings import Settings
from waybill.domain.routing import REVIEW
from waybill.domain.spelling import did_you_mean, fold_choice

Key = tuple[str | int, ...]
Problem = tuple[Key, str]


def inconsistencies(settings: Settings) -> Iterator[Problem]:
    if REVIEW not in settings.queues:
        yield ("queues", REVIEW), "this queue is required: it takes the forms that no category claims."
    if settings.kafka.segment_age <= 0:
        yield ("kafka", "segment_age"), "it must be longer than zero."
    if (
        settings.retry.base_delay > settings.retry.max_delay
        and "base_delay" in settings.retry.model_fields_set
    ):
        yield ("retry", "base_delay"), "it must not be longer than retry.max_delay."
    for check in (_providers, _queues, _categories, _diversions, _rules):
        yield from check(settings)


def _known(key: Key, name: str, known: Collection[str], kind: str) -> Iterator[Problem]:
    if name not in known:
        yield key, f"there is no {kind} named {name!r}. {did_you_mean(name, known)}"


def _providers(settings: Settings) -> Iterator[Problem]:
    for name, provider in settings.providers.items():
        if provider.daily_reserve and provider.daily_reserve >= provider.daily_quota:
            yield ("providers", name, "daily_reserve"), "it must be less than daily_quota."


def _queues(settings: Settings) -> Iterator[Problem]:
    for name, queue in settings.queues.items():
        for key, provider in (("provider", queue.provider), ("fallback", queue.fallback)):
            if provider:
                yield from _known(("queues", name, key), provider, settings.providers, "provider")
        if queue.fallback == (queue.provider or settings.default_provider):
            yield ("queues", name, "fallback"), "it must not be the queue's own provider."
        if not queue.to:
            yield ("queues", name, "to"), "it is required: give at least one recipient."


def _categories(settings: Settings) -> Iterator[Problem]:
    claims: dict[str, str] = {}
    names = [(name, name) for name in settings.queues]
    listed = [(name, category) for name, queue in settings.queues.items() for category in queue.categories]
    for name, category in names + listed:
        first = claims.setdefault(fold_choice(category), name)
        if not fold_choice(category):
            yield ("queues", name, "categories"), f"a category is blank. Forms with none go to {REVIEW}."
        elif first != name:
            yield ("queues", name, "categories"), f"{category!r} is already a category of the queue {first}."


def _diversions(settings: Settings) -> Iterator[Problem]:
    targets = {name: queue.divert_to for name, queue in settings.queues.items() if queue.divert_to}
    for name, target in targets.items():
        yield from _known(("queues", name, "divert_to"), target, settings.queues, "queue")
        path = [name, target]
        while path[-1] in targets and path[-1] not in path[:-1]:
            path.append(targets[path[-1]])
        if path[-1] == name:
            yield ("queues", name, "divert_to"), f"the diversions go round in a circle: {' > '.join(path)}."


def _rules(settings: Settings) -> Iterator[Problem]:
    for index, rule in enumerate(settings.rules):
        yield from _known(("rules", index, "queue"), rule.queue, settings.queues, "queue")
        for form in rule.forms:
            yield from _known(("rules", index, "forms"), form, settings.forms, "form")
        if any(earlier.name == rule.name for earlier in settings.rules[:index]):
            yield ("rules", index, "name"), f"an earlier rule is also named {rule.name}."
        if rule.office and "timezone" not in settings.office.model_fields_set:
            yield ("office", "timezone"), f"the rule {rule.name} uses office hours, so this is required."
