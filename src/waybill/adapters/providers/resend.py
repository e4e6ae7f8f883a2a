"""Resend."""

from functools import partial

from waybill.adapters.providers import api
from waybill.adapters.providers.api_replies import Dialect
from waybill.adapters.providers.feedback import StandardWebhookSettings
from waybill.domain.events import Reason


class Settings(StandardWebhookSettings):
    defaults = {"url": "https://api.resend.com"}
    dkim_selectors = ("resend",)


DIALECT = Dialect(
    reasons={
        "daily_quota_exceeded": Reason.DAILY_QUOTA,
        "monthly_quota_exceeded": Reason.MONTHLY_QUOTA,
        "invalid_from_address": Reason.ACCOUNT_FAULT,
        # The key was used for other bytes, which probably went.
        "invalid_idempotent_request": Reason.OUTCOME_UNKNOWN,
    },
    forgotten=frozenset({401, 403, 429}),
    request_id_header="cf-ray",  # it has no request id of its own
    used_today_header="x-resend-daily-quota",
)
Provider = partial(api.ApiProvider, DIALECT)
read_feedback = api.read_feedback
