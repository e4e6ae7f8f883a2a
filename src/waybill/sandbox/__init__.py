"""A local email provider: a pure model of an account, and an HTTP server over it.

It shares no sending code with the pipeline, so that the pipeline can be judged against it. The server is in
`waybill.sandbox.server`; importing this package does not load it.
"""

from waybill.sandbox.account import Account, Call
from waybill.sandbox.faults import Fault
from waybill.sandbox.ledger import AcceptedEmail, Ledger, LoggedRequest
from waybill.sandbox.messages import Reply, Request
from waybill.sandbox.settings import AccountSettings

__all__ = [
    "AcceptedEmail",
    "Account",
    "AccountSettings",
    "Call",
    "Fault",
    "Ledger",
    "LoggedRequest",
    "Reply",
    "Request",
]
