"""Ways to verify and read a provider's webhook, which several kinds share."""

import hmac
from base64 import b64decode
from hashlib import sha256
from typing import Annotated, TypeVar

import msgspec
from pydantic import SecretStr, field_validator
from standardwebhooks.webhooks import EmptyWebhookSecretError, Webhook, WebhookVerificationError

from waybill.config.providers import ProviderSettings
from waybill.domain.feedback import (
    Callback,
    NoWebhookSecretError,
    UnreadableWebhookError,
    UnverifiedWebhookError,
)

T = TypeVar("T")
UnixTime = Annotated[float, msgspec.Meta(ge=0, le=10**10)]

WRONGLY_SIGNED = "The webhook is wrongly signed."
_CAUSES = {
    "Missing required headers": "The webhook is unsigned: it needs svix-id, svix-timestamp and svix-signature.",
    "Message timestamp too old": "The webhook is stale: it was signed over five minutes ago by this machine's clock.",
    "Message timestamp too new": "The webhook is dated over five minutes ahead of this machine's clock.",
}


class StandardWebhookSettings(ProviderSettings):
    """For a kind whose `webhook_secret` is that of the Standard Webhooks specification."""

    @field_validator("webhook_secret")
    @classmethod
    def _is_whsec(cls, secret: SecretStr) -> SecretStr:
        try:
            if secret:
                Webhook(secret.get_secret_value())
        except (ValueError, EmptyWebhookSecretError):
            raise ValueError("the webhook secret is not whsec_ and then base64; copy it again") from None
        return secret


def secret_of(settings: ProviderSettings) -> str:
    if not settings.webhook_secret:
        raise NoWebhookSecretError("webhook_secret")
    return settings.webhook_secret.get_secret_value()


def verify_standard_webhook(settings: ProviderSettings, callback: Callback) -> str:
    """Gives the webhook's id."""
    signed = {name.replace("svix-", "webhook-"): value for name, value in callback.headers.items()}
    try:
        Webhook(secret_of(settings)).verify(callback.body, signed, json_parse=False)
    except (WebhookVerificationError, UnicodeEncodeError) as error:
        raise UnverifiedWebhookError(_CAUSES.get(str(error), WRONGLY_SIGNED)) from None
    return signed["webhook-id"]


def verify_password(settings: ProviderSettings, callback: Callback) -> None:
    """For a provider that logs in with what its webhook's URL holds: `https://waybill:SECRET@HOST/...`."""
    secret = secret_of(settings).encode()
    try:
        login = b64decode(callback.headers.get("authorization", "").partition(" ")[2])
    except ValueError:
        login = b""
    if not hmac.compare_digest(login.partition(b":")[2], secret):
        raise UnverifiedWebhookError("The webhook must have webhook_secret as the password in its URL.")


def verify_equal(given: str, expected: str) -> None:
    if not hmac.compare_digest(given.encode(errors="replace"), expected.encode()):
        raise UnverifiedWebhookError(WRONGLY_SIGNED)


def decode(body: bytes | str, shape: type[T]) -> T:
    try:
        return msgspec.json.decode(body, type=shape)
    except (msgspec.DecodeError, UnicodeError, RecursionError):
        raise UnreadableWebhookError(
            "The webhook is not JSON in the shape that this provider sends."
        ) from None


def ref_of(*facts: object) -> str:
    """For an event with no id of its own: the same in each repeat, and it shows none of the facts."""
    return sha256(repr(facts).encode()).hexdigest()[:32]
