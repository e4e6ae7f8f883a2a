"""A case: one form and the deliveries linked to it. Its state, what people may do to it, and what it is owed."""

from enum import StrEnum
from typing import TypedDict

from msgspec import Struct

from waybill.domain.commands import Action, Command, Objection
from waybill.domain.events import (
    Acknowledged,
    CaseRemark,
    Cause,
    Closed,
    CopyFailed,
    DeadlineSet,
    Disowned,
    EscalationCancelled,
    EscalationEnded,
    Linked,
    Reopened,
    Response,
)
from waybill.domain.routing import REVIEW

FIRST_TURN = 1
"""Of a delivery's first deadline, which admission sets without reading the case."""

# Why a delivery escalates, or goes to review.
UNACKNOWLEDGED, BOUNCED, FAILED, DISOWNED = "unacknowledged", "bounced", "failed", "disowned"
# Why it no longer can.
DISCARDED, ERASED, REASSIGNED = "discarded", "erased", "reassigned"
# What stood in the way when it should have. So can a discard.
END_OF_CHAIN, NO_CONTENT, RESTORED = "end_of_chain", "no_content", "restored"


class Status(StrEnum):
    OPEN = "open"
    ACKNOWLEDGED = "acknowledged"
    CLOSED = "closed"


AnyResponse = Acknowledged | Closed | Reopened | Disowned

_RESPONSES: dict[str, tuple[type[AnyResponse], set[Status]]] = {
    Action.ACKNOWLEDGE: (Acknowledged, {Status.OPEN}),
    Action.CLOSE: (Closed, {Status.OPEN, Status.ACKNOWLEDGED}),
    Action.REOPEN: (Reopened, {Status.ACKNOWLEDGED, Status.CLOSED}),
    Action.DISOWN: (Disowned, {Status.OPEN, Status.ACKNOWLEDGED}),
}
"""Each action's event, and the statuses that it applies to."""
_STATUS_AFTER: dict[type, Status] = {Acknowledged: Status.ACKNOWLEDGED, Closed: Status.CLOSED}


class RemarkFields(TypedDict):
    delivery_id: str
    at: int
    via: str
    turn: int


class Case(Struct, omit_defaults=True):
    """The fold of a case's remarks. A transaction writes its events by type and not in order, so the result
    depends neither on their order nor on seeing one twice."""

    case_id: str
    turn: int = FIRST_TURN
    at: int = 0
    status: Status = Status.OPEN
    status_turn: int = 0
    withdrawn: str = ""  # why nothing more is sent for it
    deadlines: dict[str, DeadlineSet] = {}  # each delivery's latest
    ended: dict[str, int] = {}  # the turn at which each delivery's deadline was last met or cancelled
    links: dict[str, Linked] = {}
    disowned: list[str] = []
    failed_copies: list[str] = []

    def apply(self, event: CaseRemark) -> None:
        via = event.via
        self.turn, self.at = max(self.turn, event.turn), max(self.at, event.at)
        if _ends_a_deadline(event):
            self.ended[via] = max(self.ended.get(via, 0), event.turn)
        if isinstance(event, Response) and event.turn > self.status_turn:
            self.status, self.status_turn = _STATUS_AFTER.get(type(event), Status.OPEN), event.turn
        match event:
            case DeadlineSet() if via not in self.deadlines or event.turn > self.deadlines[via].turn:
                self.deadlines[via] = event
            case Linked():
                self.links[event.ref] = event
            case Disowned() if via not in self.disowned:
                self.disowned.append(via)
            case CopyFailed() if via not in self.failed_copies:
                self.failed_copies.append(via)
            case EscalationCancelled() if via == self.case_id and event.reason != REASSIGNED:
                self.withdrawn = ERASED if self.withdrawn == ERASED else event.reason

    def remark(self, via: str, now: int) -> RemarkFields:
        """For its next one. Times only rise, since the audit orders remarks by them."""
        return {"delivery_id": self.case_id, "at": max(now, self.at + 1), "via": via, "turn": self.turn + 1}

    def deadline(self, via: str) -> DeadlineSet | None:
        """One that has been neither met nor cancelled. An acknowledgement only suspends it."""
        found = self.deadlines.get(via)
        return found if found and not self.withdrawn and found.turn > self.ended.get(via, 0) else None

    @property
    def running(self) -> list[DeadlineSet]:
        return [*filter(None, map(self.deadline, self.deadlines))] if self.status is Status.OPEN else []

    def overdue(self, now: int) -> list[DeadlineSet]:
        return [deadline for deadline in self.running if 0 < deadline.due_at <= now]

    @property
    def owed_to_review(self) -> list[str]:
        """The deliveries that were disowned, and have not gone there yet."""
        gone = {link.via for link in self.links.values() if link.reason == DISOWNED}
        return [] if self.withdrawn else [via for via in self.disowned if via not in gone]

    @property
    def owes_closing(self) -> bool:
        """Only a visitor who got a receipt is told, and only once."""
        causes = {link.cause for link in self.links.values()}
        is_closed = self.status is Status.CLOSED and not self.withdrawn
        return is_closed and Cause.RECEIPT in causes and Cause.CLOSING not in causes

    def outlives(self, via: str) -> bool:
        """Whether an answer is still wanted if that delivery is discarded, and cancelling it would hide that."""
        if via == self.case_id:
            causes = {link.cause for link in self.links.values()}
            return bool(self.deadlines and causes & {Cause.ESCALATION, Cause.FORWARD})
        others = self.deadlines.keys() - {via}
        return bool(others) and not any(map(self.deadline, others))

    def is_unreported_copy(self, via: str) -> bool:
        link = self.links.get(via)
        return bool(link and link.cause == Cause.COPY and via not in self.failed_copies)


def respond(case: Case, command: Command, via: str, now: int) -> AnyResponse | Objection:
    kind, applies_to = _RESPONSES[command.action]
    if case.withdrawn == ERASED:
        return Objection.ERASED
    if case.status not in applies_to or (kind is Disowned and not _can_disown(case, via)):
        return Objection.NOT_APPLICABLE
    return kind(**case.remark(via, now), ref=command.command_id, actor=command.actor, note=command.note)


def _can_disown(case: Case, via: str) -> bool:
    is_in_review = via in case.links and case.links[via].queue == REVIEW
    return not (case.withdrawn or is_in_review or via in case.disowned)


def _ends_a_deadline(event: CaseRemark) -> bool:
    is_escalation = isinstance(event, Linked) and event.cause == Cause.ESCALATION
    return is_escalation or isinstance(event, EscalationEnded | EscalationCancelled)
