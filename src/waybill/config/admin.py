"""`[admin]` and `[alerts]`"""

from pydantic import SecretStr

from waybill.config.values import Listen, Section


class AdminSettings(Section):
    listen: Listen = "127.0.0.1:8081"
    """Where the API, the metrics and the console are served."""
    token: SecretStr = SecretStr("")
    """The operator's token. Without it, one is generated into `data_dir`."""


class AlertSettings(Section):
    webhook_url: SecretStr = SecretStr("")
    """Called, in Slack's format, when an alert fires and when it clears."""
