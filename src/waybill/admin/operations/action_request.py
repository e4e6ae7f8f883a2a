"""What an operator asks of some deliveries, and what Waybill answers."""

from enum import StrEnum
from typing import Literal, NamedTuple

from msgspec import Struct

from waybill.admin.selection import Selection
from waybill.admin.shard_commands import Destination
from waybill.audit import Filters
from waybill.domain.events import TO_VISITOR, State
from waybill.schemas.clickhouse import Row

Verb = Literal[
    "replay", "reassign", "discard", "mark_sent", "send_again", "acknowledge", "close", "reopen", "disown"
]
Unusual = Literal["quarantined", "handled"]
Whose = Literal["current", "pinned"]


class ActionRequest(Struct, frozen=True, kw_only=True):
    action: Verb
    selection: Selection
    to: str = ""
    current_template: bool = False
    recipients: Whose | None = None
    include: frozenset[Unusual] = frozenset()

    @property
    def is_only_ids(self) -> bool:
        filters = self.selection.filters
        return self.selection == Selection(Filters(ids=filters.ids, zone=filters.zone))

    def asks_for(self, kind: Unusual) -> bool:
        """A filter passes over such deliveries, unless it is about them. Naming one asks for it."""
        filters = self.selection.filters
        return kind in self.include or filters.ids is not None or filters.state.strip().lower() == kind


class Skip(StrEnum):
    """Why a delivery was left out of an action. One that an `Objection` also names has the same code."""

    SENT = "sent"
    DISCARDED = "discarded"
    ERASED = "erased"
    LOST = "lost"
    NEEDS_CHOICE = "needs_choice"
    OUTCOME_KNOWN = "outcome_known"
    WAITING = "waiting"
    QUARANTINED = "quarantined"
    CURRENT_TEMPLATE = "current_template"
    RECIPIENTS_CHANGED = "recipients_changed"
    UNKNOWN_QUEUE = "unknown_queue"
    SAME_QUEUE = "same_queue"
    FORWARDED = "forwarded"
    HANDLED = "handled"
    EXPIRED = "expired"
    CHANGED = "changed"
    ACKNOWLEDGED = "acknowledged"
    UNACKNOWLEDGED = "unacknowledged"
    CLOSED = "closed"
    SAME_CASE = "same_case"
    NOT_FOR_STAFF = "not_for_staff"


class Change(NamedTuple):
    """What an action is to do to one delivery."""

    seen: int | None  # its last step; or for a forward, how many copies its form has had
    destination: Destination | None = None  # if it is to be sent
    forward: bool = False


class Readdressed(Struct, kw_only=True):
    """Deliveries whose recipients are no longer those that the settings give them."""

    pinned: str
    current: str  # empty if their queue has left the settings
    count: int = 0


class Ticket(Struct, kw_only=True):
    """A preview, or what became of it. `command_id` and `parts` are what `shard_commands.progress` needs."""

    action: str
    done_as: str = ""
    """The action in words, such as "Marked as sent"."""
    as_wanted: tuple[str, ...] = ()
    """The reasons for leaving a delivery alone which mean that it is already as asked."""
    dry_run: bool = True
    counted_at: str
    matched: int = 0
    targets: int = 0
    forwarded: int = 0
    skipped: dict[Skip, int] = {}
    sample: list[str] = []
    states: dict[str, int] = {}
    """Of the targets and forwards, as the preview found them."""
    handled: int = 0
    """Of the forwards, those that had already reached an owner."""
    recipients: dict[str, int] = {}
    """Each list of addresses, and how many of the targets and forwards are for it."""
    recipients_changed: list[Readdressed] = []
    paused: dict[str, int] = {}
    """Each paused queue, and how many are to wait in it."""
    redirected_to: str = ""
    command_id: str | None = None
    parts: int = 0


def is_for_staff(row: Row) -> bool:
    """As against a receipt, or a program's email."""
    return row["cause"] not in TO_VISITOR and row["source"] != "api"


def is_unwanted_spam(row: Row, request: ActionRequest) -> bool:
    return row["state"] == State.QUARANTINED and not request.asks_for("quarantined")
