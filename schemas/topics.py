"""The topics, named without the installation's prefix."""

from bisect import bisect_right
from collections.abc import Iterable
from zlib import crc32

REQUESTS = "requests"
URGENT = "urgent"
REPEATS = "repeats"
OUTBOX = "outbox"
PARKED = "parked"
COMMANDS = "commands"
UNREADABLE = "unreadable"
CONTROL = "control"
EVENTS = "events"
FEED = "feed.positions"  # made only when the feed is on
SENDER_KEYS = "sender.keys"  # made only when there are senders

TIERS_MS = {
    "delay.250ms": 250,
    "delay.1s": 1_000,
    "delay.3s": 3_000,
    "delay.10s": 10_000,
    "delay.30s": 30_000,
    "delay.2m": 120_000,
    "delay.10m": 600_000,
    "delay.1h": 3_600_000,
    "delay.6h": 21_600_000,
}
_OVERSHOOT_MS = 500
_TIERS = tuple(TIERS_MS)
_LEAST_WAITS_MS = [ms - min(ms // 4, _OVERSHOOT_MS) for ms in TIERS_MS.values()]

MAX_RECORD_BYTES = 8 * 1024 * 1024
EMERGENCIES_KEY = b"emergencies"
"""Of a list on `requests` that holds nothing else."""


def tier_for(wait_ms: int) -> str:
    """The longest that overshoots the wait by half a second at most. So a tier's head keeps no other delivery
    waiting for longer than that, and a wait of just under 30 s is not made up of small ones."""
    return _TIERS[bisect_right(_LEAST_WAITS_MS, wait_ms, lo=1) - 1]


def queue(name: str) -> str:
    return f"queue.{name}"


def due(name: str) -> str:
    return f"due.{name}"


def doubt(name: str) -> str:
    return f"doubt.{name}"


def suspect(name: str) -> str:
    return f"suspect.{name}"


def work_topics(queues: Iterable[str]) -> list[str]:
    """Every topic in which a delivery can wait."""
    return [PARKED, *TIERS_MS, *(topic(name) for name in queues for topic in (doubt, due, queue, suspect))]


def queues_among(names: Iterable[str]) -> list[str]:
    return [name.removeprefix(queue("")) for name in names if name.startswith(queue(""))]


def everything(queues: Iterable[str]) -> list[str]:
    return [CONTROL, *sharded(queues)]


def sharded(queues: Iterable[str]) -> list[str]:
    return [REQUESTS, URGENT, EVENTS, REPEATS, OUTBOX, COMMANDS, UNREADABLE, *work_topics(queues)]


def shard_of(key: bytes, shards: int) -> int:
    """Repeats must meet on one shard, so every producer partitions `requests` this way."""
    return crc32(key) % shards
