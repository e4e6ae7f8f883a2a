"""A provider's signed webhook, as events."""

from collections.abc import Mapping
from datetime import datetime
from typing import Annotated

import msgspec
from standardwebhooks.webhooks import Webhook, WebhookVerificationError

from waybill.config.providers import ProviderSettings
from waybill.domain.events import Feedback
from waybill.domain.headers import parse_mailbox
from waybill.domain.tokens import token
from waybill.errors import WaybillError

MAX_WEBHOOK_BYTES = 256 * 1024

_FEEDBACK = {
    "email.delivered": "delivered",
    "email.delivery_delayed": "delayed",
    "email.bounced": "bounced",
    "email.complained": "complained",
    "email.suppressed": "suppressed",
    "email.failed": "failed",
}
_CAUSES = {
    "Missing required headers": "is unsigned: it needs svix-id, svix-timestamp and svix-signature",
    "Message timestamp too old": "is stale: it was signed over five minutes ago by this machine's clock",
    "Message timestamp too new": "is dated over five minutes ahead of this machine's clock",
}


class WebhookError(WaybillError):
    """A webhook was refused. No message quotes its body."""


class NoWebhookSecretError(WebhookError):
    """The provider has no `webhook_secret`, so none of its webhooks can be trusted."""


class UnverifiedWebhookError(WebhookError):
    """It is unsigned, stale or wrongly signed."""


class UnreadableWebhookError(WebhookError):
    """It is too large, or is signed and not in the provider's shape."""


class _Tag(msgspec.Struct):
    name: str
    value: str


class _Email(msgspec.Struct):
    """Leaves out the subject and a bounce's message, which are content."""

    email_id: str = ""
    to: list[str] | str = []
    tags: dict[str, str] | list[_Tag] | None = None  # Resend returns a map of what was sent as a list

    @property
    def delivery_id(self) -> str:
        tags = {tag.name: tag.value for tag in self.tags} if isinstance(self.tags, list) else self.tags
        return (tags or {}).get("delivery_id", "")


class _Kind(msgspec.Struct):
    type: str


class _Report(msgspec.Struct):
    created_at: Annotated[datetime, msgspec.Meta(tz=True)]
    data: _Email


def read_feedback(
    provider_name: str, settings: ProviderSettings, headers: Mapping[str, str], body: bytes
) -> list[Feedback]:
    """Gives nothing for other kinds of event, and for mail that Waybill did not send."""
    ref = _verify(provider_name, settings, headers, body)
    try:
        feedback = _FEEDBACK.get(msgspec.json.decode(body, type=_Kind).type)
        if feedback is None:
            return []
        report = msgspec.json.decode(body, type=_Report)
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError):
        raise UnreadableWebhookError(
            "The webhook is signed, but is not JSON with `type`, `created_at` and `data`."
        ) from None
    email = report.data
    if not token(email.delivery_id):
        return []
    recipients = [email.to] if isinstance(email.to, str) else email.to
    return [
        Feedback(
            delivery_id=email.delivery_id,
            ref=ref,
            at=round(report.created_at.timestamp() * 1000),
            provider=provider_name,
            provider_message_id=token(email.email_id),
            feedback=feedback,
            recipients=tuple(filter(None, (parse_mailbox(recipient)[1] for recipient in recipients))),
        )
    ]


def _verify(provider_name: str, settings: ProviderSettings, headers: Mapping[str, str], body: bytes) -> str:
    """Gives the webhook's id, which its repeats share."""
    if not settings.webhook_secret:
        raise NoWebhookSecretError(
            f"Webhooks are refused until providers.{provider_name}.webhook_secret is set."
        )
    if len(body) > MAX_WEBHOOK_BYTES:
        raise UnreadableWebhookError(f"The webhook is larger than {MAX_WEBHOOK_BYTES // 1024} KB.")
    signed = {name.lower().replace("svix-", "webhook-"): value for name, value in headers.items()}
    try:
        Webhook(settings.webhook_secret.get_secret_value()).verify(body, signed, json_parse=False)
    except (WebhookVerificationError, UnicodeEncodeError) as error:
        raise UnverifiedWebhookError(f"The webhook {_CAUSES.get(str(error), 'is wrongly signed')}.") from None
    return signed["webhook-id"]
