"""`[providers.NAME]`"""

from typing import Literal

from pydantic import Field, SecretStr

from waybill.config.values import Duration, Section


class ProviderSettings(Section):
    kind: Literal["iresendly", "resend", "smtp"] = "iresendly"
    """The protocol."""
    url: str = ""
    """The API's base URL, or `smtp://` or `smtps://` and a host."""
    sender: str
    """The From of every email."""
    api_key: SecretStr = SecretStr("")
    """Best given in the environment."""
    timeout: Duration = 15_000
    """The longest that one request may take, from connecting to the reply's last byte."""
    leave_to_others: float = Field(default=0, ge=0, lt=1)
    """The fraction of the account's rate limit to leave unused, for other programs."""
    daily_quota: int = Field(default=0, ge=0)
    """The plan's emails a day. Needed only for `daily_reserve`."""
    daily_reserve: int = Field(default=0, ge=0)
    """The last emails of `daily_quota`, which only emergencies may use."""
