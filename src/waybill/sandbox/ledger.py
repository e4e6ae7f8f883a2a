"""What the provider accepted and what it was asked: the evidence by which a sender is judged."""

from collections import Counter, deque
from typing import Any

import msgspec

from waybill.domain.send_contract import PostedEmail, decode_email

DELIVERY_TAG = "delivery_id"


class AcceptedEmail(msgspec.Struct, frozen=True, gc=False):
    id: str
    at: float
    key: str | None
    delivery_id: str | None
    raw: bytes

    @property
    def json(self) -> Any:
        return msgspec.json.decode(self.raw)

    @property
    def email(self) -> PostedEmail:
        return decode_email(self.raw)


class LoggedRequest(msgspec.Struct, gc=False):
    """Logged on arrival. `status` is None while it runs, and stays so if no reply is sent."""

    at: float
    method: str
    path: str
    key: str | None
    body_hash: str
    batch_size: int
    fault: str | None = None
    status: int | None = None
    replayed: bool = False
    accepted: int = 0


class Ledger:
    """Lists the newest `keep` emails and requests, or all if None. The counts cover everything."""

    def __init__(self, keep: int | None = None) -> None:
        self.emails: deque[AcceptedEmail] = deque(maxlen=keep)
        self.requests: deque[LoggedRequest] = deque(maxlen=keep)
        self.deliveries: Counter[str] = Counter()
        self.statuses: Counter[int | None] = Counter()
        self.total_emails = 0
        self.total_requests = 0
        self.total_replays = 0
        self.total_duplicates = 0

    def accept(self, email: AcceptedEmail) -> None:
        self.emails.append(email)
        self.total_emails += 1
        if email.delivery_id is not None:
            self.total_duplicates += email.delivery_id in self.deliveries
            self.deliveries[email.delivery_id] += 1

    def arrive(self, request: LoggedRequest) -> None:
        self.requests.append(request)
        self.total_requests += 1

    def answer(self, request: LoggedRequest, status: int | None) -> None:
        request.status = status
        self.statuses[status] += 1
        self.total_replays += request.replayed

    def find(self, email_or_delivery_id: str) -> AcceptedEmail | None:
        newest_first = reversed(self.emails)
        return next((e for e in newest_first if email_or_delivery_id in (e.id, e.delivery_id)), None)

    def counts(self) -> dict[str, object]:
        return {
            "emails": self.total_emails,
            "deliveries": len(self.deliveries),
            "duplicates": self.total_duplicates,
            "requests": self.total_requests,
            "replays": self.total_replays,
            "statuses": {str(status or "none"): count for status, count in self.statuses.items()},
        }
