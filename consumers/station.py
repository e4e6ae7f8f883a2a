"""What all of one worker's shards share."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from random import Random

from waybill.config.settings import Settings
from waybill.control import Control
from waybill.domain.control import Board, Entry, QueueDefinition
from waybill.domain.events import Event
from waybill.domain.replies import Traits
from waybill.domain.retry import RetryPolicy
from waybill.ports import Clock, FileSource, Log, Provider, RepeatIndex


class Setup:
    """The settings in force, and the providers made from them. A reload replaces it whole."""

    def __init__(self, settings: Settings, providers: Mapping[str, Provider]) -> None:
        self.settings = settings
        self.providers = providers
        self.queues = settings.definitions()
        self.policy = RetryPolicy(settings.retry.base_delay, settings.retry.max_delay)

    def provider_of(self, queue: QueueDefinition) -> str:
        """A queue that has left the settings may name a provider that has left too."""
        return queue.provider if queue.provider in self.providers else self.settings.default_provider

    def traits(self, provider: str) -> Traits | None:
        return self.providers[provider].traits if provider in self.providers else None


@dataclass
class Station:
    worker: str
    log: Log
    clock: Clock
    random: Random
    files: FileSource
    open_index: Callable[[int, str], RepeatIndex]
    """Given a shard and a lineage. An index of any other lineage comes back empty."""
    setup: Setup
    shard_count: int = 1
    control: Control = field(init=False)
    _entries: list[Entry] = field(default_factory=list)
    _notices: list[Event] = field(default_factory=list)

    def __post_init__(self) -> None:
        self.control = Control(self.log)

    @property
    def board(self) -> Board:
        return self.control.board

    def queue(self, name: str) -> QueueDefinition:
        return self.setup.queues.get(name) or self.board.queues[name]

    def announce(self, entry: Entry, *notices: Event) -> None:
        """This worker's shards act on it at once, and the others after `publish`."""
        self.board.apply(entry)
        self._entries.append(entry)
        self._notices += notices

    async def publish(self) -> None:
        entries, notices = self._entries, self._notices
        self._entries, self._notices = [], []
        if entries:
            try:
                await self.control.publish(entries, notices)
            except BaseException:
                self._entries[:0], self._notices[:0] = entries, notices
                raise
