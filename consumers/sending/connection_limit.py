"""Keeps all shards and workers together within an account's limit on connections.

Each worker works out alike what its share is, and says on the control state what it claims. It opens more only after
the others have had time to hear, and claims less only after it has closed them. With more workers than
connections, those that have mail take turns.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

from waybill.domain.control import Claim
from waybill.ports import Clock, Provider

Asker = Callable[[], None]
"""A shard, known by the call that wakes it."""

_NOTICE_MS = 250
_TURN_MS = 1_000
_FORGOTTEN_MS = 2_000  # a shard that waits asks again every second


@dataclass
class _Place:
    urgent: bool = False
    asked_at: int = 0  # elapsed time, as are all the times here
    asked_in_this_step: bool = False
    admitted: bool = False


class Connections:
    """One worker's share of one account. Its shards wait in line for it, emergencies first."""

    def __init__(self, worker: str, clock: Clock) -> None:
        self.claimed = 0
        self.ticket = 0
        self._worker = worker
        self._clock = clock
        self._provider: Provider | None = None
        self._granted = 0
        self._users: set[object] = set()
        self._line: dict[Asker, _Place] = {}
        self._claimed_at = 0
        self._wanted_at = -_FORGOTTEN_MS
        self._turn_began: int | None = None

    @property
    def notice_left_ms(self) -> int:
        """Until it may use what it has just claimed. Any other change wakes the shards by itself."""
        left = self._claimed_at + _NOTICE_MS - self._clock.elapsed()
        return max(left, 0) if self.claimed > self._granted else 0

    def ask(self, asker: Asker, *, urgent: bool) -> bool:
        """If so, one is set aside until `use` or `end_step`. The last is kept for emergencies, since a
        request can take minutes."""
        place = self._line.setdefault(asker, _Place())
        place.urgent, place.asked_in_this_step = urgent, True
        place.asked_at = self._wanted_at = self._clock.elapsed()
        order = sorted(self._line, key=lambda a: (not self._line[a].admitted, not self._line[a].urgent))
        place.admitted = self._fits(order.index(asker), urgent=urgent)
        return place.admitted

    def has_spare(self) -> bool:
        """For a user who joins no line, and so wakes nobody by giving up."""
        self._wanted_at = self._clock.elapsed()
        return self._fits(len(self._line), urgent=False)

    def _fits(self, ahead: int, *, urgent: bool) -> bool:
        return len(self._users) + ahead < self._granted - (self._granted > 1 and not urgent)

    def use(self, asker: Asker | None, user: object) -> None:
        if asker:
            self._line.pop(asker, None)
        self._users.add(user)
        if self.ticket and self._turn_began is None:
            self._turn_began = self._clock.elapsed()

    def release(self, user: object) -> None:
        if user in self._users:
            self._users.remove(user)
            self._wake_line()

    def end_step(self, asker: Asker) -> None:
        """A shard keeps its place only while it goes on asking in vain."""
        place = self._line.get(asker)
        if place and place.asked_in_this_step and not place.admitted:
            place.asked_in_this_step = False
        else:
            self.leave(asker)

    def leave(self, asker: Asker) -> None:
        if self._line.pop(asker, None):
            self._wake_line()

    def revise(self, provider: Provider, others: Mapping[str, Claim] | None) -> None:
        """`others` has each other worker's claim, and is None if this one has every shard."""
        now, limit = self._clock.elapsed(), provider.traits.connections
        if self._provider and self._provider is not provider:
            self._provider.close_idle()  # a reload has replaced it
        self._provider = provider
        self._line = {a: place for a, place in self._line.items() if now - place.asked_at < _FORGOTTEN_MS}
        if others is None:
            self.claimed, self._granted, self.ticket = limit, limit, 0
            return
        self._take_turns(limit, others, now)
        share, free = self._share(limit, others), limit - sum(claim.connections for claim in others.values())
        self._granted = min(self._granted, share)
        if (needed := max(share, len(self._users))) < self.claimed:
            provider.close_idle()
            self.claimed = needed
        elif min(share, free) > self.claimed:
            self.claimed, self._claimed_at = min(share, free), now
        elif self.claimed <= free and now - self._claimed_at >= _NOTICE_MS:
            self._granted = min(self.claimed, share)

    def _take_turns(self, limit: int, others: Mapping[str, Claim], now: int) -> None:
        wanted = now - self._wanted_at < _FORGOTTEN_MS
        if not wanted or (self._turn_began is not None and now - self._turn_began >= _TURN_MS):
            self.ticket, self._turn_began = 0, None
        if wanted and not self.ticket and not self._share(limit, others):
            self.ticket = 1 + max(claim.ticket for claim in others.values())

    def _share(self, limit: int, others: Mapping[str, Claim]) -> int:
        """Equal parts, and what is left over to those that are first in line."""
        tickets = {worker: claim.ticket for worker, claim in others.items()} | {self._worker: self.ticket}
        order = sorted(tickets, key=lambda worker: (not tickets[worker], tickets[worker], worker))
        each, left_over = divmod(limit, len(order))
        return each + (order.index(self._worker) < left_over)

    def _wake_line(self) -> None:
        for wake in self._line:
            wake()
