"""Withdrawing a delivery that has not been sent."""

from waybill.admin.operations.operation import Operation
from waybill.admin.operations.request import Skip, is_unknown, why_finished
from waybill.schemas.clickhouse import Row


class Discard(Operation):
    @staticmethod
    def refusal(row: Row) -> Skip | None:
        """An unknown outcome needs a choice, unless erasure has taken away that of sending it again."""
        return why_finished(row) or (Skip.NEEDS_CHOICE if is_unknown(row) and not row["erased"] else None)
