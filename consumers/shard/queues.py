"""Where a shard's deliveries wait: its partitions of the queue, due, doubt, suspect, delay and parked topics."""

from collections import defaultdict, deque
from collections.abc import Callable, Collection, Iterator, Mapping

from msgspec.structs import replace

from waybill.consumers.shard.transaction import PendingTransaction
from waybill.domain.checkpoint import Position
from waybill.domain.work import MAX_BATCH_BYTES, MAX_MEMBERS, Decision, Delivery, DeliveryBatch
from waybill.journal import read_next
from waybill.ports import Log, Place, Reader, Record
from waybill.schemas import codec, topics
from waybill.shard_state.checkpoints import resume_from
from waybill.shard_state.numbering import DamageError, stamp_of

_READ_AHEAD_BYTES = 256 * 1024

Filter = Callable[[DeliveryBatch], DeliveryBatch]


class PartitionQueue:
    """A first-in, first-out list: the partition's unread records, then what the pending transaction adds to it.

    The owner is the only writer, so it knows without asking whether there is anything to read. Work that
    is added and taken within one transaction is never written at all.
    """

    def __init__(
        self, topic: str, position: Position, end: int, reader: Reader, transaction: PendingTransaction
    ) -> None:
        self.topic = topic
        self.position = position
        self.end = end
        self._reader = reader
        self._transaction = transaction
        self._read_to = position.offset
        self._records: deque[Record] = deque()
        self._buffered = 0
        self._head: DeliveryBatch | None = None
        self._head_stamp = 0
        self._unwritten: deque[DeliveryBatch] = deque()

    def is_deep(self, max_batch: int) -> bool:
        """Whether it holds work that has already waited, or more than one request's worth."""
        return self._head is not None or sum(len(batch.members) for batch in self._unwritten) > max_batch

    async def head(self) -> DeliveryBatch | None:
        while self._head is None and self.position.offset < self.end:
            await self._load()
        return self.peek()

    def peek(self) -> DeliveryBatch | None:
        """What `head` last gave, without reading."""
        return self._head or (self._unwritten[0] if self._unwritten else None)

    def take(self, count: int = MAX_MEMBERS) -> DeliveryBatch:
        """From the front of what `head` last gave."""
        batch = self._head or self._unwritten.popleft()
        rest = replace(batch, members=batch.members[count:]) if count < len(batch.members) else None
        if self._head is not None:
            offset, index, passed = self.position.offset, self.position.index, self.position.passed
            self._head = rest
            self.position = (
                Position(offset, index + count, passed) if rest else Position(offset + 1, 0, self._head_stamp)
            )
            self._transaction.moved = True
        elif rest:
            self._unwritten.appendleft(rest)
        return replace(batch, members=batch.members[:count]) if rest else batch

    def add(self, batch: DeliveryBatch) -> None:
        self._unwritten.append(batch)

    def flush(self) -> None:
        for batch in _packed(self._unwritten):
            self._transaction.write(self.topic, codec.encode(batch))
        self._unwritten.clear()

    def written(self, record: Record) -> None:
        """Keeps a committed record to hand if it is next to be read, which saves a fetch."""
        if record.offset < self.end:
            raise DamageError(self.topic)
        if self._read_to >= self.end and self._buffered < _READ_AHEAD_BYTES:
            self._buffer([record], record.offset + 1)
        self.end = record.offset + 1

    async def _load(self) -> None:
        if not self._records and self._read_to < self.end:
            self._buffer(
                *await read_next(self._reader, Place(self.topic, self._transaction.shard), self._read_to)
            )
        passed = self.position.passed
        if not self._records:
            self.position = Position(self._read_to, 0, passed)
            return
        record = self._records.popleft()
        self._buffered -= len(record.value)
        index = self.position.index if record.offset == self.position.offset else 0
        batch, stamped = self._transaction.decode(self.topic, record, DeliveryBatch), stamp_of(record)
        if stamped and (stamped != passed + 1 or batch is None):
            raise DamageError(self.topic)
        self._head_stamp = stamped or passed
        if batch and batch.members[index:]:
            self._head = replace(batch, members=batch.members[index:])
            self.position = Position(record.offset, index, passed)
        else:
            self.position = Position(record.offset + 1, 0, self._head_stamp)

    def _buffer(self, records: list[Record], read_to: int) -> None:
        self._records += records
        self._buffered += sum(len(record.value) for record in records)
        self._read_to = read_to
        self.end = max(self.end, read_to)


def _packed(batches: Collection[DeliveryBatch]) -> Iterator[DeliveryBatch]:
    """Envelopes as they are, and loose deliveries in as few batches as will hold them."""
    members: list[Delivery] = []
    size = ripe_at = 0
    for batch in batches:
        if batch.frozen:
            yield batch
            continue
        for member in batch.members:
            if members and (len(members) == MAX_MEMBERS or size + member.size > MAX_BATCH_BYTES):
                yield DeliveryBatch(tuple(members), None, ripe_at)
                members, size, ripe_at = [], 0, 0
            members.append(member)
            size += member.size
            ripe_at = max(ripe_at, batch.ripe_at)
    if members:
        yield DeliveryBatch(tuple(members), None, ripe_at)


class PartitionQueues:
    def __init__(
        self, log: Log, reader: Reader, transaction: PendingTransaction, positions: Mapping[str, Position]
    ) -> None:
        self.queues: list[str] = []
        self.by_topic: dict[str, PartitionQueue] = {}
        self._filters: list[Filter] = []
        self._log = log
        self._reader = reader
        self._transaction = transaction
        self._inherited = positions

    async def open(self, queues: Collection[str]) -> None:
        """Adds partitions for the queues that are new."""
        if len(queues) == len(self.queues):
            return
        names = sorted(queues)
        places = [
            Place(topic, self._transaction.shard)
            for topic in topics.work_topics(names)
            if topic not in self.by_topic
        ]
        for (topic, _), bounds in (await self._log.bounds(places)).items():
            position = resume_from(self._inherited.get(topic), bounds)
            self.by_topic[topic] = PartitionQueue(
                topic, position, bounds.end, self._reader, self._transaction
            )
            if position.offset < bounds.end and topic not in self._transaction.written:
                # Format 1 and a move leave records without stamps, whose loss would not show.
                self._transaction.write(topic, codec.encode(DeliveryBatch(())))
        self.queues = names

    def positions(self) -> dict[str, Position]:
        return {
            **self._inherited,
            **{topic: partition.position for topic, partition in self.by_topic.items()},
        }

    def flush(self) -> None:
        for partition in self.by_topic.values():
            partition.flush()

    def add_filter(self, change: Filter) -> None:
        """It sees every delivery that enters or leaves a partition, so it cannot miss one on the move."""
        self._filters.append(change)

    def filtered(self, batch: DeliveryBatch) -> DeliveryBatch:
        for change in self._filters:
            batch = change(batch)
        return batch

    def take(self, partition: PartitionQueue, count: int = MAX_MEMBERS) -> DeliveryBatch:
        return self.filtered(partition.take(count))

    def record(self, decision: Decision) -> None:
        self._transaction.events += decision.events
        self.place(self.filtered(decision.kept))

    def place(self, batch: DeliveryBatch) -> None:
        """Puts each delivery where its own state says that it belongs."""
        now = self._transaction.time.now()
        groups: dict[str, list[Delivery]] = defaultdict(list)
        for member in batch.members:
            groups[_topic_for(member, batch.frozen is not None, now)].append(member)
        for topic, members in groups.items():
            ripe_at = 0
            if topic in topics.TIERS_MS:
                last_due = max(member.next_attempt_at for member in members)
                ripe_at = min(now + topics.TIERS_MS[topic], last_due) + self._transaction.time.rewound_ms
            self.by_topic[topic].add(DeliveryBatch(tuple(members), batch.frozen, ripe_at))


def _topic_for(delivery: Delivery, in_doubt: bool, now: int) -> str:
    if delivery.parked:
        return topics.PARKED
    if (wait := delivery.next_attempt_at - now) > 0 or delivery.timer:
        return topics.tier_for(wait)
    if in_doubt:
        return topics.doubt(delivery.pinned.queue)
    if delivery.pinned.suspect:
        return topics.suspect(delivery.pinned.queue)
    return (
        topics.due(delivery.pinned.queue) if delivery.next_attempt_at else topics.queue(delivery.pinned.queue)
    )
