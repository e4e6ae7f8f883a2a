"""Decodes the usual `Request` to the value that fastavro gives, three times faster.

It mirrors `cached_encoder`. Forms' events differ in little but their ids and times, so once fastavro has
decoded one, the stretches between those are known by their bytes. In Avro, no value's bytes begin with another's.
"""

from functools import lru_cache
from io import BytesIO
from typing import Any, cast

from fastavro import schemaless_reader
from msgspec import convert
from msgspec.structs import replace

from waybill.domain.content import Content, Field, Request
from waybill.domain.events import DeliveryRequested
from waybill.schemas.cached_encoder import CachedEncoder

_REMEMBERED = 1_024
"""Each queue, building and kind of hazard makes another shape of event."""
_LONGEST_NUMBER = 7


class _Stretches:
    """Those that have been seen at one place in an event."""

    def __init__(self) -> None:
        self._by_length: dict[int, set[bytes]] = {}

    def add(self, stretch: bytes) -> None:
        self._by_length.setdefault(len(stretch), set()).add(stretch)

    def read(self, data: bytes, at: int) -> tuple[bytes, int]:
        for length, known in self._by_length.items():
            if (stretch := data[at : at + length]) in known:
                return stretch, at + length
        raise KeyError


class CachedDecoder:
    def __init__(self, event_encoder: CachedEncoder, after_event: Any) -> None:
        """`after_event` is the schema of the rest of a request."""
        self._after_event = after_event
        self._encoder = event_encoder
        self._forget()

    def learn(self, event: DeliveryRequested) -> None:
        if event.case_id:  # no other is like it
            return
        if len(self._events) >= _REMEMBERED:
            self._forget()
        ((_, _, before_key, _, _, flags, parent, offset, _, *rest),) = self._encoder.rows([event])
        before_reference, after_reference = flags + parent + offset, b"".join(rest)
        self._before_key.add(before_key)
        self._before_reference.add(before_reference)
        self._after_reference.add(after_reference)
        self._events[before_key, before_reference, after_reference] = event

    def decode(self, data: bytes, at: int) -> Request | None:
        """Nothing unless its event is like one that was learned."""
        try:
            delivery_id, at = _string(data, at)
            time, length = _time(data[at : at + _LONGEST_NUMBER])
            before_key, at = self._before_key.read(data, at + length)
            key, at = _string(data, at)
            send_at, at = _number(data, at) if data[at] else (0, at + 1)
            before_reference, at = self._before_reference.read(data, at)
            reference, at = _string(data, at)
            after_reference, at = self._after_reference.read(data, at)
            like = self._events[before_key, before_reference, after_reference]
            event = replace(
                like, delivery_id=delivery_id, at=time, delivery_key=key, send_at=send_at, reference=reference
            )
            return _text_form(event, data, at) or self._other(event, data[at:])
        except Exception:  # reading it whole will say whether it is damaged
            return None

    def _forget(self) -> None:
        self._events: dict[tuple[bytes, bytes, bytes], DeliveryRequested] = {}
        self._before_key, self._before_reference = _Stretches(), _Stretches()
        self._after_reference = _Stretches()

    def _other(self, event: DeliveryRequested, rest: bytes) -> Request:
        values = cast(dict[str, Any], schemaless_reader(BytesIO(rest), self._after_event, None))
        return convert({"event": event, **values}, Request)


def _text_form(event: DeliveryRequested, data: bytes, at: int) -> Request | None:
    count, at = _number(data, at)
    fields = []
    for _ in range(count):
        name, at = _string(data, at)
        value, at = _string(data, at)
        fields.append(Field(name, value))
    if not count or not data.startswith(b"\0\0", at):  # the end of the fields, and no files
        return None
    reply_to, at = _string(data, at + 2)
    reply_name, at = _string(data, at)
    subject, at = _string(data, at)
    if not data.startswith(b"\0\0", at):  # no files that were not received, and no message
        return None
    length, start = _number(data, at + 3)
    content = Content(fields=tuple(fields), reply_to=reply_to, reply_name=reply_name, subject=subject)
    return Request(event, content, data[at + 2] != 0, data[start : start + length], data[start + length] != 0)


def _string(data: bytes, at: int) -> tuple[str, int]:
    """One that is cut short is noticed when the next value is read."""
    if (byte := data[at]) & 129:  # not a length below 64
        length, at = _number(data, at)
        return data[at : at + length].decode(), at + length
    end = at + 1 + (byte >> 1)
    return data[at + 1 : end].decode(), end


@lru_cache(16)
def _time(data: bytes) -> tuple[int, int]:
    return _number(data, 0)


def _number(data: bytes, at: int) -> tuple[int, int]:
    """An Avro long that is not negative, and the position after it."""
    number = 0
    for shift in (0, 7, 14, 21, 28, 35, 42):
        byte = data[at]
        number |= (byte & 127) << shift
        at += 1
        if byte < 128 and not number & 1:
            return number >> 1, at
        if byte < 128:
            break
    raise ValueError
