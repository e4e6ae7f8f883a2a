"""What every action on deliveries provides. It judges from the audit; each shard's owner has the last word."""

from typing import ClassVar

from waybill.admin.context import AdminContext
from waybill.admin.operations.action_request import ActionRequest, Change, Skip, Ticket
from waybill.domain import lifecycle
from waybill.domain.commands import Action, Objection
from waybill.schemas.clickhouse import Row


class Operation:
    """For one preview. Making one raises if the request cannot be right for any delivery."""

    action: ClassVar[Action]
    label: ClassVar[str]
    question: ClassVar[str]
    """It may use {deliveries} and {to}."""
    effect: ClassVar[str]
    done: ClassVar[str]
    risky: ClassVar[bool] = False
    as_wanted: ClassVar[tuple[str, ...]] = ()
    """The reasons for doing nothing that are no failure, so that a command can safely be run twice."""

    def __init__(self, context: AdminContext, request: ActionRequest, ticket: Ticket) -> None:
        self.context = context
        self.request = request
        self.ticket = ticket
        self.templates = current_templates(context) if request.current_template else {}
        """For each queue, the revision that its targets take."""

    @classmethod
    def refusal(cls, row: Row) -> Skip | None:
        """Why the action does not apply to a delivery in this state, whatever its options."""
        phase = lifecycle.phase_of(row["state"], row["reason"])
        match objection := lifecycle.objection(cls.action, phase, erased=row["erased"]):
            case None:
                return None
            case Objection.SETTLED:
                return Skip(row["state"])
            case Objection.NOT_APPLICABLE:
                return Skip.OUTCOME_KNOWN
            case _:
                return Skip(objection)

    @classmethod
    def is_offered(cls, context: AdminContext, row: Row) -> bool:
        """Whether a page should show a button for it."""
        return not cls.refusal(row)

    async def decide(self, row: Row) -> Change | Skip:
        """For a delivery that `refusal` lets through."""
        return Change(row["seq"])


def current_templates(context: AdminContext) -> dict[str, str]:
    """Each queue's template revision in the settings now in force."""
    templates = context.writer.pinner.templates
    return {name: templates[queue.template].revision for name, queue in context.settings.queues.items()}
