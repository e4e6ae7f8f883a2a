"""What every action on deliveries provides. It judges from the audit; each shard's owner has the last word."""

from abc import ABC, abstractmethod

from waybill.admin.contents import Requests
from waybill.admin.desk import Desk
from waybill.admin.operations.request import Change, Request, Skip, Ticket
from waybill.schemas.clickhouse import Row


class Operation(ABC):
    """For one preview. Making one raises if the request cannot be right for any delivery."""

    def __init__(self, desk: Desk, request: Request, requests: Requests, ticket: Ticket) -> None:
        self.desk = desk
        self.request = request
        self.requests = requests
        self.ticket = ticket
        self.templates = current_templates(desk) if request.current_template else {}
        """For each queue, the revision that its targets take."""

    @staticmethod
    @abstractmethod
    def refusal(row: Row) -> Skip | None:
        """Why the action does not apply to a delivery in this state, whatever its options."""

    async def decide(self, row: Row) -> Change | Skip:
        """For a delivery that `refusal` lets through."""
        return Change(row["seq"])


def current_templates(desk: Desk) -> dict[str, str]:
    """Each queue's template revision in the settings now in force."""
    templates = desk.acceptance.pinner.templates
    return {name: templates[queue.template].revision for name, queue in desk.settings.queues.items()}
