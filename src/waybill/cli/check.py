"""`waybill check`: the settings and templates, with nothing running."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from waybill.cli.app import DEFAULT_CONFIG, Config, Json, app
from waybill.errors import SettingsError

if TYPE_CHECKING:
    from waybill.config.settings import Settings
    from waybill.domain.control import TemplateRevision


@app.command()
def check(
    page: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="Also compare this HTML page's form with the settings."),
    ] = None,
    config: Config = DEFAULT_CONFIG,
    as_json: Json = False,
) -> None:
    """Validate the settings and templates, and run the routing examples. Connects to nothing."""
    from waybill.config.advice import warnings
    from waybill.config.load import settings_revision

    settings, templates = load_checked(config)
    choices = _check_page(settings, page) if page else {}
    revision = settings_revision(settings).revision
    if as_json:
        revisions = {name: template.revision for name, template in templates.items()}
        summary = {"settings_revision": revision, "templates": revisions, "examples": len(settings.examples)}
        print(json.dumps({"ok": True, **summary, "warnings": list(warnings(settings))}))
        return
    _show(settings, templates)
    print(f"The settings (revision {revision}) are valid. Routing examples passed: {len(settings.examples)}.")
    if page:
        print(f"{page} agrees with them.")
    for choice, queue in choices.items():
        print(f'  "{choice}" goes to {queue or "review, and is taken to be only a prompt"}.')
    for warning in warnings(settings):
        print(f"\nWarning: {warning}")


def load_checked(config: Path) -> tuple["Settings", Mapping[str, "TemplateRevision"]]:
    from waybill.config.advice import load_role_settings
    from waybill.config.examples import failed_examples
    from waybill.templates import load_templates

    settings = load_role_settings(config)
    templates = load_templates(settings)
    if failures := [f"{config}: {failure}" for failure in failed_examples(settings)]:
        raise SettingsError("\n".join(failures))
    return settings, templates


def _check_page(settings: "Settings", page: Path) -> dict[str, str]:
    """Gives the queue of each choice of category."""
    from waybill.config.page import mismatches, queues_by_choice
    from waybill.config.page_forms import forms_at
    from waybill.config.values import local_address

    forms = [form for form in forms_at(page) if form.target]
    if not forms:
        action = f"http://{local_address(settings.intake.listen)}/forms/{next(iter(settings.forms))}"
        raise SettingsError(f'{page}: no <form> posts to Waybill. Give yours action="{action}".')
    if faults := [f"{page}: {fault}" for form in forms for fault in mismatches(settings, form)]:
        raise SettingsError("\n".join(faults))
    return {choice: queue for form in forms for choice, queue in queues_by_choice(settings, form).items()}


def _whither(settings: "Settings", name: str) -> str:
    from waybill.config.values import format_duration

    queue = settings.queues[name]
    if queue.divert_to:
        return f"diverted to {queue.divert_to}"
    nobody = f"the webhook {queue.provider}" if settings.takes_forms(name) else "each email's own recipients"
    parts = [", ".join(queue.to) or nobody]
    if queue.copy_to:
        parts.append(f"copied to {', '.join(queue.copy_to)}")
    if queue.acknowledge_within or queue.escalate_to:
        after = f" after {format_duration(queue.acknowledge_within)}" if queue.acknowledge_within else ""
        parts.append((f"escalates to {queue.escalate_to}" if queue.escalate_to else "alerts") + after)
    return "; ".join(parts)


def _show(settings: "Settings", templates: Mapping[str, "TemplateRevision"]) -> None:
    from waybill.config.examples import corrections

    width = max(map(len, settings.queues))
    for name, queue in settings.queues.items():
        print(f"{name:{width}}  template {templates[queue.template].revision}  {_whither(settings, name)}")
    for rule in settings.rules:
        if rule.sheet:
            print(f"The rule {rule.name} has recipients for {len(rule.rows):,} rows of {rule.sheet.name}.")
    for correction in corrections(settings):
        print(correction)
    if settings.redirect_all_to:
        print(f"Every email is redirected to {settings.redirect_all_to}.")
