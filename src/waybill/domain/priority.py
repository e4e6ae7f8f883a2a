"""Which queue takes a shard's next request to a provider."""

from collections.abc import Collection

from waybill.domain.control import URGENT, QueueDefinition
from waybill.domain.pacing import URGENT_RUN

_PATIENCE = 8


class PriorityScheduler:
    """By priority, except that a queue passed over too often goes next. An emergency still goes
    before it, unless emergencies have just had a long run."""

    def __init__(self) -> None:
        self._passed_over: dict[str, int] = {}
        self._urgent_run = 0

    def next(self, waiting: Collection[QueueDefinition]) -> QueueDefinition:
        first = min(waiting, key=lambda queue: (queue.priority, -self._waited(queue)))
        if first.priority == URGENT and self._urgent_run < URGENT_RUN:
            return first
        longest = max(waiting, key=lambda queue: (self._waited(queue), -queue.priority))
        return longest if self._waited(longest) >= _PATIENCE else first

    def taken(self, by: QueueDefinition, waiting: Collection[QueueDefinition]) -> None:
        self._passed_over = {
            queue.name: self._waited(queue) + 1 for queue in waiting if queue.name != by.name
        }
        self._urgent_run = self._urgent_run + 1 if by.priority == URGENT and self._passed_over else 0

    def _waited(self, queue: QueueDefinition) -> int:
        return self._passed_over.get(queue.name, 0)
