"""Encodes events that are nearly alike to the bytes that fastavro gives, several times faster.

Avro writes a record as its fields, one after another. The events of a batch differ in little but their ids
and times, so fastavro encodes each stretch of the other fields once, and those are set in between.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import lru_cache
from io import BytesIO
from itertools import chain, groupby
from operator import add, attrgetter
from typing import Any

from fastavro import parse_schema, schemaless_writer
from msgspec import msgpack

_OWN_FIELDS = frozenset(
    (
        "delivery_id",
        "delivery_key",
        "reference",
        "provider_message_id",
        "ref",
        "via",
        "forwarded_from",
        "case_id",
        "at",
        "due_at",
        "send_at",
        "next_attempt_at",
        "delay_ms",
        "offset",
    )
)
_REMEMBERED = 256

_Column = Callable[[Sequence[object]], Iterable[bytes]]
"""Encodes one part of each event, with no step in Python for any of them."""


@lru_cache(_REMEMBERED)
def long(number: int) -> bytes:
    rest, out = (number << 1) ^ (number >> 63), bytearray()
    while rest > 127:
        out.append(rest & 127 | 128)
        rest >>= 7
    out.append(rest)
    return bytes(out)


def string(text: str) -> bytes:
    data = text.encode()
    return long(len(data)) + data


class CachedEncoder:
    def __init__(self, schema: Any) -> None:
        self._columns: list[_Column] = []
        for own, neighbours in groupby(schema["fields"], lambda field: field["name"] in _OWN_FIELDS):
            fields = list(neighbours)
            self._columns += map(_own, fields) if own else [_stretch(fields)]

    def each(self, events: Sequence[object]) -> Iterator[bytes]:
        return map(b"".join, self.rows(events))

    def array(self, events: Sequence[object]) -> bytes:
        """Of one event or more."""
        return b"".join([long(len(events)), *chain.from_iterable(self.rows(events)), long(0)])

    def rows(self, events: Sequence[object]) -> Iterator[tuple[bytes, ...]]:
        return zip(*[column(events) for column in self._columns], strict=True)


def _own(field: Any) -> _Column:
    take = attrgetter(field["name"])

    def strings(events: Sequence[object]) -> Iterable[bytes]:
        texts = list(map(str.encode, map(take, events)))
        return map(add, map(long, map(len, texts)), texts)

    return (lambda events: map(long, map(take, events))) if field["type"] == "long" else strings


def _stretch(fields: list[Any]) -> _Column:
    names = [field["name"] for field in fields]
    schema = parse_schema({"type": "record", "name": "Stretch", "fields": fields})
    take, pack = attrgetter(*names), msgpack.Encoder().encode

    @lru_cache(_REMEMBERED)
    def encode(packed: bytes) -> bytes:  # packed, since a map cannot be a cache's key
        values = msgpack.decode(packed)
        schemaless_writer(
            out := BytesIO(), schema, dict(zip(names, values if names[1:] else [values], strict=True))
        )
        return out.getvalue()

    return lambda events: map(encode, map(pack, map(take, events)))
