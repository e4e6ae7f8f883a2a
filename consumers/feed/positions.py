"""How far the feed has got. It is written in the same transaction as the records that it covers."""

from collections import deque
from hashlib import blake2b

import msgspec
from msgspec import Struct

from waybill.cursor import Cursor
from waybill.domain.events import Remark
from waybill.domain.feed import DeliveryEvent, event_id
from waybill.errors import WaybillError
from waybill.journal import scan
from waybill.ports import Log, Place, Reader, Transactor, Write
from waybill.schemas import topics

PLACE = Place(topics.FEED, 0)
REMARKS_REMEMBERED = 100_000
_MARKS_KEPT = 10_000
_TRIM_EVERY = 1_000


class Mark(Struct, frozen=True):
    topic: str
    cursors: list[Cursor]
    remarks: list[int]  # digests of the ids of those that its transaction published


class Positions:
    """A remark can be in `events` twice, as when a provider repeats a webhook, so the latest are remembered."""

    def __init__(self, log: Log, transactor: Transactor, topic: str) -> None:
        self.cursors: dict[Place, Cursor] = {}
        self._log = log
        self._transactor = transactor
        self._topic = topic
        self._marks: deque[tuple[int, list[int]]] = deque()  # each one's offset and remarks
        self._published: set[int] = set()
        self._unsaved: list[int] = []
        self._trimmed_to = 0

    async def load(self, reader: Reader) -> None:
        """It reads up to a record of its own, so that it cannot miss an earlier writer's last commit."""
        [end] = await self._transactor.commit([Write(*PLACE, b"")])
        self._trimmed_to = (await self._log.bounds([PLACE]))[PLACE].start
        async for records in scan(reader, PLACE, self._trimmed_to, end + 1):
            for record in records:
                if (mark := _decoded(record.value)).topic == self._topic:
                    self._note(record.offset, mark)

    def is_new(self, event: DeliveryEvent) -> bool:
        """From then on it is not, so after a failed commit this object must be dropped."""
        if not isinstance(event, Remark):
            return True
        digest = int.from_bytes(blake2b(event_id(event).encode(), digest_size=8).digest())
        if digest in self._published:
            return False
        self._published.add(digest)
        self._unsaved.append(digest)
        return True

    async def commit(self, writes: list[Write]) -> None:
        mark, self._unsaved = Mark(self._topic, list(self.cursors.values()), self._unsaved), []
        *_, offset = await self._transactor.commit([*writes, Write(*PLACE, msgspec.json.encode(mark))])
        self._note(offset, mark)
        if (oldest := self._marks[0][0]) >= self._trimmed_to + _TRIM_EVERY:
            await self._log.trim({PLACE: oldest})
            self._trimmed_to = oldest

    def _note(self, offset: int, mark: Mark) -> None:
        self.cursors = {cursor.place: cursor for cursor in mark.cursors}
        self._marks.append((offset, mark.remarks))
        self._published.update(mark.remarks)
        while len(self._marks) > 1 and (
            len(self._marks) > _MARKS_KEPT or len(self._published) > REMARKS_REMEMBERED
        ):
            self._published.difference_update(self._marks.popleft()[1])


def _decoded(value: bytes) -> Mark:
    try:
        return msgspec.json.decode(value, type=Mark)
    except msgspec.DecodeError:
        raise WaybillError(
            f"The topic {topics.FEED} holds a record that the feed did not write. Delete that topic, and the "
            "feed starts again with the same event ids."
        ) from None
