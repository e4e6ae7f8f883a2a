"""Telling workers where on `requests` the emergencies are, so that those can overtake a backlog."""

from collections.abc import Sequence

from waybill.domain.content import Urgent
from waybill.ports import Log, Write
from waybill.schemas import codec, topics

_RECORDS_COVERED = 32
"""A signal costs a sync. So that a run of emergencies needs few, each also covers the records that come next."""


class Signals:
    def __init__(self, log: Log) -> None:
        self._log = log
        self._last: dict[int, Urgent] = {}

    async def cover(self, writes: Sequence[Write], offsets: Sequence[int]) -> None:
        """Returns once a durable signal covers each list of emergencies among these."""
        new: list[tuple[int, Urgent]] = []
        last = dict(self._last)
        for write, offset in zip(writes, offsets, strict=True):
            signal = last.get(write.shard)
            if write.key == topics.EMERGENCIES_KEY and not (signal and signal.start <= offset < signal.end):
                last[write.shard] = signal = Urgent(offset, offset + _RECORDS_COVERED)
                new.append((write.shard, signal))
        if new:
            await self._log.append(
                [Write(topics.URGENT, shard, codec.encode(signal)) for shard, signal in new]
            )
            self._last.update(new)
