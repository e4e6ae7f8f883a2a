"""Sharing one account's rate limit among shards, with no coordinator.

Time is cut into slots at a rate just under the limit. Each shard with a backlog says so on the control state,
and every shard works out alike which of them a slot belongs to.
"""

from collections.abc import Mapping
from math import ceil, floor

from msgspec.structs import replace

from waybill.domain.control import Demand, Pace
from waybill.domain.replies import Refusal
from waybill.domain.retry import retry_after_ms
from waybill.domain.work import MAX_MEMBERS

LEAD_MS = 100
"""An envelope is frozen up to this long before its slot, so that the commit does not make it late."""

URGENT_RUN = 9
"""Emergencies take this many requests in a row at most, while other work waits."""

UNKNOWN_RATE = 2.0
"""Until a reply has said: the smallest plan's."""

_HEADROOM = 0.95
_NOTICE_MS = LEAD_MS + 30  # by then no other shard has claimed the slot without knowing of a demand
_LEAST_RATE = 0.2
_LONGEST_STOP_MS = 5_000
_GUESSED_RATE = 10.0
_AS_GOOD_AS_UNLIMITED = 200.0


def slot_owner(slot: int, rate: float, demands: Mapping[int, Demand], shards: int) -> int | None:
    """The first contender round the ring from the slot's own shard. A shard that joins or leaves
    changes no slot but those that it gains or had."""
    start = slot_start(slot, rate)
    known = start - _NOTICE_MS
    listed = [shard for shard, demand in demands.items() if demand.since <= known]
    urgent = {shard: at for shard, demand in demands.items() if 0 < (at := demand.urgent_since) <= known}
    turn, beat = divmod(slot, URGENT_RUN + 1)
    if urgent and (beat or start - min(urgent.values()) < URGENT_RUN * 1_000 / rate):
        listed = list(urgent)
    elif urgent:  # a shard with emergencies makes room for its own other work
        listed = [shard for shard in listed if shard not in urgent] or listed
    first = turn if urgent and not beat else slot
    return min(listed, key=lambda shard: (shard - first) % shards, default=None)


def slot_start(slot: int, rate: float) -> int:
    return round(slot * 1_000 / rate)


def first_slot_from(at: float, rate: float) -> int:
    return ceil(at * rate / 1_000)


def stop_left(pace: Pace, now: int) -> int:
    left = pace.not_before - now
    return left if 0 < left <= _LONGEST_STOP_MS else 0  # any longer, and the clock stepped back


def set_rate(count: int, per_ms: int, share: float) -> float:
    """Requests a second, under a limit that the settings give."""
    return count * 1_000 / per_ms * share * _HEADROOM


def spare_requests(count: int) -> int:
    """What the set rate leaves over in any one period of that limit."""
    return count - floor(count * _HEADROOM) - 1


def lower(rate: float, other: float) -> float:
    """A rate of 0 is no limit."""
    return min(rate or other, other or rate)


def with_limit(pace: Pace | None, provider: str, limit: int, share: float, now: int) -> Pace:
    """Takes in the limit that a reply stated, or that it stated none."""
    ceiling = limit * share * _HEADROOM
    if pace is None:
        return Pace(provider=provider, at=now, limit=limit, rate=ceiling)
    if limit != pace.limit or (limit and pace.rate > ceiling):
        return replace(pace, at=now, limit=limit, rate=ceiling)
    return pace


def slowed(pace: Pace, refusal: Refusal, now: int, max_delay_ms: int) -> Pace:
    """After a 429 everyone stops until the provider's window is over, and goes on more slowly."""
    rate = pace.rate * (0.75 if pace.limit else 0.5) or _GUESSED_RATE
    asked = retry_after_ms(refusal, now) or 0
    stop = min(asked, _LONGEST_STOP_MS) if asked > 0 else 1_000
    return replace(
        pace, at=now, rate=max(rate, min(_LEAST_RATE, pace.rate)), not_before=now + min(stop, max_delay_ms)
    )


def shrunk(pace: Pace, refused_size: int, now: int) -> Pace:
    """A quota refused a batch, and may still have room for a smaller one."""
    return replace(pace, at=now, max_batch=min(pace.max_batch or MAX_MEMBERS, refused_size // 2))


def recovered(pace: Pace, spare: int | None, share: float, now: int) -> Pace:
    """After a quiet spell, takes up what the fullest window had `spare`. What other programs use is
    never spare, so this settles beside them and does not have to find the edge by hitting it."""
    rate = pace.rate * 2 if spare is None else max(pace.rate, (ceil(pace.rate) + spare) * _HEADROOM)
    if pace.limit:
        rate = min(rate, pace.limit * share * _HEADROOM)
    elif rate > _AS_GOOD_AS_UNLIMITED:
        rate = 0.0
    max_batch = pace.max_batch * 4 if pace.max_batch * 4 < MAX_MEMBERS else 0
    if (rate, max_batch) == (pace.rate, pace.max_batch):
        return pace
    return replace(pace, at=now, rate=rate, max_batch=max_batch)


def is_slowed(pace: Pace, share: float) -> bool:
    return pace.rate < pace.limit * share * _HEADROOM
