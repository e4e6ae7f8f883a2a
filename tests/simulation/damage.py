"""One seed's run on a log that loses records, and its verdict: nothing goes twice, and no loss is silent."""

import asyncio
from collections import Counter
from random import Random

from structlog.testing import capture_logs

from tests.simulation.history import MARKER
from tests.simulation.loop import run
from tests.simulation.world import DAY, PRIORITIES, World
from waybill.domain.content import Request
from waybill.domain.events import DeliveryRequested, Duplicate, Step
from waybill.ports import Place
from waybill.sandbox import Fault
from waybill.schemas import codec, topics
from waybill.shard_state.open_work import kept_work

_FINAL = ("Sent", "Discarded", "MarkedSent")
_PARKED = ("Failed", "Quarantined")


class DamagedWorld(World):
    """The ordinary judge takes every durable write to be there for good, so this one reads the log instead."""

    def __init__(self, seed=0, **settings):
        super().__init__(seed, **settings)
        self.broker.durable = self._follow_control
        self.history.leaving = lambda *_: None
        self.gone = set()
        """Acknowledged forms whose record on `requests` was lost."""

    def _follow_control(self, writes, writer):
        self.history.durable([write for write in writes if write.topic == topics.CONTROL], writer)

    async def crash(self):
        for node in list(self.nodes):
            node.kill()
        await asyncio.sleep(25)  # until open transactions have timed out

    def cut(self, topic, shard, share):
        """Takes that share off the end, as a disk that lost its last writes would."""
        partition = self.broker.partitions[Place(topic, shard)]
        return self.lose(
            topic, shard, partition.end - max(1, round((partition.end - partition.start) * share))
        )

    def lose(self, topic, shard, start, end=None):
        lost = self.broker.partitions[Place(topic, shard)].lose(start, end)
        if topic == topics.REQUESTS:
            self.gone |= {
                codec.decode(record.value, Request).event.delivery_id
                for record in codec.split_requests(lost)
                if record.value
            }
        return [record for record in lost if record.value]

    def records(self, topic):
        partitions = (self.broker.partitions[Place(topic, shard)] for shard in range(self.broker.shards))
        return [r for p in partitions if (batch := p.read(p.start, p.end)) for r in batch.records if r.value]

    def events(self, name=None):
        found = [
            event for record in self.records(topics.EVENTS) for event in codec.decode_events(record.value)
        ]
        return [event for event in found if name in (None, type(event).__name__)]

    def last_steps(self):
        """As the audit would show each delivery."""
        steps = [event for event in self.events() if isinstance(event, DeliveryRequested | Step)]
        return {step.delivery_id: step for step in sorted(steps, key=lambda step: getattr(step, "seq", 0))}

    def mailed(self):
        return Counter(email.delivery_id for s in self.services.values() for email in s.account.ledger.emails)

    def unfinished(self):
        last = self.last_steps()
        known = {*last, *(event.ref for event in self.events() if isinstance(event, Duplicate)), *self.gone}
        waiting = {each for each, step in last.items() if type(step).__name__ not in _FINAL + _PARKED}
        return waiting | self.acknowledged.keys() - known

    async def settle(self, within=600):
        await self.until(lambda: self.is_calm and not self.unfinished(), within, every=2)

    async def judge(self):
        await self.settle()
        mailed, last = self.mailed(), self.last_steps()
        reissued = Counter(event.delivery_id for event in self.events("Reissued"))
        assert set((mailed - reissued).values()) <= {1}, "sent twice"
        for each, step in last.items():
            kind = type(step).__name__
            if kind == "Sent":
                assert mailed[each], "called sent, and not accepted"
            elif getattr(step, "reason", "") != "outcome_unknown":
                assert not mailed[each], f"called unsent, and accepted: {step}"
        partitions = topics.work_topics(self.settings.queues)
        kept = Counter()
        for shard in range(self.broker.shards):
            async for batch in kept_work(self.log, shard, partitions):
                kept.update(member.pinned.delivery_id for member in batch.members)
        parked = Counter(each for each, step in last.items() if type(step).__name__ in _PARKED)
        assert kept == parked, f"the log and its events disagree: {kept - parked}, {parked - kept}"


def play(seed):
    return run(_story(seed))


async def _story(seed):
    chance = Random(f"damage {seed}")
    world = DamagedWorld(
        seed,
        shards=chance.choice((1, 2)),
        kinds=[chance.choice(("iresendly", "smtp"))],
        retry={"max_delay": "20s"},
    )
    with capture_logs() as logs:
        await world.start_workers(chance.randint(1, 2))
        await _traffic(world, chance)
        await world.crash()
        _damage(world, chance)
        if chance.random() < 0.3:
            await world.loop.doze(2 * DAY, wakings=1)
        refill = await world.submit(chance.choice((0, 3, 40)))
        node = world.start_worker()
        if chance.random() < 0.5:  # perhaps in the middle of the repair
            node.at_step(chance.randrange(250), node.kill)
            await asyncio.sleep(3)
            node.process.trap = None
            world.start_worker()
        await world.until(lambda: world.is_calm)
        world.main.account.faults.faults.clear()
        for queue in PRIORITIES:
            await world.resume(queue)
        later = await world.submit(5)
        await world.judge()
    assert all(world.mailed()[each] for each in later), "a form that came after the repair was not sent"
    assert world.last_steps().keys() >= set(refill), "a form that came before the repair was skipped"
    assert MARKER not in repr(logs), "content in a log line"
    world.fingerprint = world.history.trace.hexdigest()
    return world


async def _traffic(world, chance):
    faults = (
        Fault(status=422),
        Fault(status=429, retry_after=15),
        Fault("drop", accept=True),
        Fault(status=503),
    )
    for _ in range(chance.randint(4, 14)):
        queue = chance.choice(list(PRIORITIES))
        match chance.randrange(8):
            case 0:
                await world.pause(queue)
            case 1:
                world.main.account.script(chance.choice(faults))
            case 2:
                await world.submit(1, queue, suspect="honeypot")
        await world.submit(chance.choice((1, 1, 3, 9)), queue)
        await asyncio.sleep(chance.choice((0.005, 0.05, 0.3, 1)))


def _damage(world, chance):
    """One topic loses its end, a stretch of its middle or everything. Or several lose their ends at once."""
    shard = chance.randrange(world.broker.shards)
    partitions = world.broker.partitions
    used = [topic for topic in topics.sharded(PRIORITIES) if partitions[Place(topic, shard)].stored]
    if chance.random() < 0.25:
        witness = chance.choice((topics.EVENTS, topics.OUTBOX))  # with both cut, a send may leave no trace
        for topic in chance.sample(used, min(len(used), chance.randint(2, 6))):
            if topic != witness:
                world.cut(topic, shard, chance.random() / 2)
    elif used:
        topic = chance.choice(used)
        partition = partitions[Place(topic, shard)]
        start, end = sorted(chance.randint(partition.start, partition.end) for _ in range(2))
        holds_work = topic in topics.work_topics(PRIORITIES)
        world.lose(topic, shard, start, end if holds_work and chance.random() < 0.5 else None)
