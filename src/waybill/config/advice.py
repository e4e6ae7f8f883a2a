"""What `check` says of settings that are valid, and likely to fail a tenant."""

from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

from waybill.config.endpoint import SAMPLE_PHONE
from waybill.config.load import load_settings
from waybill.config.settings import Settings
from waybill.domain.control import URGENT
from waybill.errors import SettingsError

_OLD_RULE = "gas-or-fire"
_OLD_NIGHT_RULE = "after-hours"


def unanswerable(settings: Settings) -> Iterator[str]:
    """No role starts or reloads with these. Commands that only read or back up a site still work."""
    for name, queue in settings.queues.items():
        if queue.acknowledge_within and not settings.public_url:
            yield (
                f"queues.{name}.acknowledge_within: on a live site this needs intake.public_url. Without it the "
                "emails have no link to acknowledge them, so every form would escalate."
            )


def load_role_settings(config: Path) -> Settings:
    settings = load_settings(config)
    if faults := [f"{config}: {fault}" for fault in unanswerable(settings)]:
        raise SettingsError("\n".join(faults))
    return settings


def warnings(settings: Settings) -> Iterator[str]:
    yield from _about_hazards(settings)
    yield from _about_quotas(settings)
    if settings.is_live and settings.intake.emergency_phone == SAMPLE_PHONE:
        yield f"intake.emergency_phone is still the sample, {SAMPLE_PHONE}, so no page shows it. Put yours there."


def _about_quotas(settings: Settings) -> Iterator[str]:
    uses: dict[str, set[bool]] = defaultdict(set)
    for name, queue in settings.queues.items():
        uses[queue.provider or settings.default_provider].add(settings.takes_forms(name))
    for name, kinds in uses.items():
        provider = settings.providers[name]
        if len(kinds) > 1 and provider.is_live and not provider.daily_quota:
            yield (
                f"Set providers.{name}.daily_quota if its plan has one, so that receipts and the send API "
                "leave half of it for staff mail."
            )


def _about_hazards(settings: Settings) -> Iterator[str]:
    urgent = next((name for name, queue in settings.queues.items() if queue.priority == URGENT), None)
    has_old_rule = any(rule.name == _OLD_RULE and not rule.hazards for rule in settings.rules)
    if urgent and not any(rule.hazards for rule in settings.rules):
        where = f"in place of the rule {_OLD_RULE}" if has_old_rule else "before your other rules"
        examples = f' In the examples, change "rule:{_OLD_RULE}" to "rule:hazard".' if has_old_rule else ""
        yield (
            f"No rule uses the hazard detector, and keywords miss most emergencies. Put this {where}:\n\n"
            f'  [[rules]]\n  name = "hazard"\n  hazards = true\n  queue = "{urgent}"\n\n'
            f"`waybill route --kept` then shows what it would have changed.{examples}"
        )
    elif has_old_rule:
        yield f'The rule {_OLD_RULE} also pages for "my gas bill". The hazard detector replaces it, so remove it.'
    for rule in settings.rules:
        if rule.name == _OLD_NIGHT_RULE and "locked out" in rule.keywords and not rule.unless:
            yield (
                f'The rule {rule.name} also pages for "locked out of the rent portal". Once a rule has hazards = true, '
                'give it keywords = ["locked out"] and unless = ["portal", "account", "password"], '
                'and change its example\'s "We have no heat" to "I am locked out".'
            )
