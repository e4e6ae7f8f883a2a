"""The one way onto `requests`: for the endpoint, the library, file imports and forwarding."""

import asyncio
from collections.abc import Iterable, Sequence

from waybill.control import Control
from waybill.domain.control import ControlState, CurrentTemplate, Entry, Suppression
from waybill.domain.submission import Submission
from waybill.ports import Clock, Log
from waybill.producers.pinning import Checked, Pinned, Pinner
from waybill.producers.request_records import request_writes

_GATHER_S = 0.02

_Arrival = tuple[str, Submission | Checked, asyncio.Future[Pinned]]


class RequestWriter:
    """Accepts under one revision of the settings.

    A `guest` is a producer outside the service. Its copy of the settings may be stale, or lack the
    service's environment, so it adds the queues that the log lacks and redefines none.
    """

    def __init__(
        self, pinner: Pinner, log: Log, clock: Clock, *, control: Control | None = None, guest: bool = False
    ) -> None:
        self.pinner = pinner
        self.ready = False
        self._log = log
        self._clock = clock
        self._control = control or Control(log)
        self._guest = guest
        self._opening: asyncio.Task[None] | None = None
        self._arrivals: list[_Arrival] = []
        self._turns: set[asyncio.Task[None]] = set()

    @property
    def control_state(self) -> ControlState:
        """As of `open`, or any later read of `control`."""
        return self._control.state

    def reloaded(self, pinner: Pinner) -> "RequestWriter":
        """One for new settings, on the same connections. This one goes on working."""
        return RequestWriter(pinner, self._log, self._clock, control=self._control, guest=self._guest)

    async def open(self) -> None:
        """Puts on `control` all that a request can name. Callers share one try, and may give up on it."""
        if self.ready:
            return
        if self._opening is None or self._opening.done():
            self._opening = asyncio.create_task(self._open())
            self._opening.add_done_callback(lambda task: task.cancelled() or task.exception())
        await asyncio.shield(self._opening)

    async def refresh(self) -> None:
        await self._control.catch_up()

    async def publish(self, entries: Sequence[Suppression]) -> None:
        await self._control.publish(entries)

    def pin(self, form: str, submission: Submission) -> Pinned:
        return self.pinner.pin(form, submission, self._clock.now())

    def check(self, form: str, submission: Submission, *, by_hand: bool = False) -> Checked:
        return self.pinner.check(form, submission, self._clock.now(), by_hand=by_hand)

    async def accept(self, form: str, submission: Submission | Checked) -> Pinned:
        """Returns once a visitor's form is durable. After `UnavailableError`, it is safe to try again."""
        loop = asyncio.get_running_loop()
        if not self._arrivals:
            turn = loop.create_task(self._accept_arrivals(after=set(self._turns)))
            self._turns.add(turn)
            turn.add_done_callback(self._turns.discard)
        answer: asyncio.Future[Pinned] = loop.create_future()
        self._arrivals.append((form, submission, answer))
        return await answer

    async def append(self, batch: Sequence[Pinned]) -> None:
        if not self.ready:
            await self.open()
        await self._log.append(request_writes(batch, self._log.shards))

    async def _accept_arrivals(self, after: set[asyncio.Task[None]]) -> None:
        """All that come while Kafka takes the last lot. Together, each costs a third of what it would alone."""
        if after:
            await asyncio.wait(after, timeout=_GATHER_S)
        arrivals, self._arrivals = self._arrivals, []
        forms: dict[str, dict[asyncio.Future[Pinned], Checked]] = {}
        for form, given, answer in arrivals:
            try:
                checked = given if isinstance(given, Checked) else self.check(form, given, by_hand=True)
                forms.setdefault(form, {})[answer] = checked
            except Exception as error:
                _fail([answer], error)
        batch: dict[asyncio.Future[Pinned], Pinned] = {}
        try:
            for form, waiting in forms.items():
                batch.update(zip(waiting, self.pinner.pin_all(form, [*waiting.values()]), strict=True))
            if batch:
                await self.open()
                await self.append([pinned for answer, pinned in batch.items() if not answer.cancelled()])
        except Exception as error:
            _fail([answer for *_, answer in arrivals], error)
        for answer, pinned in batch.items():
            if not answer.done():
                answer.set_result(pinned)

    async def _open(self) -> None:
        pinner = self.pinner
        definitions = pinner.settings.definitions()
        current = {name: CurrentTemplate(name, each.revision) for name, each in pinner.templates.items()}
        if self._guest:
            await self._control.open()
            definitions |= self._control.state.queues
            current |= self._control.state.current_templates
        wanted: list[Entry] = [
            *definitions.values(),
            *pinner.templates.values(),
            *current.values(),
            pinner.revision,
        ]
        wanted.append(pinner.new_signing_key())
        if not (self._guest and all(map(self._control.state.has, wanted))):
            await self._control.open(wanted)
        self.ready = True


def _fail(answers: Iterable[asyncio.Future[Pinned]], error: Exception) -> None:
    for answer in answers:
        if not answer.done():
            answer.set_exception(error)
