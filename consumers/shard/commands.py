"""Carrying out operators' commands on a shard's waiting and parked deliveries.

A log cannot be edited in the middle, so a partition that holds a target is rewritten: read from its head, and
written again at its tail. The old records are then behind the checkpoint, and the trimmer deletes them.
"""

from collections import deque
from dataclasses import dataclass

from msgspec.structs import replace

from waybill.consumers.live_config import LiveConfig
from waybill.consumers.sending.in_flight import InFlight, InFlightRequest
from waybill.consumers.shard.inbox import Inbox
from waybill.consumers.shard.queues import PartitionQueue, PartitionQueues
from waybill.consumers.shard.transaction import PendingTransaction
from waybill.domain.checkpoint import Checkpoint
from waybill.domain.commands import Action, Command, Objection
from waybill.domain.corrections import correct, discarded, erased
from waybill.domain.events import CommandApplied, Discarded, Erased, Event
from waybill.domain.lifecycle import evolve, is_ending
from waybill.domain.work import Delivery, DeliveryBatch
from waybill.journal import read_next
from waybill.ports import Place, Reader
from waybill.schemas import topics

_OPEN, _APPLIED = 0, 1
_CODES = {objection: code for code, objection in enumerate(Objection, start=2)}
"""How a checkpoint stores each ruling. New objections go at the end."""
_OBJECTIONS = {code: objection for objection, code in _CODES.items()}

_TARGETS_PER_ROUND = 100_000
_WORTH_A_SEARCH = 64
_BYTES_PER_STEP = 1024 * 1024


@dataclass
class _Sweep:
    partition: PartitionQueue
    end: int
    searched_to: int = 0
    rewrite_to: int = 0


class Commands:
    """Works in rounds, each on all the commands that have arrived, and a little in each step."""

    def __init__(
        self,
        config: LiveConfig,
        transaction: PendingTransaction,
        partitions: PartitionQueues,
        inbox: Inbox,
        reader: Reader,
        saved: Checkpoint,
        cases: object = None,
    ) -> None:
        self.position = inbox.commands_read_to
        self.repark_at = saved.repark_at
        self.withdrawn: list[tuple[str, int]] = []
        """Each delivery that was erased or discarded, and when that was asked. The shard drains it."""
        self._config = config
        self._transaction = transaction
        self._partitions = partitions
        self._inbox = inbox
        self._reader = reader
        self._inherited = deque(saved.rulings)
        self._round: list[tuple[Command, bytearray]] = []
        self._round_ends = self.position
        self._targets: dict[str, list[tuple[int, int]]] = {}
        self._sweeps: deque[_Sweep] = deque()
        self._requests_end = 0
        self._erased_in_flight: list[InFlightRequest] = []
        partitions.add_filter(self._apply)

    @property
    def rulings(self) -> tuple[bytes, ...]:
        return (*(bytes(codes) for _, codes in self._round), *self._inherited)

    @property
    def awaits_admission(self) -> bool:
        """Whether only forms that are not yet admitted keep the round open."""
        return bool(self._round) and not self._sweeps and not self._awaits_replies

    @property
    def _awaits_replies(self) -> bool:
        """A reply can take minutes, so meanwhile new commands join the round."""
        return not self._sweeps and not all(call.decided for call in self._erased_in_flight)

    def has_taken_up(self, end: int) -> bool:
        """Whether every command before that offset is done or under way, so that the filter knows its targets."""
        return not self._inbox.commands or self._inbox.commands[0].offset >= end

    async def run(self, in_flight: InFlight, admitted_to: int) -> None:
        """First in a step, while every waiting delivery is in a partition's records or in `requests`."""
        now = self._transaction.time.now()
        if self._inbox.commands and (not self._round or self._awaits_replies):
            await self._begin(in_flight)
        elif not self._round and not self._sweeps and any(at <= now for at in self.repark_at):
            parked = self._partitions.by_topic[topics.PARKED]
            self._sweeps.append(_Sweep(parked, parked.end, parked.end, parked.end))
        if self._sweeps:
            await self._sweep()
            self._transaction.time.wake_in(-1)
        if self.awaits_admission and (admitted_to >= self._requests_end or not self._targets):
            self._finish()

    async def _begin(self, in_flight: InFlight) -> None:
        await self._config.control.catch_up()  # for the queues and revisions that a command names
        await self._partitions.open(self._config.control_state.queues)
        self._requests_end = await self._inbox.requests_end()
        room = _TARGETS_PER_ROUND
        while self._inbox.commands and room > 0:
            record = self._inbox.commands.popleft()
            self._round_ends = record.offset + 1
            command = self._transaction.decode(topics.COMMANDS, record, Command)
            if command and command.action in list(Action):
                self._add(command)
                room -= len(command.targets)
            elif command:
                self._transaction.set_aside(topics.COMMANDS, record)
        for call in in_flight.open:
            self._pass_over(call)
        partitions = [
            self._partitions.by_topic[topic] for topic in topics.work_topics(self._partitions.queues)
        ]
        self._sweeps = deque(_Sweep(partition, partition.end) for partition in partitions)
        if not self._round:
            self._finish()

    def _add(self, command: Command) -> None:
        codes = bytearray(self._inherited.popleft() if self._inherited else len(command.targets))
        for index, target in enumerate(command.targets):
            if codes[index] == _OPEN:
                self._targets.setdefault(target, []).append((len(self._round), index))
        self._round.append((command, codes))
        if command.action == Action.ERASE:
            self.withdrawn += [(target, command.at) for target in command.targets]

    def _pass_over(self, call: InFlightRequest) -> None:
        """Nothing can stop a request in flight. An erasure waits for the reply, to stop the next one."""
        objection = Objection.IN_DOUBT if call.frozen.doubt_since else Objection.IN_FLIGHT
        for member in call.members:
            if erasures := self._refuse(member, objection):
                self._targets[member.pinned.delivery_id] = erasures
        if any(member.pinned.delivery_id in self._targets for member in call.members):
            self._erased_in_flight.append(call)

    async def _sweep(self) -> None:
        moved = 0
        while self._sweeps and moved < _BYTES_PER_STEP:
            sweep = self._sweeps[0]
            partition, start = sweep.partition, max(sweep.searched_to, sweep.partition.position.offset)
            head = await partition.head() if partition.position.offset < sweep.rewrite_to else None
            if head and partition.position.offset < sweep.rewrite_to:
                moved += sum(member.size for member in head.members)
                self._partitions.place(self._partitions.take(partition))
            elif self._targets and start < sweep.end:
                moved += await self._search(sweep, start)
            else:
                self._swept(self._sweeps.popleft())

    async def _search(self, sweep: _Sweep, start: int) -> int:
        """Looking for a few ids in the raw records costs far less than rewriting a partition that has none."""
        if len(self._targets) > _WORTH_A_SEARCH:
            sweep.searched_to = sweep.rewrite_to = sweep.end
            return 0
        batch = await read_next(self._reader, Place(sweep.partition.topic, self._transaction.shard), start)
        ids = [target.encode() for target in self._targets]
        if any(target in record.value for record in batch.records for target in ids):
            keeps_order = (
                sweep.partition.topic != topics.PARKED and sweep.partition.topic not in topics.TIERS_MS
            )
            sweep.rewrite_to = sweep.end if keeps_order else min(batch.next_offset, sweep.end)
        sweep.searched_to = batch.next_offset
        return sum(len(record.value) for record in batch.records) // 8

    def _swept(self, sweep: _Sweep) -> None:
        """The file that held a removed delivery also holds later ones, and stays until they move too.
        So `parked` is rewritten once more, when that file is sure to be closed."""
        if sweep.partition.topic != topics.PARKED or not sweep.rewrite_to:
            return
        now, segment_age = self._transaction.time.now(), self._config.setup.settings.kafka.segment_age
        if self._round:
            self.repark_at = (*self.repark_at[:1], now + segment_age * 3 // 2 + 1_000)
        else:
            self.repark_at = self.repark_at[1:]
        self._transaction.moved = True

    def _finish(self) -> None:
        for command, codes in self._round:
            applied = CommandApplied(
                at=self._transaction.time.now(),
                shard=self._transaction.shard,
                command_id=command.command_id,
                part=command.part,
                applied=codes.count(_APPLIED),
                refused={
                    target: _OBJECTIONS.get(code, Objection.SETTLED).value
                    for target, code in zip(command.targets, codes, strict=True)
                    if code != _APPLIED
                },
            )
            self._transaction.events.append(applied)
        self._round, self._targets, self._erased_in_flight = [], {}, []
        self.position, self._transaction.moved = self._round_ends, True
        self._transaction.time.wake_in(-1)

    def _apply(self, batch: DeliveryBatch) -> DeliveryBatch:
        if not self._targets:
            return batch
        if batch.frozen:
            return self._apply_in_doubt(batch)
        untouched = []
        for member in batch.members:
            after = self._rule(member)
            if after is member:
                untouched.append(member)
            elif after:
                self._partitions.place(DeliveryBatch((after,)))
        return DeliveryBatch(tuple(untouched))

    def _apply_in_doubt(self, envelope: DeliveryBatch) -> DeliveryBatch:
        """Its bytes cannot change, or the others in it could go twice. So it stops only once all are erased."""
        erasures = [self._refuse(member, Objection.IN_DOUBT) for member in envelope.members]
        asked = [ruling for rulings in erasures for ruling in rulings]
        if not asked:
            return envelope
        members = [
            evolve(m, erased(m, self._round[own[0][0]][0])) if own else m
            for m, own in zip(envelope.members, erasures, strict=True)
        ]
        stops = all(member.erased for member in members)
        for number, index in asked:
            self._round[number][1][index] = _APPLIED if stops else _CODES[Objection.IN_DOUBT]
        if not stops:
            return replace(envelope, members=tuple(members))
        for member, own in zip(members, erasures, strict=True):
            command, _ = self._round[(own or asked)[0][0]]
            self._record(discarded(member, command, self._transaction.time.now(), in_doubt=True), command)
        return replace(envelope, members=())

    def _rule(self, member: Delivery) -> Delivery | None:
        delivery: Delivery | None = member
        for number, index in self._targets.pop(member.pinned.delivery_id, ()):
            command, codes = self._round[number]
            now, seen = (
                self._transaction.time.now(),
                command.seen[index] if index < len(command.seen) else None,
            )
            ruling = Objection.SETTLED if delivery is None else correct(delivery, command, now, seen)
            if isinstance(ruling, Objection):
                codes[index] = _CODES[ruling]
                continue
            assert delivery
            after = None if is_ending(ruling) else evolve(delivery, ruling)
            if self._has_partition(after):
                codes[index], delivery = _APPLIED, after
                self._record(None if isinstance(ruling, Erased) else ruling, command)
            else:
                codes[index] = _CODES[Objection.UNKNOWN_QUEUE]
        return delivery

    def _record(self, event: Event | None, command: Command) -> None:
        self._transaction.events += [event] if event else []
        if isinstance(event, Discarded):
            self.withdrawn.append((event.delivery_id, command.at))

    def _has_partition(self, delivery: Delivery | None) -> bool:
        return delivery is None or bool(delivery.parked) or delivery.pinned.queue in self._partitions.queues

    def _refuse(self, member: Delivery, objection: Objection) -> list[tuple[int, int]]:
        """Every command on it but erasures, which it gives back to be ruled on."""
        erasures = []
        for number, index in self._targets.pop(member.pinned.delivery_id, ()):
            command, codes = self._round[number]
            if command.action == Action.ERASE:
                erasures.append((number, index))
            else:
                codes[index] = _CODES[objection]
        return erasures
