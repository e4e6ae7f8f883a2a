"""`[clickhouse]`"""

from pydantic import Field, SecretStr

from waybill.config.secret_url import SecretUrl
from waybill.config.values import Duration, Section


class ClickHouseSettings(Section):
    url: SecretUrl = SecretStr("")
    """`http[s]://user:password@host:port/database`. Without it, the engine runs inside `admin`."""
    sql_timeout: Duration = Field(default=30_000, ge=100)
    """How long one query of `waybill sql` may run."""
    sql_memory_mb: int = Field(default=512, ge=16)
    """How much memory one query of `waybill sql` may use."""
