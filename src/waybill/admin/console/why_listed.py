"""Why a form is in review, in quarantine or among the dead letters, in a sentence."""

from waybill.audit.wording import in_words, rule_in_words
from waybill.domain.events import OVER_RATE_LIMIT, SPAM_CHECK_UNAVAILABLE, State
from waybill.producers.endpoint import spam
from waybill.schemas.clickhouse import Row

_SPAM_CHECKS = {
    "honeypot": "It filled in the hidden field that people cannot see.",
    spam.FAILED: "It failed the spam check.",
    SPAM_CHECK_UNAVAILABLE: "The spam check could not judge it.",
    OVER_RATE_LIMIT: "Many forms came from its network address at once.",
}


def why_listed(row: Row) -> str:
    if row["state"] == State.QUARANTINED:
        return _SPAM_CHECKS.get(row["reason"], f"It was taken for spam ({row['reason']}).")
    if row["state"] == State.FAILED:
        return f"{in_words(row['reason']).capitalize()}."
    return f"It came here {rule_in_words(row['rule'])}."
