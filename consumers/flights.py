"""A shard's requests to providers, from their sealing until their outcome is committed."""

import asyncio
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial

import lz4.frame

from waybill.consumers.connections import Connections
from waybill.consumers.station import Station
from waybill.domain.content import File
from waybill.domain.events import Reason
from waybill.domain.outcomes import INTERRUPTED
from waybill.domain.pacing import LEAD_MS
from waybill.domain.replies import Refusal, Reply, Traits
from waybill.domain.work import Delivery, Parcel, Seal
from waybill.errors import UnavailableError
from waybill.ports import Provider

_STALE_MS = 60_000
_MAX_BYTES = 32 * 1024 * 1024
"""For a worker, whose shards have equal shares."""
_UNPROVEN_IN_FLIGHT = 4
"""Single emails would otherwise all go at once, and leave none to fill a batch."""
_NOT_STARTED = Refusal(reason=Reason.UNREACHABLE, error_name="not_started", ours=True)
_STORE_DOWN = Refusal(
    reason=Reason.UNREACHABLE, error_name="file_store_down", may_be_the_files=True, ours=True
)
_FILE_MISSING = Refusal(reason=Reason.REJECTED, error_name="file_missing", ours=True)


@dataclass(eq=False)
class Flight:
    members: tuple[Delivery, ...]
    seal: Seal
    provider: Provider | None = None
    weight: int = 0
    sealed_at: int = 0  # elapsed time
    offset: int | None = None  # in `outbox`, once committed
    task: asyncio.Task[None] | None = None
    reply: Reply | None = None
    decided: bool = False  # its outcome is in the draft


class Flights:
    """Outlives a failed transaction, so that a reply which came during an outage of Kafka is not lost."""

    def __init__(self, station: Station, landed: Callable[[], None]) -> None:
        self._station = station
        self._landed = landed
        self._all: list[Flight] = []

    @property
    def open(self) -> list[Flight]:
        return [flight for flight in self._all if not flight.decided]

    def has_room(self, provider: str, traits: Traits, *, urgent: bool) -> bool:
        """An emergency has a place beyond the shard's limits, but not beyond the account's."""
        flying, limit = self.open, traits.max_in_flight
        if traits.max_batch > 1 and not self._station.is_proven(provider):
            limit = min(limit, _UNPROVEN_IN_FLIGHT)
        if sum(flight.seal.provider == provider for flight in flying) >= limit + urgent:
            return False
        share = _MAX_BYTES // self._station.shard_count
        if sum(flight.weight for flight in flying) >= share + _MAX_BYTES * urgent:
            return False
        return not traits.connections or self._connections(provider).ask(self._landed, urgent=urgent)

    def end_step(self) -> None:
        for account in self._station.accounts.values():
            account.connections.end_step(self._landed)

    def add(self, members: tuple[Delivery, ...], seal: Seal, provider: Provider) -> None:
        files = sum(file.size for file in seal.attached(members[0]))
        weight = 6 * sum(member.size for member in members) + 3 * files  # roughly, once rendered and encoded
        flight = Flight(members, seal, provider, weight, self._station.clock.elapsed())
        self._all.append(flight)
        self._connections(seal.provider).use(self._landed, flight)

    def take_landed(self) -> list[tuple[Flight, Reply]]:
        landed = []
        for flight in self.open:
            if flight.task and flight.task.done():
                flight.task.result()
            if flight.reply:
                flight.decided = True
                landed.append((flight, flight.reply))
        return landed

    def recover(self, envelopes: Mapping[int, Parcel]) -> None:
        """Keeps just what the checkpoint lists. An envelope that is not our own was interrupted."""
        ours = {flight.seal: flight for flight in self._all}
        self._all = []
        for offset, envelope in envelopes.items():
            assert envelope.seal
            flight = ours.get(envelope.seal) or Flight(
                envelope.members, envelope.seal, reply=Reply(INTERRUPTED)
            )
            flight.offset, flight.decided = offset, False
            self._all.append(flight)
        for flight in ours.values():
            if flight.task is None and flight not in self._all:
                self._release(flight)

    def launch(self) -> None:
        """Only ever after a commit, which has also recorded every outcome that was decided."""
        self._all = self.open
        for flight in self._all:
            if flight.task is None and flight.reply is None:
                flight.task = asyncio.create_task(self._fly(flight))
                flight.task.add_done_callback(partial(self._land, flight))

    def cancel(self) -> None:
        """The shard's next owner will want its connections."""
        for flight in self._all:
            if flight.task:
                flight.task.cancel()
            self._release(flight)
        for provider in self._station.setup.providers.values():
            provider.close_idle()

    def _connections(self, provider: str) -> Connections:
        return self._station.accounts[provider].connections

    def _land(self, flight: Flight, _: object) -> None:
        self._release(flight)
        self._landed()

    def _release(self, flight: Flight) -> None:
        if flight.provider and flight.provider not in self._station.setup.providers.values():
            flight.provider.close_idle()  # a reload has replaced it
        self._connections(flight.seal.provider).release(flight)

    async def _fly(self, flight: Flight) -> None:
        flight.reply = await self._send(flight)

    async def _send(self, flight: Flight) -> Reply:
        clock, seal = self._station.clock, flight.seal
        assert flight.provider
        try:
            files = [(file, await self._read(file)) for file in seal.attached(flight.members[0])]
        except FileNotFoundError:
            return Reply(_FILE_MISSING)
        except UnavailableError:
            return Reply(_STORE_DOWN)
        body = lz4.frame.decompress(seal.body)
        while 0 < (early := seal.attempted_at - clock.now()) <= LEAD_MS:
            await asyncio.sleep(early / 1_000)
        # A worker that slept here may have lost the shard, and the provider its memory of this key.
        if max(clock.elapsed() - flight.sealed_at, clock.now() - seal.attempted_at) > _STALE_MS:
            return Reply(_NOT_STARTED)
        return await flight.provider.send(seal.request_key, body, len(flight.members), files)

    async def _read(self, file: File) -> bytes:
        """Limits were checked against the size that the producer stated."""
        data = await self._station.files.read(file.sha256)
        if len(data) != file.size:
            raise FileNotFoundError("the stored file is not the one that was described")
        return data
