"""The reply table of SMTP, as a pure function."""

import re
from enum import Enum, auto

from waybill.domain.events import Reason
from waybill.domain.replies import Refusal


class Stage(Enum):
    """What a reply answers."""

    OPENING = auto()  # the greeting, EHLO, STARTTLS and AUTH
    SENDER = auto()
    RECIPIENT = auto()
    MESSAGE = auto()  # DATA, and the text up to its final dot
    FINAL_DOT = auto()


_LOGIN_CODES = (530, 534, 535, 538)
_enhanced_code = re.compile(r"[245]\.[0-9]{1,3}\.[0-9]{1,3}(?![0-9.])").match

_NO_RELAY = r"relay(ing)? (access )?(is )?(denied|not (permitted|allowed))|(unable|not permitted) to relay"

# Servers put off their ruling on the sender until RCPT or later, and then give it the code of a bad
# recipient or of spam. Only the words tell them apart.
_blames_the_account = re.compile(
    r"^[45]\.1\.[78] |^5\.7\.60 "
    rf"|{_NO_RELAY}"
    r"|sender (address rejected|verify failed)|(client host|helo command) rejected"
    r"|(domain|address) is not verified|authentication (is )?required",
    re.IGNORECASE,
).search
_refuses_to_relay = re.compile(_NO_RELAY, re.IGNORECASE).search
_blames_the_mailbox = re.compile(r"^4\.2\.|^4\.1\.1 |mailbox|gr[ae]y-?list", re.IGNORECASE).search
_blames_the_quota = re.compile(r"daily [a-z ]{0,30}(quota|limit)", re.IGNORECASE).search
_blames_the_rate = re.compile(r"rate (limit|exceeded)|too many (requests|messages)", re.IGNORECASE).search


def classify(stage: Stage, code: int, text: str) -> Refusal:
    """For a reply other than the one that lets the exchange go on."""
    if not 400 <= code < 600:
        in_doubt = stage is Stage.FINAL_DOT
        reason = Reason.NO_REPLY if in_doubt else Reason.UNREACHABLE
        return Refusal(reason=reason, error_name="unreadable_reply", in_doubt=in_doubt)
    enhanced, reason = _enhanced_code(text), _reason(stage, code, text)
    to_recipient = stage is Stage.RECIPIENT
    return Refusal(
        reason=reason,
        status=code,
        error_name=enhanced[0] if enhanced else "",
        one_mailbox=to_recipient and reason is Reason.PROVIDER_ERROR and bool(_blames_the_mailbox(text)),
        may_be_the_email=to_recipient and reason is Reason.ACCOUNT_FAULT and bool(_refuses_to_relay(text)),
    )


def _reason(stage: Stage, code: int, text: str) -> Reason:
    temporary = code < 500
    if stage is not Stage.RECIPIENT and _blames_the_quota(text):  # there it is one mailbox's quota
        return Reason.DAILY_QUOTA
    if code == 421 or (temporary and stage is Stage.OPENING):
        return Reason.UNREACHABLE
    if code in _LOGIN_CODES or stage is Stage.OPENING or _blames_the_account(text):
        return Reason.ACCOUNT_FAULT
    if temporary:
        throttled = stage is not Stage.RECIPIENT and _blames_the_rate(text)
        return Reason.RATE_LIMITED if throttled else Reason.PROVIDER_ERROR
    if stage is Stage.SENDER and code != 552:  # 552 answers the declared size
        return Reason.ACCOUNT_FAULT
    return Reason.REJECTED
