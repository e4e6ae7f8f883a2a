"""iresendly. Its one 409 means "still running" or "another body"; a request's bytes are frozen, so it
is the first."""

from functools import partial

from waybill.adapters.providers import api
from waybill.adapters.providers.api_replies import Dialect
from waybill.adapters.providers.feedback import StandardWebhookSettings
from waybill.domain.events import Reason


class Settings(StandardWebhookSettings):
    defaults = {"url": "https://api.iresendly.com"}


DIALECT = Dialect(
    reasons={
        "daily_quota_exceeded": Reason.DAILY_QUOTA,
        "monthly_quota_exceeded": Reason.MONTHLY_QUOTA,
        "invalid_from_address": Reason.ACCOUNT_FAULT,
    },
    forgotten=frozenset({429}),
    request_id_header="x-request-id",
)
Provider = partial(api.ApiProvider, DIALECT)
read_feedback = api.read_feedback
