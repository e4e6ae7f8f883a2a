"""The reply table of SMTP, as a pure function.

Servers rule on the account at any command, with the code of a bad recipient or of spam, so only the words tell
them apart. No list of words is complete: the worker also holds a provider that refuses different emails alike.
"""

import re
from collections.abc import Callable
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


def _any_of(*patterns: str) -> Callable[[str], object]:
    return re.compile("|".join(patterns), re.IGNORECASE).search


_LOGIN_CODES = (530, 534, 535, 538)
_NO_SUCH_MAILBOX = frozenset({"5.1.1", "5.1.2", "5.1.3", "5.1.6", "5.1.10", "5.2.1"})
"""The enhanced status codes (RFC 3463 and 7505) with which a server refuses an address for good."""
_MAX_WORDS_LENGTH = 1_000
_ADDRESS = re.compile(r"\S*@\S+")
_enhanced_code = re.compile(r"[245]\.[0-9]{1,3}\.[0-9]{1,3}(?![0-9.])").match

_refuses_to_relay = _any_of(
    r"relay(ing)? (access )?(is )?(denied|not (permitted|allowed))|(unable|not permitted) to relay"
)
_refuses_our_name = _any_of(r"\b(helo|ehlo)\b")
_blames_the_account = _any_of(
    r"^[45]\.1\.[78] |^5\.7\.(57|60|50[1-3]|705|708|750) |^5\.2\.252 ",
    r"sender (address rejected|verify failed)|(client host|helo command) rejected",
    r"(domain|address) is not verified|verified sender|sender signature|authentication (is )?required",
    r"SendAsDenied|Submission\.Exception:(QuotaExceeded|OutboundSpam|AccountDisabled)",
    r"domain \S+ is not allowed to send|sending (is |has been )?(paused|disabled|suspended)",
    r"your (\w+ )?account (is|has been) (\w+ )?(suspended|disabled|locked|blocked|paused|closed|not)",
)
# In answer to a recipient, these are about that recipient.
_may_blame_the_account = _any_of(
    r"^5\.7\.2[3-7] |access denied|(not |un)authori[sz]ed|not (allowed|permitted) to send|unverified",
    r"account\b.{0,30}(suspended|disabled|locked|blocked|paused|inactive|on hold|not activated|under review)",
    r"(from address|sender)\b.{0,40}(not (allowed|valid|verified|match)|denied|rejected|blocked|banned)",
    r"(invalid|unknown|banned) (sender|from|api key)|api key\b.{0,20}(invalid|revoked|restricted)",
)
_blames_the_content = _any_of(r"^5\.(3\.4|2\.3) |attachment|virus|content|\bsize\b|too (large|big)")
_blames_the_mailbox = _any_of(
    r"^[45]\.2\.[0-2] |^[45]\.1\.(1|10) |mailbox|gr[ae]y-?list",
    r"user unknown|(unknown|no such) (user|recipient)",
)
_LIMIT = r"(quota|limit|allowance)"
_blames_the_month = _any_of(rf"monthly [a-z ]{{0,30}}{_LIMIT}|{_LIMIT}.{{0,40}}(per|this|the) month")
_blames_the_day = _any_of(
    rf"daily [a-z ]{{0,30}}{_LIMIT}|{_LIMIT}.{{0,40}}(per day|today|24 hours)|(emails|messages) per day",
    r"^5\.4\.5 |SubmissionQuotaExceeded|credits exceeded|(not enough|insufficient|out of) credits",
    r"(sending|sender|relay) quota",
)
_names_the_sending = _any_of(r"send|relay|\byour\b|credits|per day")
_blames_the_rate = _any_of(
    r"rate ?-?limit|\brate\b.{0,60}exceeded|(unusual|excessive) rate|throttl|too (fast|quickly)",
    r"too (many|much) (\w+ )?(requests|messages|e?mails?|connections|sessions)",
    r"(connections?|thread|hourly( \w+)?) limit|(emails|messages) per (second|minute|hour)",
)
_refuses_passwords = _any_of(
    r"(basic authentication|SmtpClientAuthentication) is disabled|security defaults policy",
    r"did not meet the criteria",
)
_wants_an_app_password = _any_of(r"application-specific password")


def classify(stage: Stage, code: int, text: str) -> Refusal:
    """For a reply other than the one that lets the exchange go on."""
    if not 400 <= code < 600:
        in_doubt = stage is Stage.FINAL_DOT
        reason = Reason.NO_REPLY if in_doubt else Reason.UNREACHABLE
        return Refusal(reason=reason, error_name="unreadable_reply", in_doubt=in_doubt)
    words, enhanced = _words(text), _enhanced_code(text)
    reason = _limit(stage, words) or _fault(stage, code, words)
    may_be_the_email = (
        reason is Reason.ACCOUNT_FAULT and stage is Stage.RECIPIENT and _refuses_to_relay(words)
    )
    if reason is Reason.REJECTED and stage is not Stage.RECIPIENT and _hints_at_the_account(words):
        reason, may_be_the_email = Reason.ACCOUNT_FAULT, True
    of_this_email = reason in (Reason.PROVIDER_ERROR, Reason.REJECTED)
    return Refusal(
        reason=reason,
        status=code,
        error_name=enhanced[0] if enhanced else "",
        one_mailbox=of_this_email and stage is Stage.RECIPIENT and bool(_blames_the_mailbox(words)),
        may_be_the_email=bool(may_be_the_email),
        may_be_the_files=of_this_email and stage is not Stage.RECIPIENT and code in (452, 552),
    )


def is_unknown_address(refusal: Refusal) -> bool:
    return refusal.reason is Reason.REJECTED and refusal.error_name in _NO_SUCH_MAILBOX


def advice(text: str, ehlo_name: str) -> str:
    """For a reply whose cure is not the usual one. It quotes none of the reply."""
    words = _words(text)
    if _refuses_passwords(words):
        return (
            "Microsoft 365 has turned password logins off for this mailbox. "
            'Use kind = "microsoft", which logs in with OAuth, or have its administrator allow SMTP AUTH'
        )
    if _wants_an_app_password(words):
        return "Set password to an app password, made in the account's security settings"
    if _refuses_our_name(words):
        return f"It does not accept the EHLO name {ehlo_name}. Set ehlo_name to one that it does"
    return ""


def _words(text: str) -> str:
    """A reply can quote an address, and `quota@example.com` says nothing about a quota."""
    return " ".join(_ADDRESS.sub("", text[:_MAX_WORDS_LENGTH]).split()) + " "


def _limit(stage: Stage, words: str) -> Reason | None:
    """A recipient has limits of its own."""
    to_recipient = stage is Stage.RECIPIENT
    if to_recipient and _blames_the_mailbox(words):
        return None
    if not to_recipient or _names_the_sending(words):
        if _blames_the_month(words):
            return Reason.MONTHLY_QUOTA
        if _blames_the_day(words):
            return Reason.DAILY_QUOTA
    return Reason.RATE_LIMITED if _blames_the_rate(words) else None


def _fault(stage: Stage, code: int, words: str) -> Reason:
    temporary = code < 500
    if code in _LOGIN_CODES or _blames_the_account(words) or _refuses_to_relay(words):
        return Reason.ACCOUNT_FAULT
    if code == 421 or (temporary and stage is Stage.OPENING):
        return Reason.UNREACHABLE
    if temporary:
        return Reason.PROVIDER_ERROR
    if stage is Stage.OPENING or (stage is Stage.SENDER and code != 552):  # 552 answers the declared size
        return Reason.ACCOUNT_FAULT
    return Reason.REJECTED


def _hints_at_the_account(words: str) -> bool:
    return bool(_may_blame_the_account(words)) and not _blames_the_content(words)
