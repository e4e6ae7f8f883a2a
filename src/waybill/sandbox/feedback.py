"""What becomes of an accepted email, as webhook payloads in Resend's shape."""

from datetime import UTC, datetime
from typing import Literal

from waybill.domain.send_contract import listed, mailbox
from waybill.sandbox.ledger import AcceptedEmail

Feedback = Literal["sent", "delivered", "delayed", "bounced", "complained", "failed", "suppressed"]

_DELIVERED: tuple[Feedback, ...] = ("delivered",)
_BY_LOCAL_PART: dict[str, tuple[Feedback, ...]] = {
    "bounced": ("bounced",),
    "complained": ("delivered", "complained"),
    "delayed": ("delayed", "delivered"),
    "failed": ("failed",),
    "suppressed": ("suppressed",),
}
_DETAILS: dict[Feedback, dict[str, object]] = {
    "bounced": {"bounce": {"type": "Permanent", "subType": "General", "message": "No such mailbox."}},
    "failed": {"failed": {"reason": "retries_exhausted"}},
    "suppressed": {
        "suppressed": {"type": "OnAccountSuppressionList", "message": "The address bounced before."}
    },
}


def fate(accepted: AcceptedEmail) -> list[tuple[Feedback, list[str]]]:
    """Each event with the recipients it concerns. A local part such as `bounced+x` chooses the events."""
    groups: dict[tuple[Feedback, ...], list[str]] = {}
    for address in accepted.email.recipients:
        local_part = (mailbox(address) or "").partition("@")[0].partition("+")[0]
        groups.setdefault(_BY_LOCAL_PART.get(local_part, _DELIVERED), []).append(address)
    return [(feedback, addresses) for events, addresses in groups.items() for feedback in events]


def payload(
    accepted: AcceptedEmail, feedback: Feedback, now: float, recipients: list[str] | None = None
) -> dict[str, object]:
    email = accepted.email
    return {
        "type": "email.delivery_delayed" if feedback == "delayed" else f"email.{feedback}",
        "created_at": iso_time(now),
        "data": {
            "email_id": accepted.id,
            "created_at": iso_time(accepted.at),
            "from": email.sender,
            "to": recipients or listed(email.to),
            "subject": email.subject,
            "tags": email.tag_map,
            **_DETAILS.get(feedback, {}),
        },
    }


def iso_time(at: float) -> str:
    return datetime.fromtimestamp(at, UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z")
