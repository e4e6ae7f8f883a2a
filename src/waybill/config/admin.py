"""`[admin]` and `[alerts]`"""

from urllib.parse import urlsplit

from pydantic import SecretStr, field_validator

from waybill.config.values import Listen, PositiveDuration, Section


class AdminSettings(Section):
    listen: Listen = "127.0.0.1:8081"
    """Where the API, the metrics and the console are served, and where commands look for them."""
    token: SecretStr = SecretStr("")
    """The main operator's token. Without it, one is generated into `data_dir/admin-token`."""


class AlertSettings(Section):
    webhook_url: SecretStr = SecretStr("")
    """Called, in Slack's format, when an alert fires and when it clears."""
    interval: PositiveDuration = 10_000
    """How often alerts are evaluated."""

    @field_validator("webhook_url")
    @classmethod
    def _is_http(cls, url: SecretStr) -> SecretStr:
        text = url.get_secret_value().strip()
        parts = urlsplit(text)
        if text and not (parts.scheme in ("http", "https") and parts.hostname and text.isprintable()):
            raise ValueError("it must be a URL that starts with https:// or http://")
        return SecretStr(text)
