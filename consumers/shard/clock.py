"""A shard's clock, which notices steps of the wall clock, and its alarm."""

from waybill.ports import Clock

_STEP_MS = 1_000
_LONGEST_NAP_MS = 1_000


class ShardTime:
    """Wall time, and a steady clock that runs with it but never goes back.

    The provider's key memory and the delay tiers are measured on the steady one: a step back must
    neither make a key look fresher than it is nor stall a tier behind its head. A worker keeps it for
    life, so that a step during an outage of Kafka is not missed.
    """

    def __init__(self, clock: Clock) -> None:
        self._clock = clock
        self._offset = clock.now() - clock.elapsed()
        self.rewound_ms = 0
        self._stepped_at: int | None = None
        self._alarm: int | None = None

    def resume(self, rewound_ms: int, last_seen: int) -> None:
        """From a checkpoint, whose writer's clock may have been ahead of this one."""
        behind = max(0, last_seen - self.now())
        self.rewound_ms = max(self.rewound_ms, rewound_ms + behind)

    def now(self) -> int:
        before, now, after = self._clock.elapsed(), self._clock.now(), self._clock.elapsed()
        step = now - after - self._offset
        if abs(step) >= _STEP_MS and after - before < _STEP_MS / 10:  # not merely frozen between readings
            self._offset += step
            self.rewound_ms += max(0, -step)
            self._stepped_at = after
        return now

    def elapsed(self) -> int:
        return self._clock.elapsed()

    def steady(self) -> int:
        return self.now() + self.rewound_ms

    def stepped_within(self, ms: int) -> bool:
        return self._stepped_at is not None and self._clock.elapsed() - self._stepped_at < ms

    def wake_in(self, ms: float) -> None:
        at = self._clock.elapsed() + int(ms) + 1
        self._alarm = at if self._alarm is None else min(self._alarm, at)

    def nap(self) -> float:
        """Seconds until the earliest wake-up that was asked for. It clears them all."""
        alarm, self._alarm = self._alarm, None
        return (
            min(_LONGEST_NAP_MS, _LONGEST_NAP_MS if alarm is None else alarm - self._clock.elapsed()) / 1_000
        )
