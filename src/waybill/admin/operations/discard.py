"""Withdrawing a delivery that has not been sent."""

from waybill.admin.operations.action_request import Skip
from waybill.admin.operations.operation import Operation
from waybill.domain.commands import Action


class Discard(Operation):
    action = Action.DISCARD
    label = "Discard"
    question = "Discard {deliveries}?"
    effect = "A discarded delivery is never sent. This cannot be undone."
    done = "Discarded"
    risky = True
    as_wanted = (Skip.DISCARDED,)
