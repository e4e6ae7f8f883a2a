"""The entries of `control` that no role would write again by itself. Holds, paces and statuses come back."""

from waybill.domain.control import (
    Board,
    CaughtUp,
    Entry,
    Format,
    LinksRevoked,
    Pause,
    QueueDefinition,
    Restored,
    SigningKey,
)


def lasting_entries(board: Board) -> list[Entry]:
    return [
        Format(board.format),
        Restored(board.restored_at),
        *board.templates.values(),
        *board.queues.values(),
        *board.pauses.values(),
        *(CaughtUp(queue=queue, until=until) for queue, until in board.caught_up.items()),
        *board.signing_keys.values(),
        *map(LinksRevoked, board.revoked_links),
    ]


def is_newer(entry: Entry, board: Board) -> bool:
    """Whether the board has neither this lasting entry nor a later one in its place."""
    match entry:
        case Pause():
            shown = board.pauses.get(entry.queue)
            return shown is None or _order(entry) > _order(shown)
        case CaughtUp():
            return entry.until > board.caught_up.get(entry.queue, 0)
        case Restored():
            return entry.at > board.restored_at
        case QueueDefinition():
            return entry.name not in board.queues
        case SigningKey():
            return entry.name not in board.signing_keys
        case _:
            return not board.has(entry)


def _order(pause: Pause) -> tuple[int, bool, int]:
    return pause.since, pause.resumed, pause.until
