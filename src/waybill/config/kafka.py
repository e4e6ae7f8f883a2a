"""`[kafka]`"""

from pathlib import Path
from typing import Literal

from pydantic import Field, SecretStr

from waybill.config.values import Duration, Section


class KafkaSettings(Section):
    bootstrap_servers: str | list[str] = ""
    """`host:port` of one or more brokers. Without it, `waybill up` runs a broker itself."""
    partitions: int | None = Field(default=None, ge=1, le=256)
    """The number of shards, fixed when the topics are made: 2 if embedded, otherwise 4."""
    topic_prefix: str = Field(default="waybill.", pattern=r"^[A-Za-z0-9._-]{0,100}$")
    """Starts the name of every topic, the consumer group and the transactional ids."""
    tls: bool = False
    """Connect over TLS, and verify the brokers' certificates."""
    ca_file: Path | None = None
    """The authority to trust in place of the system's. Implies `tls`."""
    cert_file: Path | None = None
    """A client certificate, with `key_file`."""
    key_file: Path | None = None
    """The client certificate's key."""
    sasl_mechanism: Literal["PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512"] = "PLAIN"
    """Used when there is a `username`."""
    username: str = ""
    """The SASL user."""
    password: SecretStr = SecretStr("")
    """The SASL password."""
    segment_age: Duration = 3_600_000
    """How long a topic writes to one file. Deleted content leaves the disk within three times this."""
    maven_url: str = "https://repo.maven.apache.org/maven2"
    """Where the embedded broker's jars are fetched from, once."""
