"""`[admin]` and `[alerts]`"""

from urllib.parse import urlsplit

from pydantic import Field, SecretStr, field_validator

from waybill.config.values import Address, Listen, PositiveDuration, Section, Several


class AdminSettings(Section):
    listen: Listen = "127.0.0.1:8081"
    """Where the API, the metrics and the console are served, and where commands look for them."""
    token: SecretStr = SecretStr("")
    """The main operator's token. Without it, one is generated into `data_dir/admin-token`."""


class AlertSettings(Section):
    to: Several[Address] = []
    """Who is mailed alerts. By default the review queue's recipients, unless a webhook works. `[]` is nobody."""
    daily_limit: int = Field(default=20, ge=1)
    """The most emails of alerts in any 24 hours."""
    webhook_url: SecretStr = SecretStr("")
    """Called, in Slack's format, when an alert fires and when it clears."""
    heartbeat_url: SecretStr = SecretStr("")
    """Fetched while all is well, every sixth `interval`, for a monitor that notices silence."""
    interval: PositiveDuration = 10_000
    """How often alerts are evaluated."""

    def recipients(self, reviewers: list[str], webhook_fails: bool = False) -> list[str]:
        if "to" in self.model_fields_set:
            return self.to
        return reviewers if webhook_fails or not self.webhook_url else []

    @field_validator("webhook_url", "heartbeat_url")
    @classmethod
    def _is_http(cls, url: SecretStr) -> SecretStr:
        text = url.get_secret_value().strip()
        parts = urlsplit(text)
        if text and not (parts.scheme in ("http", "https") and parts.hostname and text.isprintable()):
            raise ValueError("it must be a URL that starts with https:// or http://")
        return SecretStr(text)
