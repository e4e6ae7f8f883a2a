"""The entries of `control` that no role would write again by itself. Holds, paces and statuses come back."""

from waybill.domain.control import (
    CaughtUp,
    ControlState,
    CurrentTemplate,
    Entry,
    FileLinksExpired,
    Format,
    LinksRevoked,
    Pause,
    QueueDefinition,
    Restored,
    SigningKey,
    Suppression,
)


def lasting_entries(control_state: ControlState) -> list[Entry]:
    return [
        Format(control_state.format),
        Restored(control_state.restored_at),
        *control_state.templates.values(),
        *control_state.current_templates.values(),
        *control_state.queues.values(),
        *control_state.pauses.values(),
        *(CaughtUp(queue=queue, until=until) for queue, until in control_state.caught_up.items()),
        *control_state.signing_keys.values(),
        *map(LinksRevoked, control_state.revoked_links),
        *map(FileLinksExpired, control_state.expired_file_links),
        *control_state.suppressions.values(),
    ]


def is_newer(entry: Entry, control_state: ControlState) -> bool:
    """Whether the control state has neither this lasting entry nor a later one in its place."""
    match entry:
        case Pause():
            shown = control_state.pauses.get(entry.queue)
            return shown is None or _order(entry) > _order(shown)
        case Suppression():
            known = control_state.suppressions.get(entry.digest)
            return known is None or (entry.at, entry.lifted_at) > (known.at, known.lifted_at)
        case CaughtUp():
            return entry.until > control_state.caught_up.get(entry.queue, 0)
        case Restored():
            return entry.at > control_state.restored_at
        case QueueDefinition():
            return entry.name not in control_state.queues
        case CurrentTemplate():
            return entry.name not in control_state.current_templates
        case SigningKey():
            return entry.name not in control_state.signing_keys
        case _:
            return not control_state.has(entry)


def _order(pause: Pause) -> tuple[int, bool, int]:
    return pause.since, pause.resumed, pause.until
