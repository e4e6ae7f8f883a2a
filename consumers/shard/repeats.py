"""Tells a first submission from a repeat, by a local index that follows the `repeats` topic."""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import aclosing
from hashlib import blake2b
from typing import NamedTuple

import msgspec

from waybill.domain.checkpoint import Sightings
from waybill.domain.content import Content, Request
from waybill.domain.ids import time_of
from waybill.journal import scan
from waybill.ports import Log, Place, Record, RepeatIndex, Sighting
from waybill.schemas import codec, topics

KEYED_WINDOW_MS = 86_400_000
_CONTENT_WINDOW_MS = 600_000


class Arrival(NamedTuple):
    record: Record
    request: Request
    key: bytes

    @classmethod
    def of(cls, record: Record, request: Request) -> "Arrival":
        return cls(record, request, _digest(record.key or request.event.delivery_id.encode()))

    @property
    def sighting(self) -> Sighting:
        request = self.request
        digest = _content_digest(request.content) if request.keyed else b""
        return Sighting(request.event.delivery_id, digest, request.event.at)


class Repeats:
    """The index has four kinds of entry: the first submission under a key, a visitor's last form, a
    delivery that was withdrawn while it could still be repeated, and a receipt that an address was sent."""

    def __init__(self, index: RepeatIndex) -> None:
        self.is_ready = False
        self._index = index
        self._known: dict[bytes, Sighting] = {}
        self._uncommitted: dict[bytes, Sighting] = {}

    async def catch_up(self, log: Log, shard: int) -> None:
        place = Place(topics.REPEATS, shard)
        start, end = (await log.bounds([place]))[place]
        async with aclosing(log.reader()) as reader:
            async for records in scan(reader, place, max(start, self._index.covered), end):
                for record in records:
                    self._index.add(sightings_in(record), record.offset + 1)
        self.is_ready = True

    def expect(self, arrivals: Sequence[Arrival]) -> None:
        """One look-up for a whole batch."""
        self._known = self._index.find([arrival.key for arrival in arrivals])

    def judge(self, arrival: Arrival) -> tuple[str, bool]:
        """The id of the delivery that it repeats, if any, and whether another form has used its key."""
        request, key, seen = arrival.request, arrival.key, arrival.sighting
        first = within_window(self._uncommitted.get(key) or self._known.get(key), request)
        reused = first is not None and first.digest != seen.digest and first.at <= seen.at
        if first and first.digest != seen.digest:  # a delivery of its own, with repeats of its own
            key = _digest(key + seen.digest)
            first = within_window(self._find(key), request)
        if first and (request.keyed or not self._is_meant_again(request, first)):
            return first.delivery_id, reused
        self._uncommitted[key] = seen
        if request.visitor:
            self._uncommitted[request.visitor] = seen
        return "", reused

    def withdraw(self, withdrawn: Iterable[tuple[str, int]]) -> None:
        """From the time given with each id, the same form is a new delivery."""
        for delivery_id, at in withdrawn:
            if at - (time_of(delivery_id) or at) <= 2 * _CONTENT_WINDOW_MS:
                self._uncommitted.setdefault(_withdrawal(delivery_id), Sighting(delivery_id, b"", at))

    def take_turn(self, subject: str, a_day: int, now: int) -> bool:
        """Counts one more use of something, unless it has had that many in the last 24 hours."""
        for turn in range(a_day):
            last = self._find(key := _digest(f"{subject}\0{turn}".encode()))
            if last is None or now - last.at >= KEYED_WINDOW_MS:
                self._uncommitted[key] = Sighting("", b"", now)
                return True
        return False

    def record(self) -> bytes:
        """For `repeats`: what has been learned since the last commit, if anything."""
        return encode_sightings(self._uncommitted) if self._uncommitted and self.is_ready else b""

    def committed(self, offset: int) -> None:
        """The index follows the log, and never leads it."""
        self._index.add(self._uncommitted, offset + 1)
        self._uncommitted = {}

    def forget(self, before: int) -> None:
        self._index.forget(before)

    def close(self) -> None:
        self._index.close()

    def _find(self, key: bytes) -> Sighting | None:
        return self._uncommitted.get(key) or self._index.find([key]).get(key)

    def _is_meant_again(self, request: Request, first: Sighting) -> bool:
        """As in "Monday", "Tuesday", "Monday", or once the first will never be sent."""
        event = request.event
        if event.delivery_id == first.delivery_id or event.at <= first.at:
            return False
        withdrawn = self._find(_withdrawal(first.delivery_id))
        last = self._find(request.visitor) if request.visitor else None
        return bool(
            (withdrawn and withdrawn.at < event.at)
            or (last and last.delivery_id != first.delivery_id and first.at <= last.at <= event.at)
        )


def encode_sightings(sightings: Mapping[bytes, Sighting]) -> bytes:
    rows = sightings.values()
    ids, digests, times = [r.delivery_id for r in rows], [r.digest for r in rows], [r.at for r in rows]
    return codec.encode(Sightings([*sightings], ids, digests, times))


def sightings_in(record: Record) -> dict[bytes, Sighting]:
    try:
        seen = codec.decode(record.value, Sightings)
    except codec.UndecodableError:  # no worker wrote it
        return {}
    return dict(zip(seen.keys, map(Sighting, seen.delivery_ids, seen.digests, seen.times), strict=False))


def within_window(first: Sighting | None, request: Request) -> Sighting | None:
    """Windows are measured between times of acceptance, so a late worker finds the same repeats."""
    window = KEYED_WINDOW_MS if request.keyed else _CONTENT_WINDOW_MS
    return first if first and abs(request.event.at - first.at) <= window else None


def _content_digest(content: Content) -> bytes:
    """It is stored, so it must not change when `Content` gains a field."""
    parts = (
        "fields",
        "files",
        "reply_to",
        "reply_name",
        "subject",
        *(["message"] if content.message else []),
    )
    return _digest(msgspec.msgpack.encode({name: getattr(content, name) for name in parts}))


def _withdrawal(delivery_id: str) -> bytes:
    return _digest(f"withdrawn\0{delivery_id}".encode())


def _digest(data: bytes) -> bytes:
    return blake2b(data, digest_size=16).digest()
