"""The one way onto `requests`: for the endpoint, the library, file imports and forwarding."""

import asyncio
from collections import defaultdict
from collections.abc import Sequence

from waybill.control import Control
from waybill.domain.control import ControlState, CurrentTemplate, Entry, Suppression
from waybill.domain.submission import Submission
from waybill.errors import WaybillError
from waybill.ports import Clock, Log
from waybill.producers.gathering import Gatherer
from waybill.producers.pinning import Checked, Pinned, Pinner
from waybill.producers.request_records import request_writes
from waybill.producers.signals import Signals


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
        self._signals = Signals(log)
        self._opening: asyncio.Task[None] | None = None
        self._arrivals = Gatherer(self._accept_all)
        self._batches = Gatherer(self._append_all)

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
        if not self.ready:  # a fault in the form is worth more to its visitor than word of an outage
            submission = self._checked(form, submission)
            await self.open()
        return await self._arrivals.add((form, submission))

    async def append(self, batch: Sequence[Pinned]) -> None:
        await self.open()
        writes = request_writes(batch, self._log.shards)
        await self._signals.cover(writes, await self._log.append(writes))

    async def append_with_others(self, batch: Sequence[Pinned]) -> None:
        """For many callers with a few each, whose requests then share records."""
        await self._batches.add(batch)

    def _checked(self, form: str, given: Submission | Checked) -> Checked:
        return given if isinstance(given, Checked) else self.check(form, given, by_hand=True)

    async def _accept_all(self, arrivals: list[tuple[str, Submission | Checked]]) -> list[Pinned | Exception]:
        """Checked in a row and pinned together, each costs a third of what it would alone."""
        results: dict[int, Pinned | Exception] = {}
        by_form: dict[str, dict[int, Checked]] = defaultdict(dict)
        for number, (form, given) in enumerate(arrivals):
            try:
                checked = self._checked(form, given)
            except Exception as error:
                results[number] = error
            else:
                by_form[form][number] = checked
        batch: dict[int, Pinned] = {}
        for form, forms in by_form.items():
            batch.update(zip(forms, self.pinner.pin_all(form, [*forms.values()]), strict=True))
        try:
            if batch:
                await self.append([*batch.values()])
            results |= batch
        except WaybillError as error:
            results |= dict.fromkeys(batch, error)
        return [results[number] for number in range(len(arrivals))]

    async def _append_all(self, batches: list[Sequence[Pinned]]) -> list[None]:
        await self.append([pinned for batch in batches for pinned in batch])
        return [None] * len(batches)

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
