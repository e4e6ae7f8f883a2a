"""`[queues.NAME]` and `[retry]`"""

from pydantic import Field

from waybill.config.values import Address, Name, PositiveDuration, Section, Several


class QueueSettings(Section):
    owner: str = Field(min_length=1)
    """The team that answers for this queue."""
    to: Several[Address] = Field(min_length=1, max_length=50)
    """Staff recipients."""
    categories: Several[str] = []
    """Category values that come here, besides the queue's own name."""
    template: Name = "default"
    """The template's name."""
    priority: int = Field(default=3, ge=0)
    """Lower goes first. 0 is for emergencies, and is the default of a queue named `emergency`."""
    objective: PositiveDuration = 14_400_000
    """Alert when work cannot go out within this. Backoff stops growing at an eighth of it."""
    max_attempts: int = Field(default=20, ge=1)
    """Attempts before a dead letter. Probes, an account's faults and a short `objective`'s extra tries do not count."""
    max_age: PositiveDuration = 86_400_000
    """How long to go on retrying, from the first attempt or the end of the last pause or hold."""
    provider: str = ""
    """The provider that sends it. The default is `main`, or else the first one."""
    fallback: str = ""
    """A provider to use while that one is held or unreachable."""
    prefer_duplicate: bool = False
    """With a provider that has no keys, send again after a lost reply instead of asking a person."""
    divert_to: str = ""
    """Send new work to this other queue. What is already here stays."""


class RetrySettings(Section):
    base_delay: PositiveDuration = 1_000
    """The longest first backoff. It doubles with each attempt."""
    max_delay: PositiveDuration = 1_800_000
    """The longest backoff. It also caps `Retry-After`."""
