"""What a case is owed when a timer comes due: an escalation, a return to review, or word to the visitor."""

from msgspec.structs import replace

from waybill.consumers.live_config import LiveConfig
from waybill.consumers.shard.case_index import CaseIndex
from waybill.consumers.shard.linking import Linker
from waybill.consumers.shard.recall import NotYetError, Recall
from waybill.consumers.shard.transaction import PendingTransaction
from waybill.domain import cases
from waybill.domain.cases import Case, Status
from waybill.domain.checkpoint import Checkpoint
from waybill.domain.events import (
    Cause,
    CopyFailed,
    DeadlineSet,
    EscalationEnded,
)
from waybill.domain.timers import bare_timer
from waybill.domain.work import Delivery

SOON_MS = 250
_LONGEST_RETRY_MS = 10_000


class Duties:
    def __init__(
        self,
        config: LiveConfig,
        transaction: PendingTransaction,
        index: CaseIndex,
        linker: Linker,
        recall: Recall,
        saved: Checkpoint,
    ) -> None:
        self._config = config
        self._time, self._shard = transaction.time, transaction.shard
        self._index = index
        self._linker = linker
        self._recall = recall
        self._unsure_before = max(saved.unsure_before, config.control_state.restored_at)

    def fulfil(self, reminder: Delivery, now: int) -> list[Delivery]:
        """Gives the deliveries for all that its case is owed by now, or the timer again if that must wait."""
        case_id, made = reminder.pinned.case, list[Delivery]()
        for deadline in self._index.get(case_id).overdue(now):
            if deadline.due_at < self._unsure_before:
                self.end(deadline, cases.RESTORED)
            elif not deadline.escalate_to:
                self.end(deadline, cases.END_OF_CHAIN)
        case = self._index.get(case_id)
        overdue, disowned, tells_visitor = case.overdue(now), case.owed_to_review, self._tells_visitor(case)
        if not (overdue or disowned or tells_visitor):
            return []
        try:
            form = self._with_content(reminder)
        except NotYetError:
            wait = min(SOON_MS << reminder.attempt // 4, _LONGEST_RETRY_MS)
            return [replace(reminder, attempt=min(reminder.attempt + 1, 64), next_attempt_at=now + wait)]
        if form and form.content.message:  # a program's email, which a copy would send to its customer again
            form = None
        for deadline in overdue:
            made += self._escalate(deadline, form)
        if form is None:
            return made
        for via in disowned:
            made += self._linker.to_review(self._index.get(case_id), via, form, now)
        if tells_visitor and not self._linker.is_suppressed(form):
            made += self._linker.to_visitor(
                Cause.CLOSING, form, self._index.get(case_id).remark(case_id, now)
            )
        return made

    def fail(self, case: Case, via: str, reason: str, now: int) -> bool:
        """Brings its deadline forward, and says whether that matters. A copy's failure starts no chain."""
        deadline = case.deadline(via)
        if case.is_unreported_copy(via) and not case.withdrawn:
            queue = case.links[via].queue
            self._index.record(CopyFailed(**case.remark(via, now), ref=via, queue=queue, reason=reason))
        if deadline is None or case.status is not Status.OPEN:
            return False
        if not 0 < deadline.due_at <= now:
            self.move(deadline, now, reason)
        return True

    def move(self, deadline: DeadlineSet, due_at: int, reason: str = "") -> None:
        fields = self._index.get(deadline.delivery_id).remark(deadline.via, self._time.now())
        self._index.record(replace(deadline, **fields, ref=str(fields["at"]), due_at=due_at, reason=reason))

    def end(self, deadline: DeadlineSet, obstacle: str) -> None:
        fields = self._index.get(deadline.delivery_id).remark(deadline.via, self._time.now())
        reason = deadline.reason or cases.UNACKNOWLEDGED
        self._index.record(
            EscalationEnded(
                **fields, ref=str(fields["at"]), queue=deadline.queue, reason=reason, obstacle=obstacle
            )
        )

    def timers_for(self, case: Case) -> list[Delivery]:
        times = {deadline.due_at for deadline in case.running if deadline.due_at}
        if case.owed_to_review or self._tells_visitor(case):
            times.add(self._time.now())
        return [bare_timer(case.case_id, at) for at in sorted(times)]

    def _escalate(self, deadline: DeadlineSet, form: Delivery | None) -> list[Delivery]:
        case = self._index.get(deadline.delivery_id)
        made = self._linker.escalation(case, deadline, form, self._time.now()) if form else []
        if not made:
            self.end(deadline, cases.END_OF_CHAIN if form else cases.NO_CONTENT)
        return made

    def _with_content(self, reminder: Delivery) -> Delivery | None:
        case_id = reminder.pinned.case
        if not reminder.erased:
            return reminder
        control_state = self._config.control_state
        if case_id in control_state.revoked_links:
            return None
        stored = control_state.content_stored.get(self._shard)
        links = self._index.get(case_id).links.values()
        forwards = [link.ref for link in links if link.cause == Cause.FORWARD]
        return self._recall.take(case_id, forwards, stored.offset if stored else 0)

    def _tells_visitor(self, case: Case) -> bool:
        return case.owes_closing and self._linker.settings.receipts.when_closed
