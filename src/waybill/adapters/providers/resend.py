"""Resend."""

from waybill.adapters.providers.api_replies import Dialect
from waybill.domain.events import Reason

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
