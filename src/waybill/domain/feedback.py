"""A provider's later word on what it accepted: the webhook as it came, and what it reports."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from waybill.errors import WaybillError


class Callback(NamedTuple):
    headers: Mapping[str, str]  # names in lower case
    body: bytes
    query: str = ""


class Report(NamedTuple):
    """In the provider's own texts, none of which is trusted to be free of content."""

    delivery_id: str  # empty for mail that Waybill did not send
    ref: str  # the same in each repeat of the webhook
    at_s: float
    message_id: str
    feedback: str
    recipients: Sequence[str]


class WebhookError(WaybillError):
    """A webhook was refused. No message quotes its body."""


class NoWebhookSecretError(WebhookError):
    """The provider has no `webhook_secret`, so none of its webhooks can be trusted."""


class UnverifiedWebhookError(WebhookError):
    """It is unsigned, stale or wrongly signed."""


class UnreadableWebhookError(WebhookError):
    """It is too large, or is signed and not in the provider's shape."""
