"""iresendly. Its one 409 means "still running" or "another body"; a request's bytes are frozen, so it
is the first."""

from waybill.adapters.providers.api_replies import Dialect
from waybill.domain.events import Reason

DIALECT = Dialect(
    reasons={
        "daily_quota_exceeded": Reason.DAILY_QUOTA,
        "monthly_quota_exceeded": Reason.MONTHLY_QUOTA,
        "invalid_from_address": Reason.ACCOUNT_FAULT,
    },
    forgotten=frozenset({429}),
    request_id_header="x-request-id",
)
