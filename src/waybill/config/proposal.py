"""The settings that decide a route, on their way from an edited file to the admin listener."""

from typing import Any

from waybill.config.consistency import inconsistencies
from waybill.config.intake import FormSettings
from waybill.config.queues import QueueSettings
from waybill.config.routing import ExampleSettings, OfficeSettings, RuleSettings
from waybill.config.settings import Settings
from waybill.config.values import Name, Section
from waybill.errors import SettingsError

_ROUTING = ("office", "forms", "queues", "rules", "examples")


class Proposal(Section):
    office: OfficeSettings = OfficeSettings()
    forms: dict[Name, FormSettings]
    queues: dict[Name, QueueSettings]
    rules: list[RuleSettings] = []
    examples: list[ExampleSettings] = []
    sheets: dict[str, dict[str, list[str]]] = {}
    """The rows of each rule's sheet, which the listener may not be able to open."""

    def applied_to(self, running: Settings) -> Settings:
        rules = [rule.with_rows(self.sheets.get(rule.name, {})) for rule in self.rules]
        settings = running.model_copy(update={key: getattr(self, key) for key in _ROUTING} | {"rules": rules})
        for key, fault in inconsistencies(settings):
            if key[0] in _ROUTING and key[-1] not in ("provider", "fallback"):  # which may be new as well
                raise SettingsError(f"{'.'.join(map(str, key))}: {fault}")
        if not settings.forms:
            raise SettingsError("forms: there must be at least one.")
        return settings


def proposal_of(settings: Settings) -> dict[str, Any]:
    sections = settings.model_dump(mode="json", include=set(_ROUTING), exclude_unset=True)
    return sections | {"sheets": {rule.name: rule.rows for rule in settings.rules if rule.sheet}}
