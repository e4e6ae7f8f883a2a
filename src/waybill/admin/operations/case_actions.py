"""What a person does about a report: acknowledge it, close it, undo either, or say that it is not theirs.

Each acts on a whole case: a form's first delivery, and all that are linked to it.
"""

from functools import cached_property
from typing import ClassVar

from waybill.admin.content_lookup import is_retained
from waybill.admin.context import AdminContext
from waybill.admin.operations.action_request import Change, Skip, is_for_staff, is_unwanted_spam
from waybill.admin.operations.operation import Operation
from waybill.domain.commands import Action, Objection
from waybill.domain.events import State
from waybill.domain.routing import REVIEW
from waybill.schemas.clickhouse import Row


class _Response(Operation):
    as_wanted: ClassVar[tuple[str, ...]] = (
        Skip.ACKNOWLEDGED,
        Skip.CLOSED,
        Skip.UNACKNOWLEDGED,
        Skip.SAME_CASE,
        Objection.NOT_APPLICABLE,
    )

    @classmethod
    def refusal(cls, row: Row) -> Skip | None:
        if not is_for_staff(row):
            return Skip.NOT_FOR_STAFF
        if row["erased"]:
            return Skip.ERASED
        is_withdrawn = row["state"] == State.DISCARDED and not row["acknowledge_by"]
        return Skip.DISCARDED if is_withdrawn else cls._already(row)

    @staticmethod
    def _already(row: Row) -> Skip | None:
        return Skip.CLOSED if row["closed_at"] else None

    @classmethod
    def is_offered(cls, context: AdminContext, row: Row) -> bool:
        return super().is_offered(context, row) and row["state"] != State.QUARANTINED

    async def decide(self, row: Row) -> Change | Skip:
        if is_unwanted_spam(row, self.request):
            return Skip.QUARANTINED
        if (case := row["case_id"] or row["id"]) in self._cases:
            return Skip.SAME_CASE
        self._cases.add(case)
        return Change(seen=None)

    @cached_property
    def _cases(self) -> set[str]:
        return set()


class Acknowledge(_Response):
    action = Action.ACKNOWLEDGE
    label = "Acknowledge"
    question = "Acknowledge {deliveries}?"
    effect = "This records that someone is dealing with it, and stops it from escalating."
    done = "Acknowledged"

    @staticmethod
    def _already(row: Row) -> Skip | None:
        return _Response._already(row) or (Skip.ACKNOWLEDGED if row["acknowledged_at"] else None)


class Close(_Response):
    action = Action.CLOSE
    label = "Close"
    question = "Close {deliveries}?"
    effect = "This records that it has been dealt with. It stops escalating, and leaves review."
    done = "Closed"


class Reopen(_Response):
    action = Action.REOPEN
    label = "Reopen"
    question = "Reopen {deliveries}?"
    effect = "It becomes unacknowledged again, and can escalate."
    done = "Reopened"

    @staticmethod
    def _already(row: Row) -> Skip | None:
        return None if row["acknowledged_at"] or row["closed_at"] else Skip.UNACKNOWLEDGED


class Disown(_Response):
    action = Action.DISOWN
    label = "Not ours"
    question = "Send {deliveries} to review?"
    effect = "The review queue gets a copy. It stays unacknowledged, so it can still escalate."
    done = "Sent to review"
    as_wanted = (Skip.SAME_QUEUE, Skip.SAME_CASE, Objection.NOT_APPLICABLE)

    @staticmethod
    def _already(row: Row) -> Skip | None:
        return Skip.SAME_QUEUE if row["queue"] == REVIEW else _Response._already(row)

    @classmethod
    def is_offered(cls, context: AdminContext, row: Row) -> bool:
        """One that is not yet sent can simply be reassigned."""
        return super().is_offered(context, row) and row["state"] == State.SENT and is_retained(context, row)
