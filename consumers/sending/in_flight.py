"""Makes a shard's requests to providers once they are committed, and collects the replies."""

import asyncio
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from math import ceil

from waybill.consumers.live_config import LiveConfig
from waybill.consumers.sending.accounts import Accounts
from waybill.consumers.sending.connection_limit import Connections
from waybill.consumers.shard.in_flight_request import InFlightRequest
from waybill.domain.content import File
from waybill.domain.events import Reason
from waybill.domain.outcomes import INTERRUPTED
from waybill.domain.pacing import LEAD_MS
from waybill.domain.replies import Refusal, Reply, Traits
from waybill.domain.work import DeliveryBatch
from waybill.errors import UnavailableError
from waybill.ports import Clock, FileSource, Provider

_STALE_MS = 60_000
_MAX_BYTES = 32 * 1024 * 1024
"""For a worker, whose shards have equal shares."""
_GROWTH = 6
"""Roughly how many times its own size a form takes, once it is rendered and encoded. A template can add more."""
_PROMPT_REPLY_MS = 500
_TOGETHER_MS = 20
"""About as long as a commit takes, which a reply that has just missed one must wait anyway."""
_UNPROVEN_IN_FLIGHT = 4
"""Single emails would otherwise all go at once, and leave none to fill a batch."""
_NOT_STARTED = Refusal(reason=Reason.UNREACHABLE, error_name="not_started", ours=True)
_STORE_DOWN = Refusal(
    reason=Reason.UNREACHABLE, error_name="file_store_down", may_be_the_files=True, ours=True
)
_FILE_MISSING = Refusal(reason=Reason.REJECTED, error_name="file_missing", ours=True)


class InFlight:
    """Outlives a failed transaction, so that a reply which came during an outage of Kafka is not lost."""

    def __init__(
        self,
        config: LiveConfig,
        accounts: Accounts,
        clock: Clock,
        files: FileSource,
        answered: Callable[[], None],
    ) -> None:
        self._config = config
        self._accounts = accounts
        self._clock = clock
        self._files = files
        self._answered = answered
        self._all: list[InFlightRequest] = []
        self._growth = _GROWTH  # of the last request
        self._turned_work_away = False  # for lack of memory, in the last step
        self._turned_emergency_away = False

    @property
    def open(self) -> list[InFlightRequest]:
        return [call for call in self._all if not call.decided]

    @property
    def on_connections(self) -> list[InFlightRequest]:
        """Those that each hold one of their account's few connections."""
        return [call for call in self.open if call.provider and call.provider.traits.connections]

    def __iter__(self) -> Iterator[InFlightRequest]:
        return iter(self.open)

    def has_room(self, provider: str, traits: Traits, *, urgent: bool) -> bool:
        """An emergency has a place beyond the shard's limits, but not beyond the account's."""
        open_calls, limit = self.open, traits.max_in_flight
        if traits.max_batch > 1 and not self._accounts.is_proven(provider):
            limit = min(limit, _UNPROVEN_IN_FLIGHT)
        if sum(call.frozen.provider == provider for call in open_calls) >= limit + urgent:
            return False
        if self._bytes_left(urgent=urgent) <= 0:
            self._turned_work_away = True
            self._turned_emergency_away |= urgent
            return False
        return not traits.connections or self._connections(provider).ask(self._answered, urgent=urgent)

    def room_for_forms(self, *, urgent: bool) -> int | None:
        """How many bytes of new forms could go in this step. Nothing if no reply is likely to make room soon."""
        if any(self._clock.elapsed() - call.launched_at >= _PROMPT_REPLY_MS for call in self.open):
            return None
        is_full = self._turned_emergency_away if urgent else self._turned_work_away
        return 0 if is_full else ceil(self._bytes_left(urgent=urgent) / self._growth)

    def begin_step(self) -> None:
        self._accounts.share_connections()
        self._turned_work_away = self._turned_emergency_away = False

    def end_step(self) -> None:
        for account in self._accounts:
            account.connections.end_step(self._answered)

    def add(self, batch: DeliveryBatch, body: bytes, provider: Provider) -> None:
        members, frozen = batch.members, batch.frozen
        assert frozen
        files = sum(file.size for file in frozen.attached(members[0]))
        forms = sum(member.size for member in members)
        weight = max(_GROWTH * forms, len(body))
        self._growth = weight // forms if forms else _GROWTH
        call = InFlightRequest(
            members, frozen, provider, weight + 3 * files, self._clock.elapsed(), body=body
        )
        self._all.append(call)
        self._connections(frozen.provider).use(self._answered, call)

    async def gather_replies(self) -> None:
        """Lets requests that left together, each on its own connection, share their next transaction."""
        calls = self.on_connections
        if answered := [call.launched_at for call in calls if call.reply]:
            together = [call for call in calls if call.launched_at <= min(answered) + _TOGETHER_MS]
            if awaited := [call.task for call in together if call.task and not call.reply]:
                await asyncio.wait(awaited, timeout=_TOGETHER_MS / 1_000)

    def take_answered(self) -> list[tuple[InFlightRequest, Reply]]:
        answered = []
        for call in self.open:
            if call.task and call.task.done():
                call.task.result()
            if call.reply:
                call.decided = True
                answered.append((call, call.reply))
        return answered

    def recover(self, envelopes: Mapping[int, DeliveryBatch]) -> None:
        """Keeps just what the checkpoint lists. An envelope that is not our own was interrupted."""
        ours = {call.frozen: call for call in self._all}
        self._all = []
        for offset, envelope in envelopes.items():
            assert envelope.frozen
            call = ours.get(envelope.frozen) or InFlightRequest(
                envelope.members, envelope.frozen, reply=Reply(INTERRUPTED)
            )
            call.offset, call.decided = offset, False
            self._all.append(call)
        for call in ours.values():
            if call.task is None and call not in self._all:
                self._release(call)

    def launch(self) -> None:
        """Only ever after a commit, which has also recorded every outcome that was decided."""
        self._all = self.open
        for call in self._all:
            if call.task is None and call.reply is None:
                call.launched_at = self._clock.elapsed()
                call.task = asyncio.create_task(self._call(call))
                call.task.add_done_callback(partial(self._answer, call))

    def cancel(self) -> None:
        """The shard's next owner will want its connections."""
        for call in self._all:
            if call.task:
                call.task.cancel()
            self._release(call)
        for provider in self._config.setup.providers.values():
            provider.close_idle()

    def _bytes_left(self, *, urgent: bool) -> int:
        share = _MAX_BYTES // self._accounts.own_shards + _MAX_BYTES * urgent
        return share - sum(call.weight for call in self.open)

    def _connections(self, provider: str) -> Connections:
        return self._accounts[provider].connections

    def _answer(self, call: InFlightRequest, _: object) -> None:
        self._release(call)
        self._answered()

    def _release(self, call: InFlightRequest) -> None:
        if call.provider and call.provider not in self._config.setup.providers.values():
            call.provider.close_idle()  # a reload has replaced it
        self._connections(call.frozen.provider).release(call)

    async def _call(self, call: InFlightRequest) -> None:
        call.reply = await self._send(call)
        call.body = b""

    async def _send(self, call: InFlightRequest) -> Reply:
        clock, frozen = self._clock, call.frozen
        assert call.provider
        try:
            files = [(file, await self._read(file)) for file in frozen.attached(call.members[0])]
        except FileNotFoundError:
            return Reply(_FILE_MISSING)
        except UnavailableError:
            return Reply(_STORE_DOWN)
        while 0 < (early := frozen.attempted_at - clock.now()) <= LEAD_MS:
            await asyncio.sleep(early / 1_000)
        # A worker that slept here may have lost the shard, and the provider its memory of this key.
        if max(clock.elapsed() - call.frozen_at, clock.now() - frozen.attempted_at) > _STALE_MS:
            return Reply(_NOT_STARTED)
        return await call.provider.send(frozen.request_key, call.body, len(call.members), files)

    async def _read(self, file: File) -> bytes:
        """Limits were checked against the size that the producer stated."""
        data = await self._files.read(file.sha256)
        if len(data) != file.size:
            raise FileNotFoundError("the stored file is not the one that was described")
        return data
