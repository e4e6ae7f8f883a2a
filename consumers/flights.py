"""A shard's requests to providers, from their sealing until their outcome is committed."""

import asyncio
from collections.abc import Callable, Mapping
from dataclasses import dataclass

import lz4.frame

from waybill.consumers.station import Station
from waybill.domain.content import File
from waybill.domain.events import Reason
from waybill.domain.outcomes import INTERRUPTED
from waybill.domain.pacing import LEAD_MS
from waybill.domain.replies import Refusal, Reply
from waybill.domain.work import Delivery, Parcel, Seal
from waybill.errors import UnavailableError
from waybill.ports import Provider

_STALE_MS = 60_000
_MAX_BYTES = 32 * 1024 * 1024
"""For a worker, whose shards have equal shares."""
_NOT_STARTED = Refusal(reason=Reason.UNREACHABLE, error_name="not_started", ours=True)
_STORE_DOWN = Refusal(reason=Reason.UNREACHABLE, error_name="file_store_down", ours=True)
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

    def is_full(self, provider: str, limit: int, *, urgent: bool) -> bool:
        """An emergency has a place beyond the limit."""
        flying = self.open
        count = sum(flight.seal.provider == provider for flight in flying)
        if count >= limit + urgent:
            return True
        share = _MAX_BYTES // self._station.shard_count
        return sum(flight.weight for flight in flying) >= share + _MAX_BYTES * urgent

    def add(self, members: tuple[Delivery, ...], seal: Seal, provider: Provider) -> None:
        files = sum(file.size for file in members[0].content.files)
        weight = 6 * sum(member.size for member in members) + 3 * files  # roughly, once rendered and encoded
        self._all.append(Flight(members, seal, provider, weight, self._station.clock.elapsed()))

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

    def launch(self) -> None:
        """Only ever after a commit, which has also recorded every outcome that was decided."""
        self._all = self.open
        for flight in self._all:
            if flight.task is None and flight.reply is None:
                flight.task = asyncio.create_task(self._fly(flight))
                flight.task.add_done_callback(lambda _: self._landed())

    def cancel(self) -> None:
        for flight in self._all:
            if flight.task:
                flight.task.cancel()

    async def _fly(self, flight: Flight) -> None:
        flight.reply = await self._send(flight)

    async def _send(self, flight: Flight) -> Reply:
        clock, seal = self._station.clock, flight.seal
        assert flight.provider
        try:
            files = [(file, await self._read(file)) for file in flight.members[0].content.files]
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
