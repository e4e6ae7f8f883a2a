"""Follows each form past its sending: to a person's acknowledgement, or else down its chain of escalations."""

from collections.abc import Awaitable, Callable, Iterable

from msgspec.structs import replace

from waybill.consumers.live_config import LiveConfig
from waybill.consumers.shard.case_index import CaseIndex
from waybill.consumers.shard.duties import SOON_MS, Duties
from waybill.consumers.shard.linking import Linker, first_fields, link_event
from waybill.consumers.shard.queues import PartitionQueues
from waybill.consumers.shard.recall import Recall
from waybill.consumers.shard.receipts import ReceiptLimits, wants_receipt
from waybill.consumers.shard.transaction import PendingTransaction
from waybill.domain import cases
from waybill.domain.cases import Case, Status
from waybill.domain.checkpoint import Checkpoint
from waybill.domain.commands import Action, Command, Objection
from waybill.domain.events import (
    Cause,
    EscalationCancelled,
    Reason,
    ReceiptWithheld,
    Reopened,
    State,
)
from waybill.domain.timers import Timer, bare_timer, timer
from waybill.domain.work import Delivery, DeliveryBatch
from waybill.ports import Log

NamedByCommands = Callable[[Iterable[str]], Awaitable[set[str]]]

_WORTH_DROPPING_MS = 3_600_000
"""An acknowledged form's timer with longer to go is dropped, so that it does not keep the content."""


class Cases:
    """What needs a case's state waits as a timer until the index has caught up. Sending never waits for it."""

    def __init__(
        self,
        config: LiveConfig,
        transaction: PendingTransaction,
        partitions: PartitionQueues,
        index: CaseIndex,
        recall: Recall,
        receipts: ReceiptLimits,
        saved: Checkpoint,
    ) -> None:
        self.timers_lost = saved.timers_lost
        self._time = transaction.time
        self._transaction = transaction
        self._partitions = partitions
        self._index = index
        self._receipts = receipts
        self._linker = Linker(config, partitions, index.record)
        self._duties = Duties(config, transaction, index, self._linker, recall, saved)
        self._open_cases: list[str] = []

    @property
    def is_ready(self) -> bool:
        return self._index.is_ready

    async def catch_up(self, log: Log) -> None:
        self._open_cases = await self._index.catch_up(log, list_open=self.timers_lost)

    def replace_lost_timers(self) -> None:
        """After a repair. Those that survived are doubled, which does no harm."""
        if self.timers_lost and self.is_ready:
            for case_id in self._open_cases:
                self._place(self._duties.timers_for(self._index.get(case_id)))
            self.timers_lost, self._open_cases, self._transaction.moved = False, [], True

    # What happens to deliveries

    def admit(self, delivery: Delivery, *, keyed: bool) -> list[Delivery]:
        """Gives the copies, the receipt and the timers that go with a delivery from `requests`."""
        if delivery.content.message:  # a program's email is no report
            return []
        pinned = delivery.pinned
        made: list[Delivery] = []
        is_watched = pinned.acknowledge_within_ms or pinned.escalate_to
        if pinned.case_id:
            fields = first_fields(pinned, pinned.at)
            self._index.record(replace(link_event(pinned, fields), via=pinned.forwarded_from))
            made += self._handle(timer(delivery, Timer.FORWARDED, pinned.at), pinned.at) if is_watched else []
        if (is_watched or pinned.copy_to) and delivery.parked != State.QUARANTINED:
            made += self._linker.start(delivery, pinned.at)
        if pinned.receipt and wants_receipt(delivery):
            made += self._receipt(delivery, keyed=keyed)
        return made

    def notice_failures(self, batch: DeliveryBatch) -> DeliveryBatch:
        """A filter, which changes nothing: a dead letter or an unknown outcome escalates at once."""
        for member in batch.members:
            if member.parked and member.parked != State.QUARANTINED:
                kind = Timer.OUTCOME_UNKNOWN if member.parked == Reason.OUTCOME_UNKNOWN else Timer.FAILED
                now = self._time.now()
                self._place(self._handle(timer(member, kind, now), now))
        return batch

    def correct(self, before: Delivery, after: Delivery, at: int) -> None:
        """A release from quarantine starts a deadline, and another queue replaces it with its own."""
        via = after.pinned.delivery_id
        is_moved = before.pinned.queue != after.pinned.queue
        if after.goes_outside or after.pinned.cause == Cause.COPY:
            return
        if is_moved:
            self.withdraw(via, cases.REASSIGNED)
        if is_moved or before.parked == State.QUARANTINED:
            delivery = self._linker.as_reassigned(after) if is_moved else after
            self._place(self._linker.start(delivery, at, self._index.get(after.pinned.case)))

    def discard(self, delivery: Delivery) -> None:
        """Once a form has been handed on, a discard takes one email from its case, and is no answer to it."""
        via = delivery.pinned.delivery_id
        case = self._index.get(via)
        if not case.outlives(via):
            self.withdraw(via, cases.DISCARDED, has_copies_due=bool(delivery.pinned.copy_to))
        elif case.status is Status.OPEN and (deadline := case.deadline(via)):  # or it is kept for an undo
            self._duties.end(deadline, cases.DISCARDED)

    def withdraw(self, via: str, reason: str, *, has_copies_due: bool = False) -> None:
        """Of a form's first delivery, any reason but a reassignment ends all that the case is owed."""
        known = self._index.find(via)
        case = known or Case(via)
        ends_case = via == case.case_id and reason != cases.REASSIGNED
        if case.deadline(via) or (ends_case and (known or has_copies_due) and case.withdrawn != reason):
            fields = case.remark(via, self._time.now())
            self._index.record(EscalationCancelled(**fields, ref=str(fields["at"]), reason=reason))

    # What people and providers say

    def act(self, command: Command, via: str) -> Objection | None:
        now, case = self._time.now(), self._index.get(via)
        if command.action == Action.BOUNCE:
            if not self._duties.fail(case, via, cases.BOUNCED, now):
                return Objection.NOT_APPLICABLE
            self._place([bare_timer(case.case_id, now)])
            return None
        was_open = case.status is Status.OPEN
        response = cases.respond(case, command, via, now)
        if isinstance(response, Objection):
            return response
        self._index.record(response)
        if not was_open:  # its deadlines run again, and one that has passed starts afresh
            for deadline in self._index.get(via).overdue(now):
                self._duties.move(deadline, deadline.within_ms and now + deadline.within_ms)
        if not was_open or command.action != Action.ACKNOWLEDGE:
            self._place(self._duties.timers_for(self._index.get(via)))
        return None

    # What time does

    async def ripen(
        self, batches: list[DeliveryBatch], named_by_commands: NamedByCommands
    ) -> list[DeliveryBatch]:
        """Replaces each timer that is due with what it leads to. A command that was written first goes first."""
        now = self._time.now()
        due = [m.pinned.case for b in batches for m in b.members if m.timer and m.next_attempt_at <= now]
        held = await self._held_back(due, named_by_commands) if due and self.is_ready else set()
        return [self._ripened(batch, held, now) for batch in batches]

    def _ripened(self, batch: DeliveryBatch, held: set[str], now: int) -> DeliveryBatch:
        members: list[Delivery] = []
        for member in batch.members:
            if member.timer and member.next_attempt_at <= now:
                members += self._later(member) if member.pinned.case in held else self._handle(member, now)
            elif not (member.timer and self._is_needless(member, now)):
                members.append(member)
        return DeliveryBatch(tuple(members), batch.frozen)

    async def _held_back(self, due: list[str], named_by_commands: NamedByCommands) -> set[str]:
        self._index.expect(due)
        found = map(self._index.get, due)
        case_of = {each: case.case_id for case in found for each in (case.case_id, *case.links)}
        return {case_of[each] for each in await named_by_commands(case_of)}

    def _later(self, reminder: Delivery) -> list[Delivery]:
        return [replace(reminder, next_attempt_at=self._time.now() + SOON_MS)]

    def _is_needless(self, reminder: Delivery, now: int) -> bool:
        if reminder.timer != Timer.DEADLINE or reminder.next_attempt_at - now < _WORTH_DROPPING_MS:
            return False
        case = self._index.find(reminder.pinned.case) if self.is_ready else None
        return bool(case and case.deadlines and not case.running)

    def _handle(self, reminder: Delivery, now: int) -> list[Delivery]:
        if not self.is_ready:
            return self._later(reminder)
        pinned = reminder.pinned
        case, via = self._index.get(pinned.case), pinned.delivery_id
        match reminder.timer:
            case Timer.SEND_TIME:
                return [] if case.withdrawn else self._linker.copies(reminder, pinned.send_at, case)
            case Timer.FORWARDED:
                self._reopen_for(case, reminder)
                return []
            case Timer.FAILED | Timer.OUTCOME_UNKNOWN:
                if not self._duties.fail(case, via, reminder.timer, now):
                    return []
            case _ if via not in case.deadlines and pinned.acknowledge_within_ms:  # `events` has lost it
                self._linker.set_deadline(
                    pinned, reminder.next_attempt_at, case.remark(via, self._time.now())
                )
        return self._duties.fulfil(reminder, now)

    def _reopen_for(self, case: Case, forward: Delivery) -> None:
        """Whoever acknowledged it has handed it on, so only its new queue's deadline runs."""
        via = forward.pinned.delivery_id
        if case.status is Status.OPEN or case.withdrawn:
            return
        for other in [*case.deadlines]:
            if other != via:
                self.withdraw(other, cases.REASSIGNED)
        fields = self._index.get(case.case_id).remark(via, self._time.now())
        note = f"forwarded to {forward.pinned.queue}"
        self._index.record(Reopened(**fields, ref=via, actor="waybill", note=note))

    def _receipt(self, form: Delivery, *, keyed: bool) -> list[Delivery]:
        fields, settings = first_fields(form.pinned, form.pinned.at), self._linker.settings.receipts
        reason = Reason.SUPPRESSED.value if self._linker.is_suppressed(form) else ""
        if reason := reason or self._receipts.refusal(form, settings, self._time.now(), keyed=keyed):
            self._index.record(ReceiptWithheld(**fields, ref=reason, reason=reason))
            return []
        return self._linker.to_visitor(Cause.RECEIPT, form, fields)

    def _place(self, made: list[Delivery]) -> None:
        if made:
            self._partitions.place(DeliveryBatch(tuple(made)))
            self._time.wake_in(-1)
