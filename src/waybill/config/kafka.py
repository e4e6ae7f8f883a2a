"""`[kafka]`"""

import re
from pathlib import Path
from typing import Literal, Self
from urllib.parse import urlsplit

from pydantic import Field, SecretStr, field_validator, model_validator

from waybill.config.values import Duration, Section, split_listen

_LOOPBACK = ("127.0.0.1", "localhost")


class KafkaSettings(Section):
    bootstrap_servers: str | list[str] = ""
    """`host:port` of one or more brokers. Without it, `waybill up` runs a broker itself."""
    listen: str = ""
    """The embedded broker's loopback `host:port`, for other programs. `username` and `password` are its login."""
    partitions: int | None = Field(default=None, ge=1, le=256)
    """Partitions (shards) in each topic, fixed once it is made: 2 if embedded, otherwise 4."""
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
    sasl_mechanism: Literal["PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512", "OAUTHBEARER"] = "PLAIN"
    """Used when there is a `username`."""
    username: str = ""
    """The SASL user. With OAUTHBEARER, the client id."""
    password: SecretStr = SecretStr("")
    """The SASL password. With OAUTHBEARER, the client secret."""
    oauth_token_url: str = ""
    """With OAUTHBEARER: the identity provider's token endpoint, for the client credentials grant."""
    oauth_scope: str = ""
    """The scope to ask it for."""
    oauth_extensions: dict[str, str] = {}
    """SASL extensions that go with the token, such as Confluent Cloud's `logicalCluster`."""
    segment_age: Duration = 3_600_000
    """How long a topic writes to one file. Deleted content leaves the disk within three times this."""
    maven_url: str = "https://repo.maven.apache.org/maven2"
    """Where the embedded broker's jars are fetched from, once."""

    @field_validator("listen")
    @classmethod
    def _on_loopback(cls, listen: str) -> str:
        if listen and (split_listen(listen)[0] not in _LOOPBACK or not split_listen(listen)[1]):
            raise ValueError(
                "the embedded broker has no TLS, so give it a port on loopback, like 127.0.0.1:9092"
            )
        return listen

    @field_validator("oauth_token_url")
    @classmethod
    def _encrypted(cls, url: str) -> str:
        parts = urlsplit(url)
        is_local = parts.scheme == "http" and parts.hostname in _LOOPBACK
        if url and not (is_local or (parts.scheme == "https" and parts.hostname)):
            raise ValueError("the client secret is sent there, so it must start with https://")
        return url

    @model_validator(mode="after")
    def _has_a_whole_login(self) -> Self:
        if self.listen and self.bootstrap_servers:
            raise ValueError("listen is for the embedded broker, so leave out either it or bootstrap_servers")
        if self.listen and not re.fullmatch(r"[A-Za-z0-9._-]*", self.username):
            raise ValueError("the embedded broker's username may have only letters, digits, '.', '_' and '-'")
        is_oauth = self.sasl_mechanism == "OAUTHBEARER"
        if (is_oauth or self.oauth_token_url) and not (is_oauth and self.oauth_token_url and self.username):
            raise ValueError(
                'OAuth needs all of sasl_mechanism = "OAUTHBEARER", oauth_token_url and username'
            )
        return self
