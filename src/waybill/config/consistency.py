"""What must agree between one section of the settings and another."""

from collections.abc import Collection, Iterator, Mapping

from waybill.config.document import Key
from waybill.config.queues import is_phone_number
from waybill.config.receipts import RECEIPTS
from waybill.config.settings import Settings
from waybill.domain.routing import REVIEW
from waybill.domain.spelling import did_you_mean, fold_choice

Problem = tuple[Key, str]

_LONGEST_DEADLINE_MS = 365 * 86_400_000


def inconsistencies(settings: Settings) -> Iterator[Problem]:
    if REVIEW not in settings.queues:
        yield ("queues", REVIEW), "this queue is required: it takes the forms that no category claims."
    if settings.feed.is_internal(settings.kafka.topic_prefix):
        yield ("feed", "topic"), "that is one of Waybill's own topics. Name another, such as forms.events."
    if settings.kafka.segment_age <= 0:
        yield ("kafka", "segment_age"), "it must be longer than zero."
    if (
        settings.retry.base_delay > settings.retry.max_delay
        and "base_delay" in settings.retry.model_fields_set
    ):
        yield ("retry", "base_delay"), "it must not be longer than retry.max_delay."
    for check in (_providers, _queues, _categories, _diversions, _escalations, _rules, _senders):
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
        if {queue.provider, queue.fallback} - {""} <= settings.providers.keys():
            yield from _recipients(settings, name)
    if settings.redirect_all_to and not settings.email_providers:
        yield ("redirect_all_to",), "it needs a provider that sends email."


def _outside_queues(settings: Settings) -> set[str]:
    """Those whose recipients come with each delivery."""
    has_staff = RECEIPTS in settings.queues and settings.queues[RECEIPTS].to
    names = {sender.queue for sender in settings.senders.values()} & settings.queues.keys()
    senders = {name for name in names - {REVIEW} if not settings.queues[name].to}
    has_receipts = any(form.receipt for form in settings.forms.values())
    return senders if has_staff and not has_receipts else {RECEIPTS, *senders}


def _recipients(settings: Settings, name: str) -> Iterator[Problem]:
    queue, addressed_by = settings.queues[name], settings.provider_for(name).addressed_by
    is_outside = name in _outside_queues(settings)
    if queue.fallback and settings.providers[queue.fallback].addressed_by != addressed_by:
        yield ("queues", name, "fallback"), "it cannot reach the recipients of the queue's own provider."
    if addressed_by != "email" and (is_outside or name == REVIEW):
        yield ("queues", name, "provider"), "this queue needs a provider that sends email."
    elif is_outside:
        for key in ("to", "categories", "copy_to", "acknowledge_within", "escalate_to"):
            if getattr(queue, key):
                yield (
                    ("queues", name, key),
                    "a queue for receipts or for a sender takes no forms, so remove it.",
                )
    elif addressed_by and not queue.to:
        yield ("queues", name, "to"), "it is required: give at least one recipient."
    elif addressed_by and any(bool(is_phone_number(each)) != (addressed_by == "phone") for each in queue.to):
        wanted = "phone numbers, like +447700900123" if addressed_by == "phone" else "email addresses"
        yield ("queues", name, "to"), f"the queue's provider needs {wanted}."


def _destination(settings: Settings, key: Key, name: str) -> Iterator[Problem]:
    yield from _known(key, name, settings.queues, "queue")
    if name in settings.queues and name in _outside_queues(settings):
        yield key, f"the queue {name} is for receipts or for a sender, and takes no forms."


def _escalations(settings: Settings) -> Iterator[Problem]:
    for name, queue in settings.queues.items():
        for target in queue.copy_to:
            yield from _destination(settings, ("queues", name, "copy_to"), target)
        if (queue.acknowledge_within or 0) > _LONGEST_DEADLINE_MS:
            yield ("queues", name, "acknowledge_within"), "it can be 365d at most."
        if name in queue.copy_to:
            yield ("queues", name, "copy_to"), "a queue cannot be copied to itself."
        if queue.escalate_to:
            yield from _destination(settings, ("queues", name, "escalate_to"), queue.escalate_to)
    onward = {name: queue.divert_to or queue.escalate_to for name, queue in settings.queues.items()}
    for name, queue in settings.queues.items():
        if queue.escalate_to and not queue.divert_to and (loop := _loop_from(name, onward)):
            yield ("queues", name, "escalate_to"), f"the escalations go round in a loop: {loop}."


def _loop_from(name: str, onward: Mapping[str, str]) -> str:
    path = [name, onward[name]]
    while path[-1] in onward and path[-1] not in path[:-1]:
        path.append(onward[path[-1]])
    return " > ".join(path) if path[-1] == name else ""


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
        yield from _destination(settings, ("queues", name, "divert_to"), target)
        if loop := _loop_from(name, targets):
            yield ("queues", name, "divert_to"), f"the diversions go round in a circle: {loop}."


def _rules(settings: Settings) -> Iterator[Problem]:
    for index, rule in enumerate(settings.rules):
        yield from _destination(settings, ("rules", index, "queue"), rule.queue)
        for form in rule.forms:
            yield from _known(("rules", index, "forms"), form, settings.forms, "form")
        if any(earlier.name == rule.name for earlier in settings.rules[:index]):
            yield ("rules", index, "name"), f"an earlier rule is also named {rule.name}."
        if rule.office and "timezone" not in settings.office.model_fields_set:
            yield ("office", "timezone"), f"the rule {rule.name} uses office hours, so this is required."


def _senders(settings: Settings) -> Iterator[Problem]:
    owners: dict[str, str] = {}
    for name, sender in settings.senders.items():
        yield from _known(("senders", name, "queue"), sender.queue, settings.queues, "queue")
        queue = settings.queues.get(sender.queue)
        if queue and queue.provider in settings.providers.keys() - settings.email_providers.keys():
            yield ("senders", name, "queue"), "a sender's queue needs a provider that sends email."
        if (key := sender.api_key.get_secret_value().strip()) and owners.setdefault(key, name) != name:
            yield ("senders", name, "api_key"), f"the sender {owners[key]} has the same key."
