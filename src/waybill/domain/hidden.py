"""Fields that steer a form or guard it, which staff do not see."""

from waybill.domain.spelling import fold

HONEYPOT = "_gotcha"
TOKEN_FIELDS = ("cf-turnstile-response", "h-captcha-response", "g-recaptcha-response")

HIDDEN = frozenset(
    fold(name)
    for name in (
        *(HONEYPOT, "_subject", "_next", "_cc", "_format", "_language", "_charset_"),
        *(*TOKEN_FIELDS, "csrfmiddlewaretoken", "csrf_token"),
    )
)
UNSEARCHED = HIDDEN - {"_subject"}
"""A long random token holds almost any short keyword, sooner or later."""
