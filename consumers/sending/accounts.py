"""What one worker knows of each provider account: its share of the connections, and whether batches are safe."""

from collections import defaultdict, deque
from collections.abc import Iterator
from dataclasses import dataclass, field

from waybill.consumers.live_config import LiveConfig
from waybill.consumers.sending.connection_limit import Connections
from waybill.domain.control import Claim
from waybill.ports import Clock


@dataclass
class Account:
    connections: Connections
    proof: object = None  # the circumstances in which it last accepted an email that went alone
    last_sent: int = 0
    out_of_turn: deque[int] = field(default_factory=deque)  # when emergencies did not wait for a set rate


class Accounts:
    def __init__(self, worker: str, clock: Clock, config: LiveConfig) -> None:
        self.own_shards = 1
        """How many shards this worker has. Its part of each limit follows from that."""
        self._worker = worker
        self._config = config
        self._accounts: dict[str, Account] = defaultdict(lambda: Account(Connections(worker, clock)))

    def __getitem__(self, provider: str) -> Account:
        return self._accounts[provider]

    def __iter__(self) -> Iterator[Account]:
        return iter(self._accounts.values())

    @property
    def has_every_shard(self) -> bool:
        return self.own_shards == self._config.shards

    def is_proven(self, provider: str) -> bool:
        """Until it is, emails go singly: in a batch, a provider may give ids to mail that it will not send."""
        return self[provider].proof == self._circumstances(provider)

    def prove(self, provider: str) -> None:
        self[provider].proof = self._circumstances(provider)

    def share_connections(self) -> tuple[Claim, ...]:
        """Brings this worker's share of each account up to date, and gives what to tell the others."""
        claims = []
        for name, provider in self._config.setup.providers.items():
            if provider.traits.connections:
                connections = self[name].connections
                connections.revise(provider, None if self.has_every_shard else self._other_claims(name))
                claims.append(Claim(name, connections.claimed, connections.ticket))
        return tuple(claims)

    def _circumstances(self, provider: str) -> object:
        hold = self._config.control_state.holds.get(provider)
        return self._config.setup.providers.get(provider), hold and hold.since

    def _other_claims(self, provider: str) -> dict[str, Claim]:
        """Each of a worker's shards repeats its claim, and one may be a moment behind."""
        statuses = self._config.control_state.shards.values()
        found = [(s.worker, claim) for s in statuses for claim in s.claims if claim.provider == provider]
        found.sort(key=lambda each: (each[1].connections, each[1].ticket))
        return {worker: claim for worker, claim in found if worker != self._worker}
