"""Lets emergencies overtake a backlog that is not yet admitted.

Their producer names a stretch of `requests` in a signal on the `urgent` topic. A signal that is lost, or that
leads nowhere, costs only time: the emergency is then admitted in its turn.
"""

from waybill.consumers.shard.admission import Admission
from waybill.consumers.shard.inbox import Inbox
from waybill.domain.content import Urgent
from waybill.journal import read_next
from waybill.ports import Fetched, Place, Reader, Record
from waybill.schemas import codec, topics

_NEAR = 10
"""A shard that takes all that it reads gets through this many records in a step or two."""
_MOST_AHEAD = 500
_MOST_UNREADABLE = 1_000
"""Records that an open transaction may hide for a moment."""


class _Search:
    """Of the stretch that one signal names."""

    def __init__(self, signal: Record) -> None:
        try:
            stretch = codec.decode(signal.value, Urgent)
        except codec.UndecodableError:
            stretch = Urgent(0, 0)
        self.start = self.at = stretch.start
        self.end = stretch.end

    def take(self, fetched: Fetched, most_bytes: int | None) -> list[Record]:
        """Its next emergencies, in whole records, until they hold `most_bytes`."""
        found: list[Record] = []
        size = 0
        for record in fetched.records:
            if record.key == topics.EMERGENCIES_KEY and self.at <= record.offset < self.end:
                if most_bytes is not None and size >= most_bytes:
                    self.at = record.offset
                    return found
                found.append(record)
                size += len(record.value)
        self.at = fetched.next_offset
        return found


class Overtaking:
    def __init__(self, reader: Reader, shard: int, inbox: Inbox, admission: Admission) -> None:
        self._reader = reader
        self._place = Place(topics.REQUESTS, shard)
        self._inbox = inbox
        self._signals = inbox.signals
        self._admission = admission
        self._searches: dict[int, _Search] = {}  # by the offset of each signal

    async def run(self, room: int | None) -> bool:
        """Admits the emergencies of one fetch at most, up to `room` bytes. True if it searched at all."""
        searches = self._unfinished()
        if not searches or room == 0 or len(self._admission.ahead) >= _MOST_AHEAD:
            return False
        # A stretch begins with an emergency, and may well hold no other.
        searches.sort(key=lambda search: search.at > search.start)
        search, fetched = searches[0], self._inbox.peek_requests()
        if search.at >= fetched.next_offset:
            if not (far := await self._first_to_fetch(searches, fetched)):
                return False
            search, fetched = far, await read_next(self._reader, self._place, far.at)
        await self._admission.admit_ahead(search.take(fetched, room))
        return True

    def _unfinished(self) -> list[_Search]:
        """Drops the signals that are done with."""
        searches, position = [], self._admission.position.offset
        for signal in [*self._signals]:
            if (search := self._searches.get(signal.offset)) is None:
                search = self._searches[signal.offset] = _Search(signal)
            search.at = max(search.at, position)
            if search.at < search.end:
                searches.append(search)
            elif not searches:
                del self._searches[self._signals.popleft().offset]
        return searches

    async def _first_to_fetch(self, searches: list[_Search], waiting: Fetched) -> _Search | None:
        """Not one whose turn is about to come, nor one that has got to the end of the log."""
        if not waiting.records:
            searches = [search for search in searches if search.at >= waiting.next_offset + _NEAR]
        if not searches:
            return None
        end = await self._inbox.end_of(topics.REQUESTS)
        for search in searches:
            if search.start >= end + _MOST_UNREADABLE:  # a damaged log has lost it
                search.end = 0
        return next((search for search in searches if search.at < end), None)
