"""Settling an unknown outcome: as sent, or by sending it again."""

from waybill.admin.operations.operation import Operation
from waybill.admin.operations.replay import Replay
from waybill.admin.operations.request import Skip, is_unknown, why_finished
from waybill.schemas.clickhouse import Row


class MarkSent(Operation):
    @staticmethod
    def refusal(row: Row) -> Skip | None:
        return why_finished(row) or (None if is_unknown(row) else Skip.OUTCOME_KNOWN)


class SendAgain(Replay):
    @staticmethod
    def refusal(row: Row) -> Skip | None:
        return MarkSent.refusal(row) or (Skip.ERASED if row["erased"] else None)
