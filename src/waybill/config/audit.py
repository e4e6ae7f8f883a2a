"""`[clickhouse]`"""

from urllib.parse import urlsplit

from pydantic import Field, SecretStr, field_validator

from waybill.config.values import Duration, Section


class ClickHouseSettings(Section):
    url: SecretStr = SecretStr("")
    """`http[s]://user:password@host:port/database`. Without it, the engine runs inside `admin`."""
    sql_timeout: Duration = Field(default=30_000, ge=100)
    """How long one query of `waybill sql` may run."""
    sql_memory_mb: int = Field(default=512, ge=16)
    """How much memory one query of `waybill sql` may use."""

    @field_validator("url")
    @classmethod
    def _is_http(cls, url: SecretStr) -> SecretStr:
        try:
            parts = urlsplit(url.get_secret_value())
            usable = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
        except ValueError:  # its text can quote part of a password
            usable = False
        if url and not usable:
            raise ValueError(
                "write it like http://user:password@host:8123/database, and percent-encode the password"
            )
        return url
