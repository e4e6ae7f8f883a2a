"""`doctor`'s look at whether people would hear of trouble, and at the trouble that there has been."""

from collections.abc import Iterable, Iterator, Mapping

from waybill.config.endpoint import SAMPLE_PHONE
from waybill.config.settings import Settings
from waybill.domain.routing import REVIEW
from waybill.upkeep.findings import Finding, Grade

# Alerts of what no other check can see, with the name of each one's finding and its fix.
_RELAYED = {
    "log_damaged": (
        "damage",
        "See `waybill find --cause lost` and `--cause outcome_unknown`, and the broker's disk.",
    ),
    "admin_fault": ("admin", "Mend that cause. The job is tried again by itself."),
    "restart_loop": ("restarts", "Read the log for why it ends."),
}


def judge_alerting(settings: Settings) -> Finding:
    """Alert mail alone cannot report the failure of the provider that carries it."""
    alerts = settings.alerts
    to = alerts.recipients(settings.queues[REVIEW].to)
    accounts = {each.account for each in settings.email_providers.values()}
    ways = [
        *([f"mailed to {', '.join(to)}"] if to else []),
        *(["posted to the webhook"] if alerts.webhook_url else []),
        *(["shown by the heartbeat's silence"] if alerts.heartbeat_url else []),
    ]
    fix = "Set alerts.webhook_url or alerts.heartbeat_url, or add a second provider to mail alerts by."
    if not ways:
        return Finding(
            "alerts", Grade.FAIL if settings.is_live else Grade.WARN, "Nobody is told of an alert.", fix
        )
    if settings.is_live and not (alerts.webhook_url or alerts.heartbeat_url or len(accounts) > 1):
        detail = "If the one provider fails, nobody can be told: there is no second provider, webhook or heartbeat."
        return Finding("alerts", Grade.FAIL, detail, fix)
    return Finding("alerts", Grade.OK, f"Alerts are {' and '.join(ways)}.")


def judge_phone(settings: Settings) -> Iterator[Finding]:
    if settings.is_live and settings.intake.emergency_phone in ("", SAMPLE_PHONE):
        detail = "A visitor who reports an emergency is given no real number to call."
        yield Finding("phone", Grade.WARN, detail, "Set intake.emergency_phone.")


def judge_alerts(firing: Iterable[Mapping[str, str]]) -> Iterator[Finding]:
    for alert in firing:
        if alert["alert"] in _RELAYED:
            check, fix = _RELAYED[alert["alert"]]
            yield Finding(check, Grade.FAIL, alert["message"], fix)
