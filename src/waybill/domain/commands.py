"""What an operator can ask of a shard's owner."""

from enum import StrEnum

from msgspec import Struct

MAX_TARGETS = 20_000


class Action(StrEnum):
    REPLAY = "replay"
    REASSIGN = "reassign"
    DISCARD = "discard"
    MARK_SENT = "mark_sent"
    SEND_AGAIN = "send_again"
    EXPIRE = "expire"  # a discard that applies only to what is still quarantined
    ERASE = "erase"


class Objection(StrEnum):
    """Why the owner left a target alone."""

    SETTLED = "settled"  # not waiting or parked on this shard: sent, discarded or never there
    IN_FLIGHT = "in_flight"
    IN_DOUBT = "in_doubt"
    NEEDS_CHOICE = "needs_choice"  # an unknown outcome must be marked sent or sent again
    NOT_APPLICABLE = "not_applicable"  # the action would change nothing in the delivery's state
    ERASED = "erased"
    UNKNOWN_QUEUE = "unknown_queue"  # it names a queue that does not exist, and must be reassigned
    CHANGED = "changed"  # it is no longer as the command's author saw it
    LOST = "lost"  # a damaged log lost its content, so it can only be discarded


class Command(Struct, frozen=True, kw_only=True):
    """One action on up to 20,000 deliveries of one shard. A larger one is split into numbered parts."""

    command_id: str
    part: int = 0
    at: int
    action: str
    actor: str
    note: str
    targets: tuple[str, ...]
    seen: tuple[int, ...] = ()  # for each target, the last step that the author saw; or none, to act anyway
    templates: dict[str, str] = {}  # queue name to the template revision that its targets take
    queue: str = ""  # with the next two, where the targets are to go; or none, to leave them as pinned
    owner: str = ""
    recipients: tuple[str, ...] = ()
