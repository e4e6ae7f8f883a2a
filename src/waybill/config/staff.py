"""Which addresses are the site's own. Any other is content."""

from waybill.config.settings import Settings


def staff_addresses(settings: Settings) -> frozenset[str]:
    """In lower case."""
    lists = [
        *(queue.to for queue in settings.queues.values()),
        *(rule.to for rule in settings.rules),
        *(row for rule in settings.rules for row in rule.rows.values()),
        settings.alerts.to,
        [settings.redirect_all_to],
    ]
    return frozenset(address.lower() for addresses in lists for address in addresses if address)
