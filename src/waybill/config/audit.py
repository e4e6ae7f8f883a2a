"""`[clickhouse]`"""

from pydantic import SecretStr

from waybill.config.values import Section


class ClickHouseSettings(Section):
    url: SecretStr = SecretStr("")
    """`http[s]://user:password@host:port/database`. Without it, the engine runs inside `admin`."""
