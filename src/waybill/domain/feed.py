"""A delivery's events as other teams read them."""

from collections import defaultdict
from collections.abc import Callable, Iterable
from operator import attrgetter
from typing import Any

import msgspec
from msgspec import Struct

from waybill.domain.events import CaseRemark, DeliveryRequested, Remark, Step

DeliveryEvent = DeliveryRequested | Step | Remark

_PRIVATE = {"audit_fields", "note", "recipients", "refused_recipients"}
"""What a person typed, and addresses. An erasure cannot reach the feed's readers."""


class FeedEvent(Struct, frozen=True, kw_only=True, gc=False):
    """One event about one delivery. `at` is in milliseconds since 1970, and `details` is a JSON object."""

    event_id: str
    delivery_id: str
    type: str
    at: int
    queue: str = ""
    seq: int = 0
    reason: str = ""
    details: str = "{}"


def event_id(event: DeliveryEvent) -> str:
    """From what identifies it in the audit too, so it is the same wherever in the log it is read."""
    own = event.ref if isinstance(event, Remark) else _seq(event)
    return f"{event.delivery_id}/{type(event).__name__}/{own}"


def feed_event(event: DeliveryEvent) -> FeedEvent:
    fields = msgspec.structs.asdict(event)
    named = {name: fields.pop(name) for name in FeedEvent.__struct_fields__ if name in fields}
    details = msgspec.json.encode({name: value for name, value in fields.items() if name not in _PRIVATE})
    return FeedEvent(event_id=event_id(event), type=type(event).__name__, details=details.decode(), **named)


def in_order(events: Iterable[DeliveryEvent]) -> list[DeliveryEvent]:
    """Takes whole transactions. Each lists its events by type, so a delivery's may have changed places."""
    ordered = list(events)
    _sort_in_place(ordered, DeliveryRequested | Step, _seq)
    _sort_in_place(ordered, CaseRemark, attrgetter("at"))
    return ordered


def _sort_in_place(events: list[DeliveryEvent], kind: Any, key: Callable[[Any], int]) -> None:
    places = defaultdict(list)
    for index, event in enumerate(events):
        if isinstance(event, kind):
            places[event.delivery_id].append(index)
    for indexes in places.values():
        for index, event in zip(indexes, sorted((events[i] for i in indexes), key=key), strict=True):
            events[index] = event


def _seq(event: DeliveryEvent) -> int:
    return event.seq if isinstance(event, Step) else 0
