"""Tells the other workers what this one has found: holds, rates and each shard's status."""

from collections.abc import Callable, Iterable

from waybill.control import Control
from waybill.domain.control import Entry
from waybill.domain.events import Event, Held, HoldLifted

Announcement = Entry | Held | HoldLifted
"""An entry for `control`, or a notice of one for the audit."""
Announce = Callable[[Iterable[Announcement]], None]


class Announcer:
    def __init__(self, control: Control) -> None:
        self._control = control
        self._entries: list[Entry] = []
        self._notices: list[Event] = []

    def announce(self, announcements: Iterable[Announcement]) -> None:
        """This worker's shards act on them at once, and the others after `publish`."""
        for each in announcements:
            if isinstance(each, Held | HoldLifted):
                self._notices.append(each)
            else:
                self._control.state.apply(each)
                self._entries.append(each)

    async def publish(self) -> None:
        entries, notices = self._entries, self._notices
        self._entries, self._notices = [], []
        if entries:
            try:
                await self._control.publish(entries, notices)
            except BaseException:
                self._entries[:0], self._notices[:0] = entries, notices
                raise
