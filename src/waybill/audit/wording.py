"""Times, lengths of time and reasons, as people read them."""

from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_LAST_MS = 253_402_214_400_000  # the last day that a date can name
_UNITS = (("d", 86_400), ("h", 3_600), ("min", 60), ("s", 1))
_FIRST_REFUSAL = 300

_RULES = {
    "review:missing": "because it had no category",
    "review:unknown": "because no queue has its category",
    "review:contradictory": "because its categories belong to different queues",
    "forwarded": "by an operator",
    "disowned": "because its recipient said that it is not theirs",
    "escalation": "by escalation",
    "copy": "as a copy",
}
_REASONS = {
    "rate_limited": "the provider limits how fast mail may be sent",
    "daily_quota": "the provider's daily quota was spent",
    "monthly_quota": "the provider's monthly quota was spent",
    "account_fault": "the provider refused the account or its key",
    "provider_error": "the provider had a fault",
    "no_reply": "no usable answer came from the provider",
    "unreachable": "the provider could not be reached",
    "in_progress": "the provider was still working on the earlier try",
    "rejected": "the provider refused it",
    "attempts_exhausted": "the queue's limit of attempts was reached",
    "too_old": "the queue's time limit for retries was reached",
    "outcome_unknown": "it cannot be known whether the provider took it, so a person must decide",
    "key_reused": "its idempotency key had been used for a different form",
    "unknown_queue": "its queue does not exist",
    "unknown_template": "its template revision does not exist",
    "template_error": "its template could not be filled in",
    "lost": "the log was damaged and no longer holds what the visitor wrote",
    "quarantined": "it was in quarantine",
    "bounced": "it bounced",
    "suppressed": "it was withheld, because the address is suppressed",
    "failed": "the provider accepted it, and later gave up",
    "recipient_refused": "the mail server refused one of its recipients",
    "paused": "the queue was paused",
    "draining": "the queue was catching up at a set rate after a pause",
    "scheduled": "it was scheduled for later",
    "queued": "it was waiting its turn",
    "no_worker": "no worker was running, or none could reach Kafka",
}


def in_words(reason: str) -> str:
    return _REASONS.get(reason, reason.replace("_", " "))


def reply_in_words(status: int, error_name: str) -> str:
    """Of a refusal. A batch can succeed while one email in it is refused, and that 200 would mislead."""
    return f"{status if status >= _FIRST_REFUSAL else ''} {error_name}".strip()


def percent(met: int, missed: int) -> str:
    """Rounded down, so that a miss never shows as 100%."""
    return f"{met * 1_000 // (met + missed) / 10:g}%" if met or missed else "–"


def rule_in_words(rule: str) -> str:
    """To follow "it was given to a queue"."""
    chosen, *diversions = rule.split(";diverted-from:")
    kind, _, name = chosen.partition(":")
    words = {"rule": f"by the rule {name}", "category": f"by its category, {name}"}.get(kind)
    diverted = "".join(f", diverted from {queue}" for queue in diversions)
    return (words or _RULES.get(chosen, f"by the rule {chosen}")) + diverted


def iso(at: int) -> str:
    moment = _EPOCH + timedelta(milliseconds=min(max(at, 0), _LAST_MS))
    return moment.isoformat(timespec="milliseconds").replace("+00:00", "Z")


def iso_or_none(at: int) -> str | None:
    return iso(at) if at else None


def wall_clock(moment: str | None, zone: str) -> str | None:
    """With no offset, since a spreadsheet takes a time that has one for text."""
    return moment and datetime.fromisoformat(moment).astimezone(ZoneInfo(zone)).isoformat(" ")[:19]


def milliseconds(moment: datetime) -> int:
    return (moment - _EPOCH) // timedelta(milliseconds=1)


def length(ms: float) -> str:
    """To two units, as in `3 h 20 min`."""
    if ms < 1_000:
        return f"{ms:.0f} ms"
    if ms < 60_000:
        return f"{round(ms / 1_000, 1):g} s"
    rest = round(ms / 1_000)
    parts: list[str] = []
    for unit, size in _UNITS:
        count, rest = divmod(rest, size)
        if count or parts:
            parts.append(f"{count} {unit}" if count else "")
    return " ".join(parts[:2]).strip()
