"""Lets an emergency overtake a backlog that is not yet admitted.

Its producer adds a signal to the `urgent` topic. A signal that is lost, or that leads nowhere, costs only
time: the emergency is then admitted in its turn.
"""

from typing import NamedTuple

from waybill.consumers.shard.admission import Admission
from waybill.consumers.shard.inbox import Inbox
from waybill.consumers.shard.requests import find_request, offset_near, request_among
from waybill.domain.content import Urgent
from waybill.ports import Log, Place, Reader, Record
from waybill.schemas import codec, topics

_NEAR = 10
"""A shard that takes all that it reads gets through this many records in a step or two."""
_SEARCHED = 20_000
_MOST_AHEAD = 500


class _Head(NamedTuple):
    signal: Record
    search_from: int


class Overtaking:
    def __init__(self, log: Log, reader: Reader, shard: int, inbox: Inbox, admission: Admission) -> None:
        self._log = log
        self._reader = reader
        self._place = Place(topics.REQUESTS, shard)
        self._inbox = inbox
        self._signals = inbox.signals
        self._admission = admission
        self._head: _Head | None = None

    async def run(self, *, worth_it: bool) -> bool:
        """Admits one record of emergencies at most, and says whether another may be waiting."""
        signal = self._next_signal()
        if signal is None or not worth_it or len(self._admission.ahead) >= _MOST_AHEAD:
            return False
        waiting, read_to = self._inbox.peek_requests()
        if not (found := request_among(waiting, signal.delivery_id)):
            start = await self._search_from(signal)
            if not waiting and start < read_to + _NEAR:
                return False
            # One that is this early has probably been admitted, and a long search would be for nothing.
            most = _NEAR if start < self._admission.position.offset else _SEARCHED
            found = await find_request(
                self._log, self._reader, self._place, signal.delivery_id, max(start, read_to), most
            )
        if found:
            await self._admission.admit_ahead(found.record)
        self._signals.popleft()
        return bool(self._signals)

    def _next_signal(self) -> Urgent | None:
        """Drops those whose turn has come."""
        while self._signals:
            try:
                signal = codec.decode(self._signals[0].value, Urgent)
            except codec.UndecodableError:
                signal = None
            if signal and signal.at > self._admission.reached_at:
                return signal
            self._signals.popleft()
        return None

    async def _search_from(self, signal: Urgent) -> int:
        if self._head is None or self._head.signal is not self._signals[0]:
            start = await offset_near(self._log, self._place, signal.at)
            self._head = _Head(self._signals[0], start)
        return self._head.search_from
