"""What a Kafka cluster keeps: partitions, transactions and the epoch of each shard's writer."""

from bisect import bisect_left
from operator import attrgetter
from typing import NamedTuple

from tests.simulation.group import Group
from tests.simulation.loop import later
from waybill.errors import UnavailableError
from waybill.ports import Bounds, Fetched, Place, Record
from waybill.schemas import topics

_TRANSACTION_TIMEOUT_S = 20


class Transaction:
    def __init__(self, writes, writer):
        self.writes, self.writer = writes, writer
        self.committed = None
        self.unmarked = {}


class Stored(NamedTuple):
    offset: int
    at: int
    record: Record
    transaction: Transaction | None


class Partition:
    def __init__(self):
        self.start = self.end = 0
        self.stored = []
        self.undecided = {}  # each transaction that has no marker yet, and its first offset
        self.waiters = {}

    @property
    def bounds(self):
        """A reader of committed records sees nothing past the first open transaction."""
        return Bounds(self.start, min(self.undecided.values(), default=self.end))

    def add(self, write, at, transaction=None):
        if transaction:
            self.undecided.setdefault(transaction, self.end)
        self.stored.append(Stored(self.end, at, Record(self.end, write.key, write.value), transaction))
        self._grow()
        return self.end - 1

    def mark(self, transaction):
        """The marker takes an offset and gives no record."""
        del self.undecided[transaction]
        self._grow()

    def read(self, offset, span):
        start, end = self.bounds
        first = offset if start <= offset <= self.end else start
        last = max(first, min(end, first + span))
        found = self.stored[self._index(first) : self._index(last)]
        records = [each.record for each in found if not each.transaction or each.transaction.committed]
        return Fetched(records, last) if last != offset else None

    def offset_at(self, at):
        end = self.bounds.end
        return min(end, next((each.offset for each in self.stored if each.at >= at), end))

    def trim(self, before):
        assert before <= self.end, "a trim past the end of a partition"
        del self.stored[: self._index(before)]
        self.start = max(self.start, before)

    def lose(self, start, end=None):
        """As a missing segment does, or with no `end` a truncated one, whose offsets are then used again."""
        first, last = self._index(max(start, self.start)), self._index(self.end if end is None else end)
        lost = [each.record for each in self.stored[first:last]]
        del self.stored[first:last]
        self.end = max(start, self.start) if end is None else self.end
        return lost

    def compact(self):
        latest = {each.record.key: each for each in self.stored}
        self.stored = [each for each in self.stored if latest[each.record.key] is each]

    def _index(self, offset):
        return bisect_left(self.stored, offset, key=attrgetter("offset"))

    def _grow(self):
        self.end += 1
        for waiter in self.waiters:
            waiter.set()


class Broker:
    """`durable` hears of every write, with its writer, at the moment that it can no longer be undone."""

    def __init__(self, shards, chance, now, durable=lambda writes, writer: None):
        self.shards, self.chance = shards, chance
        self.down = self.out_of_disk = False
        self.flakiness = 0.0  # the share of calls that fail, before or after their effect
        self.short_batches = 0.2
        self.records_read = 0
        self.partitions = {}
        self.progress = {}
        self.group = Group(self)
        self._now = now
        self.durable = durable
        self.trimming = lambda place, records: None
        self._epochs = [0] * shards
        self._latest = {}

    def trim(self, before):
        for place, offset in before.items():
            partition = self.partitions[place]
            self.trimming(place, [each.record for each in partition.stored if each.offset < offset])
            partition.trim(offset)

    def create(self, topic):
        for shard in range(1 if topic == topics.CONTROL else self.shards):
            self.partitions.setdefault(Place(topic, shard), Partition())

    def append(self, writes, writer):
        self._require_disk()
        offsets = [self.partitions[write[:2]].add(write, self._now()) for write in writes]
        self.durable(writes, writer)
        return offsets

    def fence(self, shard):
        self._require_disk()
        self._close(shard)
        self._epochs[shard] += 1
        return self._epochs[shard]

    def begin(self, shard, epoch, writes, writer):
        self._require_disk()
        self._require_epoch(shard, epoch)
        self._close(shard)
        transaction = self._latest[shard] = Transaction(writes, writer)
        transaction.unmarked = dict.fromkeys(self.partitions[write[:2]] for write in writes)
        transaction.timeout = later(_TRANSACTION_TIMEOUT_S, self._expire, shard)
        return transaction, [self.partitions[w[:2]].add(w, self._now(), transaction) for w in writes]

    def commit(self, shard, epoch, transaction):
        """Each partition shows the records only once its own marker is written, a moment later."""
        self._require_epoch(shard, epoch)
        transaction.committed = True
        transaction.timeout.cancel()
        self.durable(transaction.writes, transaction.writer)
        for partition in transaction.unmarked:
            later(self.chance.expovariate(1 / 0.003), self._mark, transaction, partition)

    def _expire(self, shard):
        self._close(shard)
        self._epochs[shard] += 1

    def _close(self, shard):
        if transaction := self._latest.pop(shard, None):
            transaction.committed = bool(transaction.committed)
            transaction.timeout.cancel()
            for partition in transaction.unmarked:
                self._mark(transaction, partition)

    def _mark(self, transaction, partition):
        if transaction in partition.undecided:
            partition.mark(transaction)

    def _require_epoch(self, shard, epoch):
        if epoch != self._epochs[shard]:
            raise UnavailableError("This writer has been fenced.")

    def _require_disk(self):
        if self.out_of_disk:
            raise UnavailableError("Kafka is out of disk.")
