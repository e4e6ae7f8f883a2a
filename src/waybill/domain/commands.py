"""Commands: what an operator, or a link in mail, can ask of a shard's owner."""

from enum import StrEnum

from msgspec import Struct

from waybill.domain.ids import new_id

MAX_TARGETS = 20_000


class Action(StrEnum):
    REPLAY = "replay"
    REASSIGN = "reassign"
    DISCARD = "discard"
    MARK_SENT = "mark_sent"
    SEND_AGAIN = "send_again"
    EXPIRE = "expire"  # a discard that applies only to what is still quarantined
    ERASE = "erase"
    ACKNOWLEDGE = "acknowledge"
    CLOSE = "close"
    REOPEN = "reopen"  # undoes either of those
    DISOWN = "disown"  # "Not ours"
    BOUNCE = "bounce"  # intake's word that a sent email did not arrive


CASE_ACTIONS = frozenset({Action.ACKNOWLEDGE, Action.CLOSE, Action.REOPEN, Action.DISOWN, Action.BOUNCE})
"""These act on a target's case, whatever the target's own state."""

BY_LINK = "link"
"""The actor of what is done through a link in mail."""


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


def case_command(
    action: Action, targets: tuple[str, ...], now: int, random: bytes, actor: str = BY_LINK, note: str = ""
) -> Command:
    """For the `commands` topic of the targets' shard. A target may be any delivery of its case."""
    return Command(
        command_id=new_id(now, random), at=now, action=action.value, actor=actor, note=note, targets=targets
    )
