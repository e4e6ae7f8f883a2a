"""Everything that can go wrong. Each mishap mends itself after a while, or when the story ends."""

import asyncio
from functools import partial
from itertools import count

from tests.simulation.history import MARKER
from tests.simulation.loop import later
from tests.simulation.world import DAY, HOUR
from waybill.control import PLACE as CONTROL
from waybill.sandbox import Fault

_MOST_WORKERS = 4
_STEPS = ("", "", "send", "commit", "produce", "confirm", "fence", "read", "bounds", "append")
_BAD_REPLIES = (
    {"kind": "drop"},
    {"kind": "drop", "accept": True},
    {"kind": "hang", "accept": True},
    {"kind": "delay", "seconds": 3},
    {"kind": "delay", "seconds": 40},
    {"kind": "truncate"},
    {"kind": "miscount"},
    {"kind": "unreadable"},
    {"kind": "html", "accept": True},
    {"status": 500},
    {"status": 500, "accept": True},
    {"status": 503, "retry_after": 8, "date_form": "asctime"},
    {"status": 429},
    {"status": 429, "retry_after": 2},
    {"status": 429, "retry_after": "soon"},
    {"status": 429, "retry_after": 2 * DAY},
    {"status": 429, "name": "daily_quota_exceeded"},
    {"status": 422},
)


class Mishaps:
    def __init__(self, world, chance):
        self._world, self._chance = world, chance
        self._mends = {}
        self.kinds = [
            *(self._join, self._leave, self._kill, self._kill, self._freeze, self._freeze, self._cut_off),
            *(self._kafka_trouble, self._flaky_kafka, self._compact, self._lose_index, self._fill_disk),
            *(self._bad_replies, self._bad_replies, self._account_trouble, self._network_trouble),
            *(self._change_limit, self._nudge_clock, self._step_clock, self._let_days_pass),
            *(self._store_trouble, self._kill_admin),
        ]

    async def end(self):
        world = self._world
        for mend in list(self._mends):
            self._mend(mend)
        for node in world.nodes:
            node.process.trap = None
            if node.process.frozen:
                node.process.thaw()
        for service in world.services.values():
            service.account.faults.faults.clear()
        if all(node.stopping or node.process.dead for node in world.nodes):
            world.start_worker()
        await world.until(lambda: world.is_calm)

    def _for(self, seconds, mend):
        self._mends[mend] = None
        later(seconds, self._mend, mend)

    def _mend(self, mend):
        if mend in self._mends:
            del self._mends[mend]
            mend()

    def _set(self, target, name, value, seconds):
        setattr(target, name, value)
        self._for(seconds, partial(setattr, target, name, type(value)()))
        self._world.broker.group.miss_heartbeats()

    def _node(self):
        return self._chance.choice(self._world.nodes) if self._world.nodes else self._world.start_worker()

    def _service(self):
        return self._chance.choice([self._world.main, *self._world.services.values()])

    def _soon(self, node, action, *, never=None):
        """At one of its next calls to a port, or of one kind of call."""
        aim = self._chance.choice(_STEPS)
        number = self._chance.randrange(4 if aim else 40)
        node.at_step(number, action, lambda name: aim in name and name != never)

    async def _join(self):
        if len(self._world.nodes) < _MOST_WORKERS:
            self._world.start_worker()

    async def _leave(self):
        node = self._node()
        self._soon(node, node.stop)
        self._for(self._chance.uniform(0, 5), partial(self._replace, None))

    def _replace(self, disk):
        if len(self._world.nodes) < _MOST_WORKERS:
            self._world.start_worker(disk)

    async def _kill(self):
        node, disk = self._node(), self._chance.random() < 0.7

        def kill():
            node.kill()
            self._for(self._chance.uniform(0, 3), partial(self._replace, node.disk if disk else None))

        self._soon(node, kill)

    async def _freeze(self):
        """Only a freeze of about a day between the last check and the socket is beyond the guarantee."""
        seconds = self._chance.choice((0.5, 3, 8, 20, 70, 200, 26 * HOUR))
        await self._join()
        node = self._node()
        freeze = partial(node.freeze, seconds, suspended=self._chance.random() < 0.2)
        self._soon(node, freeze, never="before send" if seconds > HOUR else None)

    async def _cut_off(self):
        self._set(self._node().process, "cut_off", True, self._chance.choice((1, 8, 30)))

    async def _kafka_trouble(self):
        state, seconds = self._chance.choice(("down", "out_of_disk")), self._chance.choice((0.2, 3, 15))
        node = self._node()
        self._soon(node, partial(self._set, self._world.broker, state, True, seconds))

    async def _flaky_kafka(self):
        self._set(self._world.broker, "flakiness", self._chance.choice((0.01, 0.1)), 5)

    async def _compact(self):
        if partition := self._world.broker.partitions.get(CONTROL):
            partition.compact()

    async def _lose_index(self):
        self._node().disk.files.clear()

    async def _fill_disk(self):
        self._set(self._node().disk, "full", True, 4)

    async def _store_trouble(self):
        name, value = self._chance.choice((("down", True), ("flakiness", 0.2)))
        self._set(self._world.admin.shelf, name, value, self._chance.choice((3, 20, 2 * DAY)))
        self._world.admin.wake()

    async def _kill_admin(self):
        """In the middle of storing content, or after."""
        admin, left = self._world.admin, count(self._chance.randrange(40), -1)
        admin.process.trap = lambda name: next(left) == 0 and admin.restart()
        admin.wake()

    async def _bad_replies(self):
        fault = Fault(
            **self._chance.choice(_BAD_REPLIES), message=MARKER, times=self._chance.choice((1, 2, 6))
        )
        self._service().account.script(fault)

    async def _account_trouble(self):
        chance, account = self._chance, self._service().account
        name, bad, good = chance.choice(
            (
                ("revoked", True, False),
                ("suspended", True, False),
                ("daily_quota", account.ledger.total_emails + chance.randrange(8), None),
                ("monthly_quota", account.ledger.total_emails + chance.randrange(8), None),
                ("refused_addresses", ["leasing@example.com"], []),
            )
        )
        account.configure(**{name: bad})
        self._for(chance.choice((2, 20, 2 * DAY)), partial(account.configure, **{name: good}))

    async def _network_trouble(self):
        chance, service = self._chance, self._service()
        seconds = chance.choice((2, 20, 2 * DAY))
        match chance.randrange(3):
            case 0:
                self._set(service, "unreachable", True, seconds)
            case 1:
                self._set(service, "lateness", 0.3, 10)
            case 2:
                service.account.script(Fault(status=502, accept=chance.random() < 0.5, times=None))
                self._for(seconds, service.account.faults.faults.clear)

    async def _change_limit(self):
        account, rate = self._service().account, self._chance.choice((2, 10, 25))
        account.configure(rate=rate, other_traffic=self._chance.randint(0, rate))
        self._for(10, partial(account.configure, other_traffic=0))

    async def _nudge_clock(self):
        """At any moment, so the steps back must stay within the margin of the key memory."""
        if len(self._world.clock_steps) < 4:
            self._world.step_clock(self._chance.choice((-60, -3, -0.4, 0.4, 3, 60)))

    async def _step_clock(self):
        """A large step back is within the guarantee only if a worker is there to note it."""
        seconds = self._chance.choice((-30 * HOUR, -2 * HOUR, 2 * HOUR, 30 * HOUR))
        if seconds < 0:
            await self.end()
        self._world.step_clock(seconds)
        if seconds < 0:
            await asyncio.sleep(3)

    async def _let_days_pass(self):
        world, chance = self._world, self._chance
        if chance.random() < 0.3:
            for node in world.nodes:
                node.kill()
        await world.loop.doze(chance.choice((0.1, 2, 23.7, 24.1, 50)) * HOUR, wakings=chance.randint(1, 5))
        if not world.nodes:
            world.start_worker()
