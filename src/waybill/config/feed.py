"""`[feed]`"""

from typing import Literal

from pydantic import Field, SecretStr

from waybill.config.secret_url import SecretUrl
from waybill.config.values import Section
from waybill.schemas import topics


class FeedSettings(Section):
    topic: str = Field(default="", pattern=r"^[A-Za-z0-9._-]{0,249}$")
    """Turns the feed on: a record for each delivery event goes to this topic. It takes no prefix."""
    start: Literal["beginning", "now"] = "beginning"
    """Where a feed that has published nothing to this topic starts: with all of history, or with new events."""
    schema_registry_url: SecretUrl = SecretStr("")
    """A Schema Registry, with any login as `https://KEY:SECRET@host`. Records then have Confluent's framing."""

    def is_internal(self, prefix: str) -> bool:
        """Whether `topic` is one of Waybill's own, which records of the feed would damage."""
        name = self.topic.removeprefix(prefix)
        own = [topics.FEED, topics.SENDER_KEYS, *topics.everything([name.partition(".")[2]])]
        return self.topic.startswith(prefix) and name in own
