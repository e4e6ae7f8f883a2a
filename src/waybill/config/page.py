"""Comparing a site's HTML form with the settings: a mismatch sends no error, only misdirected mail."""

from collections.abc import Iterator

from waybill.config.page_forms import PageForm
from waybill.config.page_posting import posting_faults
from waybill.config.routing import RuleSettings
from waybill.config.settings import Settings
from waybill.config.taxonomy import routing_of
from waybill.domain.routing import route
from waybill.domain.spelling import did_you_mean, fold_choice


def queues_by_choice(settings: Settings, page: PageForm) -> dict[str, str]:
    """Where each choice of category leads by itself in office hours; "" for one that at some hour nothing claims."""
    routing = routing_of(settings, page.target)
    control = page.control(routing.category_field)
    times = [at for _, at in sorted(routing.office.sample_times().items(), reverse=True)]
    routes = {
        choice: [route(routing, {routing.category_field: [choice]}, at) for at in times]
        for choice in (control.choices if control else ())
    }
    return {choice: "" if routing.unknown in found else found[0].queue for choice, found in routes.items()}


def mismatches(settings: Settings, page: PageForm) -> Iterator[str]:
    """Of a form that has a `target`."""
    if page.target not in settings.forms:
        yield f"its action names the form {page.target!r}. {did_you_mean(page.target, settings.forms)}"
        return
    yield from posting_faults(settings, page)
    yield from _categories(settings, page)
    for name in settings.forms[page.target].audit_fields:
        yield from _absent(page, name, f"forms.{page.target}.audit_fields")
    for rule in settings.rules:
        if not rule.forms or page.target in rule.forms:
            yield from _rule(page, rule)


def _categories(settings: Settings, page: PageForm) -> Iterator[str]:
    name = settings.forms[page.target].category_field
    yield from _absent(page, name, f"forms.{page.target}.category_field")
    control = page.control(name)
    for choice, queue in queues_by_choice(settings, page).items():
        if not queue and control and choice != control.prompt:
            yield f'no queue takes "{choice}", so it goes to review. Add it to a queue\'s categories.'


def _rule(page: PageForm, rule: RuleSettings) -> Iterator[str]:
    for name, condition in rule.when.items():
        yield from _absent(page, name, f"the rule {rule.name}")
        control, values = page.control(name), condition.values
        if (
            control
            and control.choices
            and values
            and not {*map(fold_choice, values)} & {*map(fold_choice, control.choices)}
        ):
            yield f'"{name}" has no choice "{values[0]}", so the rule {rule.name} never applies.'
    if rule.by:
        yield from _absent(page, rule.by, f"the rule {rule.name}")
        if control := page.control(rule.by):
            listed = {*map(fold_choice, rule.rows), fold_choice(control.prompt or "")}
            for choice in control.choices:
                if fold_choice(choice) not in listed:
                    yield f'"{choice}" is a choice of "{control.name}", but has no row in {rule.sheet}.'


def _absent(page: PageForm, name: str, user: str) -> Iterator[str]:
    if not page.control(name):
        names = ", ".join(f'"{control.name}"' for control in page.controls.values())
        yield f'it has no field "{name}", which {user} names. Its fields are {names}.'
