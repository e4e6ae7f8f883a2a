"""How long to wait before the next attempt."""

from datetime import UTC
from email.utils import parsedate_to_datetime
from enum import StrEnum
from typing import NamedTuple

from waybill.domain.replies import Refusal

_FLOOR_MS = 100
LONGEST_SPREAD_MS = 5_000
_SHARE_OF_OBJECTIVE = 8
_LEAST_CAP_MS = 1_000
_HONOURED_ON = (429, 503)


class DelaySource(StrEnum):
    RETRY_AFTER = "retry_after"
    CAPPED = "capped"
    BACKOFF = "backoff"
    MALFORMED = "malformed_retry_after"
    PAST = "past_retry_after"
    HOLD = "hold"
    SPLIT = "split"
    LINKS = "links"
    RECHECK = "recheck"
    INTERRUPTED = "interrupted"
    SCHEDULED = "scheduled"
    STAFF_RESERVE = "staff_reserve"


BACKOFFS = frozenset({DelaySource.BACKOFF, DelaySource.MALFORMED, DelaySource.PAST})


class Delay(NamedTuple):
    ms: int
    source: DelaySource


class RetryPolicy(NamedTuple):
    base_delay_ms: int
    max_delay_ms: int
    objective_ms: int = 0  # of the queue that it is for

    def within(self, objective_ms: int) -> "RetryPolicy":
        return self._replace(objective_ms=objective_ms)

    @property
    def longest_backoff_ms(self) -> int:
        """It leaves room for several tries inside the objective."""
        if not self.objective_ms:
            return self.max_delay_ms
        return min(self.max_delay_ms, max(self.objective_ms // _SHARE_OF_OBJECTIVE, _LEAST_CAP_MS))

    def backoff(self, attempt: int, jitter: float) -> int:
        """Full jitter: anywhere from the floor up to a bound that doubles with each attempt."""
        bound = min(self._bound(attempt), self.longest_backoff_ms)
        floor = min(_FLOOR_MS, bound)
        return floor + round((bound - floor) * jitter)

    def time_saved_ms(self, attempts: int) -> int:
        """How much less, on average, the backoffs after so many attempts come to than with no objective."""
        longest = self.longest_backoff_ms
        return sum(max(self._bound(attempt + 1) - longest, 0) for attempt in range(attempts)) // 2

    def _bound(self, attempt: int) -> int:
        return min(self.base_delay_ms << min(max(attempt - 1, 0), 32), self.max_delay_ms)


def next_delay(refusal: Refusal, attempt: int, policy: RetryPolicy, now: int, jitter: float) -> Delay:
    """The provider's word wins, up to the operator's cap. Jitter only adds to it."""
    if not refusal.retry_after or refusal.status not in _HONOURED_ON:
        return Delay(policy.backoff(attempt, jitter), DelaySource.BACKOFF)
    asked = retry_after_ms(refusal, now)
    if asked is None or asked <= 0:
        source = DelaySource.MALFORMED if asked is None else DelaySource.PAST
        return Delay(policy.backoff(attempt, jitter), source)
    if asked > policy.max_delay_ms:
        return Delay(_spread(policy.max_delay_ms, jitter), DelaySource.CAPPED)
    return Delay(_spread(asked, jitter), DelaySource.RETRY_AFTER)


def retry_after_ms(refusal: Refusal, now: int) -> int | None:
    """A date is measured against the reply's own, so that the two clocks need not agree."""
    asked = refusal.retry_after.strip()
    if asked.isascii() and asked.isdigit():
        return int(asked) * 1_000
    until = _http_date(asked)
    return None if until is None else until - (_http_date(refusal.date) or now)


def _http_date(text: str) -> int | None:
    try:
        moment = parsedate_to_datetime(text)
    except (ValueError, OverflowError):
        return None
    return round(moment.replace(tzinfo=moment.tzinfo or UTC).timestamp() * 1_000)  # asctime has no zone


def _spread(ms: int, jitter: float) -> int:
    return ms + round(min(ms / 10, LONGEST_SPREAD_MS) * jitter)
