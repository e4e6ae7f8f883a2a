"""The objects that outlive one run of a shard. Only the code that builds the stages sees these."""

import asyncio
from collections.abc import Callable
from dataclasses import InitVar, dataclass
from random import Random

from waybill.consumers.announcer import Announcer
from waybill.consumers.live_config import LiveConfig, Setup
from waybill.consumers.sending.accounts import Accounts
from waybill.consumers.sending.breaker import Breaker
from waybill.consumers.sending.health_check import HealthCheck
from waybill.consumers.sending.in_flight import InFlight
from waybill.consumers.shard.clock import ShardTime
from waybill.consumers.shard.recall import StoredForm, nothing_stored
from waybill.ports import Clock, FileSource, Log, Membership, RepeatIndex
from waybill.shard_state.damage import Evidence


@dataclass
class WorkerParts:
    """A worker's ports, and what all its shards share."""

    name: str
    log: Log
    clock: Clock
    random: Random
    files: FileSource
    open_index: Callable[[int, str, str], RepeatIndex]
    """Given a shard, a lineage and a name. An index of any other lineage comes back empty."""
    setup: InitVar[Setup]
    stored_form: StoredForm = nothing_stored

    def __post_init__(self, setup: Setup) -> None:
        self.config = LiveConfig(self.log, setup)
        self.announcer = Announcer(self.config.control)
        self.accounts = Accounts(self.name, self.clock, self.config)
        self.breaker = Breaker(self.config, self.accounts, self.clock)
        self.health_check = HealthCheck(self.config, self.accounts, self.clock)


class ShardParts:
    """What a shard keeps when a failed transaction makes it start again from its checkpoint."""

    def __init__(self, worker: WorkerParts, number: int, membership: Membership, time: ShardTime) -> None:
        self.number = number
        self.membership = membership
        self.time = time
        self.wake = asyncio.Event()
        self.leaving = asyncio.Event()
        self.in_flight = InFlight(worker.config, worker.accounts, worker.clock, worker.files, self.wake.set)
        self.evidence = Evidence()
