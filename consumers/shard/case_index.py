"""The state of a shard's cases, in a local index that follows its `events`. Memory holds only one step's."""

from collections.abc import Iterable
from contextlib import aclosing
from typing import cast

from msgspec import msgpack

from waybill.consumers.shard.transaction import PendingTransaction
from waybill.domain.cases import Case
from waybill.domain.events import CaseRemark, Event, Linked
from waybill.journal import scan
from waybill.ports import Log, Place, Record, RepeatIndex, Sighting
from waybill.schemas import codec, topics

_decode = msgpack.Decoder(Case).decode


class CaseIndex:
    """A case is kept under its first delivery's id, and each linked delivery's id points to that."""

    def __init__(self, index: RepeatIndex, transaction: PendingTransaction) -> None:
        self.is_ready = False
        self._index = index
        self._transaction = transaction
        self._changed: dict[str, Case] = {}
        self._expected: dict[str, Case] = {}
        self._early: list[CaseRemark] = []

    async def catch_up(self, log: Log, *, list_open: bool) -> list[str]:
        """With `list_open` it reads from the start, and gives the cases that are owed something."""
        place, open_cases = Place(topics.EVENTS, self._transaction.shard), dict[str, None]()
        start, end = (await log.bounds([place]))[place]
        start = start if list_open else max(start, self._index.covered)
        async with aclosing(log.reader()) as reader:
            async for records in scan(reader, place, start, end):
                for record in records:
                    for remark in _remarks_in(record):
                        self._apply(remark)
                if list_open:
                    _note_open(open_cases, self._changed)
                self._save(records[-1].offset + 1 if records else self._index.covered)
        for remark in self._early:
            self._apply(remark)
        self.is_ready, self._early = True, []
        return [*open_cases]

    def expect(self, delivery_ids: Iterable[str]) -> None:
        """One look-up for all that a step is about to ask for."""
        keys = {each.encode(): each for each in delivery_ids}
        self._expected = {keys[k]: _decode(e.digest) for k, e in self._index.find(keys).items() if e.digest}

    def find(self, delivery_id: str) -> Case | None:
        """By the id of any of its deliveries."""
        if case := self._changed.get(delivery_id) or self._expected.get(delivery_id):
            return case
        key = delivery_id.encode()
        if (entry := self._index.find([key]).get(key)) is None:
            return None
        return _decode(entry.digest) if entry.digest else self.find(entry.delivery_id)

    def get(self, delivery_id: str) -> Case:
        """A form with no remarks yet is a case of its own."""
        return self.find(delivery_id) or Case(delivery_id)

    def record(self, event: Event) -> None:
        """Adds it to the transaction. What `get` gave before is then out of date."""
        self._transaction.events.append(event)
        if isinstance(event, CaseRemark):
            (self._apply if self.is_ready else self._early.append)(event)

    def committed(self, events_end: int) -> None:
        """The index follows the log, and never leads it."""
        if self.is_ready:
            self._save(events_end)

    def close(self) -> None:
        self._index.close()

    def _apply(self, remark: CaseRemark) -> None:
        case = self.get(remark.delivery_id)
        case.apply(remark)
        self._changed[case.case_id] = case
        if isinstance(remark, Linked) and not self.find(remark.ref):
            self._changed[remark.ref] = case

    def _save(self, covered: int) -> None:
        entries = {
            key.encode(): Sighting(
                case.case_id, msgpack.encode(case) if key == case.case_id else b"", case.at
            )
            for key, case in self._changed.items()
        }
        self._index.add(entries, covered)
        self._changed, self._expected = {}, {}


def _remarks_in(record: Record) -> list[CaseRemark]:
    try:
        is_wanted = issubclass(codec.layout_of(record.value).cls, CaseRemark)
        return cast("list[CaseRemark]", codec.decode_events(record.value)) if is_wanted else []
    except codec.UndecodableError:  # the projector reports it
        return []


def _note_open(open_cases: dict[str, None], changed: dict[str, Case]) -> None:
    for case in changed.values():
        if case.running or case.owed_to_review or case.owes_closing:
            open_cases[case.case_id] = None
        else:
            open_cases.pop(case.case_id, None)
