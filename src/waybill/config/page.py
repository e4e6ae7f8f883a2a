"""Comparing a site's HTML form with the settings: a mismatch sends no error, only misdirected mail."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from html.parser import HTMLParser

from waybill.config.routing import RuleSettings
from waybill.config.settings import Settings
from waybill.config.taxonomy import routing_of
from waybill.domain.routing import route
from waybill.domain.spelling import did_you_mean, fold, fold_choice
from waybill.domain.submission import flatten, read_form


@dataclass
class Control:
    name: str
    kind: str
    choices: list[str] = field(default_factory=list)  # empty if the visitor types the value
    prompt: str | None = None  # a list's first entry, which may be only "Choose one"


@dataclass
class PageForm:
    attributes: dict[str, str]
    controls: dict[str, Control] = field(default_factory=dict)  # by folded name

    @property
    def target(self) -> str:
        """The form's name in `action`, or "" if that is not a path of intake's."""
        path = re.split("[?#]", self.attributes.get("action", "").strip())[0]
        found = re.search(r"/(?:forms|f)/([^/]+)/?$", path)
        return found[1] if found else ""


class _Page(HTMLParser):
    def __init__(self) -> None:
        super().__init__()
        self.forms: list[PageForm] = []
        self._form: PageForm | None = None
        self._select: Control | None = None
        self._label: list[str] | None = None  # of an option that has no `value`, and so sends its text

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        given = {name: value or "" for name, value in attrs}
        self._end_option()
        if tag == "form":
            self.forms.append(form := PageForm(given))
            self._form = form
        elif "disabled" in given or self._form is None:
            if tag == "option" and self._select and self._select.prompt is None:
                self._select.prompt = ""
        elif tag == "option" and "value" in given:
            self._add_option(given["value"])
        elif tag == "option":
            self._label = []
        elif tag in ("input", "select", "textarea") and (name := given.get("name")):
            kind = given.get("type", tag).lower()
            control = self._form.controls.setdefault(fold(name), Control(name, kind))
            self._select = control if tag == "select" else None
            if kind in ("radio", "checkbox", "hidden") and given.get("value", "").strip():
                control.choices.append(given["value"])

    def handle_data(self, data: str) -> None:
        if self._label is not None:
            self._label.append(data)

    def handle_endtag(self, tag: str) -> None:
        self._end_option()
        if tag == "select":
            self._select = None
        elif tag == "form":
            self._form = None

    def _end_option(self) -> None:
        if self._label is not None:
            self._add_option(" ".join("".join(self._label).split()))
            self._label = None

    def _add_option(self, value: str) -> None:
        if self._select:
            if self._select.prompt is None:
                self._select.prompt = value
            if fold(value):
                self._select.choices.append(value)


def forms_in(html: str) -> list[PageForm]:
    page = _Page()
    page.feed(html)
    page.close()
    return page.forms


def queues_by_choice(settings: Settings, page: PageForm) -> dict[str, str]:
    """Where each choice of category leads by itself in office hours; "" for one that at some hour nothing claims."""
    routing = routing_of(settings, page.target)
    control = page.controls.get(routing.category_field)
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
    yield from _markup(page)
    yield from _categories(settings, page)
    for name in settings.forms[page.target].audit_fields:
        yield from _absent(page, name, f"forms.{page.target}.audit_fields")
    for rule in settings.rules:
        if not rule.forms or page.target in rule.forms:
            yield from _rule(page, rule)


def _markup(page: PageForm) -> Iterator[str]:
    if page.attributes.get("method", "").lower() != "post":
        yield 'add method="post" to <form>.'
    has_files = any(control.kind == "file" for control in page.controls.values())
    if has_files and page.attributes.get("enctype", "").lower() != "multipart/form-data":
        yield 'add enctype="multipart/form-data" to <form>, or a browser sends a file\'s name and not the file.'
    asking = [control.name for name, control in page.controls.items() if "email" in (name + control.kind)]
    if asking and not read_form(flatten(dict.fromkeys(asking, "a@example.org")), ()).content.reply_to:
        yield f'rename the field "{asking[0]}" to "email", or staff cannot reply to it.'


def _categories(settings: Settings, page: PageForm) -> Iterator[str]:
    name = settings.forms[page.target].category_field
    yield from _absent(page, name, f"forms.{page.target}.category_field")
    for choice, queue in queues_by_choice(settings, page).items():
        if not queue and choice != page.controls[fold(name)].prompt:
            yield f'no queue takes "{choice}", so it goes to review. Add it to a queue\'s categories.'


def _rule(page: PageForm, rule: RuleSettings) -> Iterator[str]:
    for name, condition in rule.when.items():
        yield from _absent(page, name, f"the rule {rule.name}")
        control, values = page.controls.get(fold(name)), condition.values
        if (
            control
            and control.choices
            and values
            and not {*map(fold_choice, values)} & {*map(fold_choice, control.choices)}
        ):
            yield f'"{name}" has no choice "{values[0]}", so the rule {rule.name} never applies.'
    if rule.by:
        yield from _absent(page, rule.by, f"the rule {rule.name}")
        if control := page.controls.get(fold(rule.by)):
            listed = {*map(fold_choice, rule.rows), fold_choice(control.prompt or "")}
            for choice in control.choices:
                if fold_choice(choice) not in listed:
                    yield f'"{choice}" is a choice of "{control.name}", but has no row in {rule.sheet}.'


def _absent(page: PageForm, name: str, user: str) -> Iterator[str]:
    if fold(name) not in page.controls:
        names = ", ".join(f'"{control.name}"' for control in page.controls.values())
        yield f'it has no field "{name}", which {user} names. Its fields are {names}.'
