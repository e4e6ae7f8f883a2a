"""A provider's webhook, as events and suppressions. Each kind's own file verifies and reads it."""

from collections.abc import Container, Iterable, Mapping

from msgspec.structs import replace

from waybill.config.providers import ProviderSettings, module_of
from waybill.domain.control import ControlState, Suppression
from waybill.domain.events import Feedback
from waybill.domain.feedback import (
    Callback,
    NoWebhookSecretError,
    Report,
    UnreadableWebhookError,
    WebhookError,
)
from waybill.domain.headers import parse_mailbox
from waybill.domain.suppression import for_the_audit, suppress
from waybill.domain.tokens import token

MAX_WEBHOOK_BYTES = 1024 * 1024  # SendGrid gathers events into 768 kB


def read_feedback(
    provider_name: str, settings: ProviderSettings, headers: Mapping[str, str], body: bytes, query: str = ""
) -> list[Feedback]:
    """Gives nothing for other kinds of event, and for mail that Waybill did not send."""
    read = getattr(module_of(settings.kind), "read_feedback", None)
    if read is None:
        raise WebhookError(f'A provider of kind "{settings.kind}" gives no feedback.')
    if len(body) > MAX_WEBHOOK_BYTES:
        raise UnreadableWebhookError(f"The webhook is larger than {MAX_WEBHOOK_BYTES // 1024} KiB.")
    try:
        reports = read(
            settings, Callback({name.lower(): value for name, value in headers.items()}, body, query)
        )
    except NoWebhookSecretError as missing:
        raise NoWebhookSecretError(
            f"Webhooks are refused until providers.{provider_name}.{missing} is set."
        ) from None
    return [_event(provider_name, report) for report in reports if token(report.delivery_id)]


def _event(provider: str, report: Report) -> Feedback:
    return Feedback(
        delivery_id=report.delivery_id,
        ref=report.ref,
        at=round(report.at_s * 1000),
        provider=provider,
        provider_message_id=token(report.message_id),
        feedback=report.feedback,
        recipients=tuple(filter(None, (parse_mailbox(each)[1] for each in report.recipients))),
    )


def without_outside_addresses(events: Iterable[Feedback], staff: Container[str]) -> list[Feedback]:
    """As the audit may hold them."""
    return [replace(event, recipients=for_the_audit(event.recipients, staff)) for event in events]


def suppressions(events: Iterable[Feedback], state: ControlState, staff: Container[str]) -> list[Suppression]:
    """A report that lists several recipients does not say which of them it is about."""
    return [
        entry
        for event in events
        if event.feedback in ("bounced", "complained") and len(event.recipients) == 1
        for entry in suppress(
            state, staff, event.recipients, reason=event.feedback, delivery_id=event.delivery_id, at=event.at
        )
    ]
