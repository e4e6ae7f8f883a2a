"""What all of one worker's shards share."""

from collections import defaultdict, deque
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from random import Random

from waybill.config.settings import Settings
from waybill.consumers.sending.connection_limit import Connections
from waybill.control import Control
from waybill.domain import pacing
from waybill.domain.control import Claim, ControlState, Entry, QueueDefinition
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

    def set_rate(self, provider: str) -> float:
        """Requests a second, or 0 if the settings give no limit."""
        given = self.settings.providers.get(provider)
        return pacing.set_rate(*given.rate, 1 - given.leave_to_others) if given and given.rate else 0

    def traits(self, provider: str) -> Traits | None:
        return self.providers[provider].traits if provider in self.providers else None


@dataclass
class Account:
    """What this worker alone knows of one provider."""

    connections: Connections
    proof: object = None  # the circumstances in which it last accepted an email that went alone
    last_sent: int = 0
    out_of_turn: deque[int] = field(default_factory=deque)  # when emergencies did not wait for a set rate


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
    accounts: dict[str, Account] = field(init=False)
    _entries: list[Entry] = field(default_factory=list)
    _notices: list[Event] = field(default_factory=list)

    def __post_init__(self) -> None:
        self.control = Control(self.log)
        self.accounts = defaultdict(lambda: Account(Connections(self.worker, self.clock)))

    @property
    def control_state(self) -> ControlState:
        return self.control.state

    def queue(self, name: str) -> QueueDefinition:
        return self.setup.queues.get(name) or self.control_state.queues[name]

    @property
    def is_alone(self) -> bool:
        return self.shard_count == self.log.shards

    def is_proven(self, provider: str) -> bool:
        """Until it is, emails go singly: in a batch, a provider may give ids to mail that it will not send."""
        return self.accounts[provider].proof == self._circumstances(provider)

    def prove(self, provider: str) -> None:
        self.accounts[provider].proof = self._circumstances(provider)

    def _circumstances(self, provider: str) -> object:
        hold = self.control_state.holds.get(provider)
        return self.setup.providers.get(provider), hold and hold.since

    def share_connections(self) -> tuple[Claim, ...]:
        """Brings this worker's share of each account up to date, and gives what to tell the others."""
        claims = []
        for name, provider in self.setup.providers.items():
            if provider.traits.connections:
                connections = self.accounts[name].connections
                connections.revise(provider, None if self.is_alone else self._other_claims(name))
                claims.append(Claim(name, connections.claimed, connections.ticket))
        return tuple(claims)

    def _other_claims(self, provider: str) -> dict[str, Claim]:
        """Each of a worker's shards repeats its claim, and one may be a moment behind."""
        found = [
            (s.worker, c)
            for s in self.control_state.shards.values()
            for c in s.claims
            if c.provider == provider
        ]
        found.sort(key=lambda each: (each[1].connections, each[1].ticket))
        return {worker: claim for worker, claim in found if worker != self.worker}

    def announce(self, entry: Entry, *notices: Event) -> None:
        """This worker's shards act on it at once, and the others after `publish`."""
        self.control_state.apply(entry)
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
