"""Carrying out commands. One on a case is done at once, and one on a delivery when a sweep comes to it."""

from collections import deque
from collections.abc import Collection, Iterable
from typing import cast

from msgspec.structs import replace

from waybill.consumers.live_config import LiveConfig
from waybill.consumers.shard.cases import Cases
from waybill.consumers.shard.in_flight_request import InFlightRequest
from waybill.consumers.shard.inbox import Inbox
from waybill.consumers.shard.queues import PartitionQueues
from waybill.consumers.shard.sweeps import Sweep
from waybill.consumers.shard.transaction import PendingTransaction
from waybill.domain.cases import ERASED
from waybill.domain.checkpoint import Checkpoint
from waybill.domain.commands import CASE_ACTIONS, Action, Command, Objection
from waybill.domain.corrections import correct, discarded, erased
from waybill.domain.events import CommandApplied, Correction, Discarded, Erased, Event, Intervention
from waybill.domain.lifecycle import evolve, is_ending
from waybill.domain.work import Delivery, DeliveryBatch
from waybill.journal import scan
from waybill.ports import Place, Reader
from waybill.schemas import topics

_OPEN, _APPLIED = 0, 1
_CODES = {objection: code for code, objection in enumerate(Objection, start=2)}
"""How a checkpoint stores each ruling. New objections go at the end."""
_OBJECTIONS = {code: objection for objection, code in _CODES.items()}

_TARGETS_PER_ROUND = 100_000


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
        cases: Cases,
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
        self._cases = cases
        self._inherited = deque(saved.rulings)
        self._round: list[tuple[Command, bytearray]] = []
        self._round_ends = self.position
        self._targets: dict[str, list[tuple[int, int]]] = {}
        self._erasures: dict[str, Command] = {}
        """By target, for the whole round: its timers and linked deliveries hold the content too."""
        self._sweep = Sweep(partitions, reader, transaction.shard)
        self._rewrite = Sweep(partitions, reader, transaction.shard)
        self._requests_end = 0
        self._erased_in_flight: list[InFlightRequest] = []
        partitions.add_filter(self._apply)

    @property
    def rulings(self) -> tuple[bytes, ...]:
        return (*(bytes(codes) for _, codes in self._round), *self._inherited)

    @property
    def awaits_admission(self) -> bool:
        """Whether only forms that are not yet admitted keep the round open."""
        return bool(self._round) and self._sweep.is_done and not self._awaits_replies

    @property
    def _awaits_replies(self) -> bool:
        """A reply can take minutes, so meanwhile new commands join the round."""
        return self._sweep.is_done and not all(call.decided for call in self._erased_in_flight)

    def has_taken_up(self, end: int) -> bool:
        """Whether every command before that offset is done or under way, so that the filter knows its targets."""
        return not self._inbox.commands or self._inbox.commands[0].offset >= end

    async def names(self, ids: Iterable[str]) -> set[str]:
        """Those that a command may be about, of all that have been written and are not yet done."""
        place, waiting = Place(topics.COMMANDS, self._transaction.shard), [*self._inbox.commands]
        start, end = self._inbox.commands_read_to, await self._inbox.end_of(topics.COMMANDS)
        async for records in scan(self._reader, place, start, end):
            waiting += records
        return {
            each for each in ids if each in self._targets or any(each.encode() in r.value for r in waiting)
        }

    async def run(self, in_flight: Iterable[InFlightRequest], admitted_to: int) -> None:
        """First in a step, while every waiting delivery is in a partition's records or in `requests`."""
        if self._inbox.commands and self._cases.is_ready and (not self._round or self._awaits_replies):
            await self._begin(in_flight)
        if not self._sweep.is_done:
            await self._sweep.run(self._wanted)
            self._transaction.time.wake_in(-1)
        elif not self._round and any(at <= self._transaction.time.now() for at in self.repark_at):
            await self._rewrite_backlogs()
        if self.awaits_admission and (admitted_to >= self._requests_end or not self._targets):
            self._finish()

    async def _begin(self, in_flight: Iterable[InFlightRequest]) -> None:
        await self._config.control.catch_up()  # for the queues and revisions that a command names
        await self._partitions.open(self._config.control_state.queues)
        self._requests_end = await self._inbox.end_of(topics.REQUESTS)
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
        for call in in_flight:
            self._pass_over(call)
        if self._targets or self._erasures:
            self._sweep.begin(topics.work_topics(self._partitions.queues))
        if not self._round:
            self._finish()

    def _add(self, command: Command) -> None:
        codes = bytearray(self._inherited.popleft() if self._inherited else len(command.targets))
        for index, target in enumerate(command.targets):
            if codes[index] != _OPEN:
                continue
            if command.action in CASE_ACTIONS:
                objection = self._cases.act(command, target)
                codes[index], self._transaction.moved = _CODES[objection] if objection else _APPLIED, True
            else:
                self._targets.setdefault(target, []).append((len(self._round), index))
        self._round.append((command, codes))
        if command.action == Action.ERASE:
            self.withdrawn += [(target, command.at) for target in command.targets]
            self._erasures |= dict.fromkeys(command.targets, command)
            for target in command.targets:
                self._cases.withdraw(target, ERASED)

    def _pass_over(self, call: InFlightRequest) -> None:
        """Nothing can stop a request in flight. An erasure waits for the reply, to stop the next one."""
        objection = Objection.IN_DOUBT if call.frozen.doubt_since else Objection.IN_FLIGHT
        for member in call.members:
            if erasures := self._refuse(member, objection):
                self._targets[member.pinned.delivery_id] = erasures
        if any(member.pinned.delivery_id in self._targets for member in call.members):
            self._erased_in_flight.append(call)

    def _wanted(self) -> Collection[str]:
        return self._targets.keys() | self._erasures.keys() if self._erasures else self._targets

    async def _rewrite_backlogs(self) -> None:
        """The file that held a removed or erased form also holds later ones, and stays until they move too.
        So what can wait for ever is rewritten once more, when that file is sure to be closed."""
        if self._rewrite.is_done:
            everything = topics.work_topics(self._partitions.queues)
            self._rewrite.begin([topic for topic in everything if topic not in topics.TIERS_MS], whole=True)
        await self._rewrite.run(tuple)
        if self._rewrite.is_done:
            self.repark_at, self._transaction.moved = self.repark_at[1:], True
        self._transaction.time.wake_in(-1)

    def _finish(self) -> None:
        if self._erasures or topics.PARKED in self._sweep.rewritten:
            closed_in = self._config.setup.settings.kafka.segment_age * 3 // 2 + 1_000
            self.repark_at = (*self.repark_at[:1], self._transaction.time.now() + closed_in)
            self._sweep.rewritten.clear()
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
        self._round, self._targets, self._erasures, self._erased_in_flight = [], {}, {}, []
        self.position, self._transaction.moved = self._round_ends, True
        self._transaction.time.wake_in(-1)

    def _apply(self, batch: DeliveryBatch) -> DeliveryBatch:
        if not self._targets and not self._erasures:
            return batch
        if batch.frozen:
            return self._apply_in_doubt(batch)
        untouched, discards = [], dict[str, Command]()
        for member in batch.members:
            after = self._follow_case(member if member.timer else self._rule(member, discards), discards)
            if after is member:
                untouched.append(member)
            elif after:
                self._partitions.place(DeliveryBatch((after,)))
        return DeliveryBatch(tuple(untouched))

    def _apply_in_doubt(self, batch: DeliveryBatch) -> DeliveryBatch:
        """Its bytes cannot change, or the others in it could go twice. So it stops only once all are erased."""
        erasures = [self._refuse(member, Objection.IN_DOUBT) for member in batch.members]
        asked = [ruling for rulings in erasures for ruling in rulings]
        if not asked:
            return batch
        members = [
            evolve(m, erased(m, self._round[own[0][0]][0])) if own else m
            for m, own in zip(batch.members, erasures, strict=True)
        ]
        stops = all(member.erased for member in members)
        for number, index in asked:
            self._round[number][1][index] = _APPLIED if stops else _CODES[Objection.IN_DOUBT]
        if not stops:
            return replace(batch, members=tuple(members))
        for member, own in zip(members, erasures, strict=True):
            command, _ = self._round[(own or asked)[0][0]]
            now = self._transaction.time.now()
            self._carry_out(member, discarded(member, command, now, in_doubt=True), command)
        return replace(batch, members=())

    def _follow_case(self, member: Delivery | None, discards: dict[str, Command]) -> Delivery | None:
        """An erasure takes what was made from its target since the author looked. So does the discard of a
        form that is only now admitted."""
        if member is None:
            return None
        pinned = member.pinned
        if member.timer:
            return None if pinned.delivery_id in self._erasures or pinned.case in self._erasures else member
        command = self._erasures.get(pinned.case_id) or discards.get(pinned.case_id)
        if command is None or member.erased:
            return member
        ruling = correct(member, command, self._transaction.time.now())
        return member if isinstance(ruling, Objection) else self._carry_out(member, ruling, command)

    def _rule(self, member: Delivery, discards: dict[str, Command]) -> Delivery | None:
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
            if isinstance(ruling, Correction) and ruling.queue not in self._partitions.queues:
                codes[index] = _CODES[Objection.UNKNOWN_QUEUE]
                continue
            if isinstance(ruling, Discarded) and not delivery.attempt:
                discards[ruling.delivery_id] = command
            codes[index], delivery = _APPLIED, self._carry_out(delivery, ruling, command)
        return delivery

    def _carry_out(
        self,
        delivery: Delivery,
        event: Intervention | Erased,
        command: Command,
    ) -> Delivery | None:
        if not isinstance(event, Erased):
            self._transaction.events.append(cast(Event, event))
        if isinstance(event, Discarded):
            self.withdrawn.append((event.delivery_id, command.at))
            if command.action == Action.ERASE:
                self._cases.withdraw(event.delivery_id, ERASED, has_copies_due=bool(delivery.pinned.copy_to))
            else:
                self._cases.discard(delivery)
        if is_ending(event):
            return None
        after = evolve(delivery, event)
        if isinstance(event, Correction):
            self._cases.correct(delivery, after, min(command.at, event.at))
        return after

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
