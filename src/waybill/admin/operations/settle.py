"""Settling an unknown outcome: as sent, or by sending it again."""

from waybill.admin.operations.operation import Operation
from waybill.admin.operations.replay import Replay
from waybill.domain.commands import Action


class MarkSent(Operation):
    action = Action.MARK_SENT
    label = "Mark as sent"
    question = "Mark {deliveries} as sent?"
    effect = "Nothing is sent. Choose this if you have seen that the email arrived."
    done = "Marked as sent"


class SendAgain(Replay):
    action = Action.SEND_AGAIN
    label = "Send again"
    question = "Send {deliveries} again?"
    effect = "If the provider did take the first, the email arrives twice."
    done = "Released to be sent again"
    risky = True
    as_wanted = ()
