"""Reviving a parked delivery in its own queue, or correcting a waiting one's template or recipients."""

from functools import cached_property
from typing import ClassVar

from waybill.admin.context import AdminContext
from waybill.admin.operations.action_request import Change, Readdressed, Skip, is_unwanted_spam
from waybill.admin.operations.current_recipients import Addresser, are_alike
from waybill.admin.operations.operation import Operation, current_templates
from waybill.admin.shard_commands import Destination
from waybill.domain.commands import Action, Objection
from waybill.domain.lifecycle import PARKED
from waybill.schemas.clickhouse import Row


class Replay(Operation):
    action = Action.REPLAY
    label = "Replay"
    question = "Replay {deliveries}?"
    effect = "Each goes back to its queue, to be sent to the recipients below."
    done = "Replayed"
    as_wanted: ClassVar[tuple[str, ...]] = (
        Skip.SENT,
        Skip.WAITING,
        Skip.CURRENT_TEMPLATE,
        Objection.NOT_APPLICABLE,
    )

    @classmethod
    def is_offered(cls, context: AdminContext, row: Row) -> bool:
        """One that is waiting is replayed only to change its template."""
        outdated = current_templates(context).get(row["queue"]) not in (None, row["template_revision"])
        return super().is_offered(context, row) and (row["state"] in PARKED or outdated)

    async def decide(self, row: Row) -> Change | Skip:
        """It never guesses between the recipients that a delivery has and those that it would get today."""
        if is_unwanted_spam(row, self.request):
            return Skip.QUARANTINED
        if row["queue"] not in self.context.control.state.queues:
            return Skip.UNKNOWN_QUEUE
        choice = self.request.recipients
        if (idle := self._why_idle(row)) and choice != "current":
            return idle
        pinned = Destination(row["queue"], row["owner"], tuple(row["recipients"]))
        current = await self._current(row)
        if current and are_alike(current.recipients, pinned.recipients):
            return idle or Change(row["seq"], pinned)
        self._count_changed(pinned, current)
        if choice is None:
            return Skip.RECIPIENTS_CHANGED
        chosen = current if choice == "current" else pinned
        return Change(row["seq"], chosen) if chosen else Skip.UNKNOWN_QUEUE

    def _why_idle(self, row: Row) -> Skip | None:
        """Why there is nothing to do, if its recipients stay."""
        if row["state"] in PARKED:
            return None
        if row["queue"] not in self.templates:
            return Skip.WAITING
        return Skip.CURRENT_TEMPLATE if self.templates[row["queue"]] == row["template_revision"] else None

    async def _current(self, row: Row) -> Destination | None:
        if (queue := self.context.settings.queues.get(row["queue"])) is None:
            return None
        return Destination(row["queue"], queue.owner, await self._addresser.recipients(row))

    def _count_changed(self, pinned: Destination, current: Destination | None) -> None:
        pair = ", ".join(pinned.recipients), ", ".join(current.recipients) if current else ""
        if pair not in self._changed:
            self._changed[pair] = Readdressed(pinned=pair[0], current=pair[1])
            self.ticket.recipients_changed.append(self._changed[pair])
        self._changed[pair].count += 1

    @cached_property
    def _changed(self) -> dict[tuple[str, str], Readdressed]:
        return {}

    @cached_property
    def _addresser(self) -> Addresser:
        return Addresser(self.context)
