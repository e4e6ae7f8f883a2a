"""`waybill check`: the settings and templates, with nothing running."""

import json

from waybill.cli.app import DEFAULT_CONFIG, Config, Json, app
from waybill.errors import SettingsError


@app.command()
def check(config: Config = DEFAULT_CONFIG, as_json: Json = False) -> None:
    """Validate the settings and templates, and run the routing examples. Connects to nothing."""
    from waybill.config.examples import failed_examples
    from waybill.config.load import load_settings, settings_revision
    from waybill.templates import load_templates

    settings = load_settings(config)
    templates = load_templates(settings)
    if failures := [f"{config}: {failure}" for failure in failed_examples(settings)]:
        raise SettingsError("\n".join(failures))
    revision = settings_revision(settings).revision
    if as_json:
        revisions = {name: template.revision for name, template in templates.items()}
        summary = {"settings_revision": revision, "templates": revisions, "examples": len(settings.examples)}
        print(json.dumps({"ok": True, **summary}))
        return
    width = max(map(len, settings.queues))
    for name, queue in settings.queues.items():
        to = f"diverted to {queue.divert_to}" if queue.divert_to else ", ".join(queue.to)
        print(f"{name:{width}}  template {templates[queue.template].revision}  {to}")
    if settings.redirect_all_to:
        print(f"Every email is redirected to {settings.redirect_all_to}.")
    print(f"The settings (revision {revision}) are valid. Routing examples passed: {len(settings.examples)}.")
