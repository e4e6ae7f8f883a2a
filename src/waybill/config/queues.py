"""`[queues.NAME]` and `[retry]`"""

import re
from typing import Annotated

from pydantic import Field, ValidatorFunctionWrapHandler, WrapValidator

from waybill.config.values import Address, Name, PositiveDuration, Section, Several

MAX_COPIES = 10

is_phone_number = re.compile(r"\+[1-9][0-9]{6,14}").fullmatch


def _phone_or_address(given: object, as_address: ValidatorFunctionWrapHandler) -> object:
    number = re.sub(r"[ ()-]", "", given) if isinstance(given, str) else ""
    return number if is_phone_number(number) else as_address(given)


Recipient = Annotated[Address, WrapValidator(_phone_or_address)]


class QueueSettings(Section):
    owner: str = Field(min_length=1)
    """The team that answers for this queue."""
    to: Several[Recipient] = Field(default=[], max_length=50)
    """Staff addresses, or for SMS numbers like `+447700900123`. A webhook's or a sender's queue needs none."""
    categories: Several[str] = []
    """Category values that come here, besides the queue's own name."""
    template: Name = "default"
    """The template's name."""
    priority: int = Field(default=3, ge=0)
    """Lower goes first. 0 is for emergencies, and is the default of a queue named `emergency`."""
    objective: PositiveDuration = 14_400_000
    """Alert when work cannot go out within this. Backoff stops growing at an eighth of it."""
    max_attempts: int = Field(default=20, ge=1)
    """Attempts before it fails. Tries during a hold, or added to meet a short `objective`, do not count."""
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
    copy_to: Several[str] = Field(default=[], max_length=MAX_COPIES)
    """Queues that get a linked copy of each form at once, such as a pager's."""
    acknowledge_within: PositiveDuration | None = None
    """How long a form may go unacknowledged. In an escalation, the default is the previous queue's."""
    escalate_to: str = ""
    """The queue that gets a form which is unacknowledged, bounces or fails. Without one, an alert fires."""
    content_retention: PositiveDuration | None = None
    """In place of the top-level setting."""
    promise: str = Field(default="", max_length=500)
    """A sentence for the visitor's receipt, such as how soon you will reply."""


class RetrySettings(Section):
    base_delay: PositiveDuration = 1_000
    """The longest first backoff. It doubles with each attempt."""
    max_delay: PositiveDuration = 1_800_000
    """The longest backoff. It also caps `Retry-After`."""
