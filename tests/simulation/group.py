"""The consumer group: sessions that time out, and cooperative handovers."""

import asyncio

from tests.simulation.loop import later

SESSION_S = 6


class Group:
    def __init__(self, broker):
        self.seats = []
        self.owners = {}
        self.targets = {}
        self._broker = broker

    @property
    def is_stable(self):
        return bool(self.seats) and self.owners == self.targets

    def add(self, seat):
        self.seats.append(seat)
        self._rebalance()

    def remove(self, seat):
        if seat in self.seats:
            self.seats.remove(seat)
            self.release(seat, range(self._broker.shards))

    def release(self, seat, shards):
        self.owners = {n: owner for n, owner in self.owners.items() if owner is not seat or n not in shards}
        self._rebalance()

    def grant(self, seat):
        """All that it now owns. A shard that another has not let go of must wait."""
        self.owners |= {n: seat for n, to in self.targets.items() if to is seat and n not in self.owners}
        return frozenset(n for n, owner in self.owners.items() if owner is seat)

    def miss_heartbeats(self):
        """To be called when a member may have fallen silent."""
        for seat in self.seats:
            if seat.is_silent:
                later(SESSION_S, self._expel, seat)

    def _expel(self, seat):
        if seat.is_silent and seat in self.seats:
            seat.process.mishap()
            self.remove(seat)
            seat.changed.set()

    def _rebalance(self):
        shares = {seat: [n for n, to in self.targets.items() if to is seat] for seat in self.seats}
        if shares:
            for shard in range(self._broker.shards):
                if self.targets.get(shard) not in shares:
                    min(shares.values(), key=len).append(shard)
            while (
                len(most := max(shares.values(), key=len)) > len(least := min(shares.values(), key=len)) + 1
            ):
                least.append(most.pop())
        self.targets = {shard: seat for seat, share in shares.items() for shard in share}
        for seat in self.seats:
            seat.changed.set()


class Seat:
    """A member hears of each change late, so what it believes that it owns may be stale."""

    def __init__(self, broker, process, worker, assign):
        self.process, self.worker = process, worker
        self.changed = asyncio.Event()
        self._broker, self._group = broker, broker.group
        self._assign = assign
        self._owned = frozenset()
        self.polling = asyncio.create_task(self._poll())

    @property
    def is_silent(self):
        return self.process.dead or self.process.frozen or self.process.cut_off or self._broker.down

    async def _poll(self):
        while True:
            self.changed.clear()
            await self.process.step("heartbeat", self._broker.chance.uniform(0.01, 0.5))
            if self not in self._group.seats and self._owned:
                await asyncio.sleep(self._broker.chance.uniform(0, 2))
                await self._own(frozenset())
            if self.is_silent:
                await asyncio.sleep(1)
            elif self not in self._group.seats:
                self._group.add(self)
            else:
                await self._follow_the_plan()
                await self.changed.wait()

    async def _follow_the_plan(self):
        if revoked := {shard for shard in self._owned if self._group.targets.get(shard) is not self}:
            await self._own(self._owned - revoked)
            self._group.release(self, revoked)
        if self in self._group.seats and (granted := self._group.grant(self)) != self._owned:
            await self.process.step("assignment", 0.005)
            await self._own(granted)

    async def _own(self, shards):
        self._owned = shards
        await self._assign(shards)
