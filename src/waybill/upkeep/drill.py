"""A rehearsal of throttling: forms are played through a real worker, against the sandbox."""

import asyncio
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import aclosing, suppress
from functools import partial
from itertools import cycle, islice

from msgspec.structs import replace

from waybill.config.providers import ProviderSettings
from waybill.config.queues import QueueSettings, RetrySettings
from waybill.config.settings import Settings
from waybill.domain.events import DeliveryRequested, Duplicate, Event, Failed, Sent, ShardTaken, Step
from waybill.domain.submission import Submission
from waybill.errors import SettingsError, SubmissionError, UnavailableError
from waybill.ports import Log, Place, Reader
from waybill.producers.import_file import Row
from waybill.producers.pinning import Pinner
from waybill.producers.request_writer import RequestWriter
from waybill.sandbox import Account
from waybill.schemas import codec, topics
from waybill.upkeep.patience import patiently
from waybill.upkeep.verdicts import CAP_MS, THROTTLES, Played, Throttle, Verdict, judge

MAX_FORMS = 1_000
_PATIENCE_S = 30
_START_S = 90
_ADDRESS = "drill@example.com"


def rehearsal_settings(settings: Settings) -> Settings:
    """A provider keeps only its sender and its dialect, so no address or key of a real one is left."""
    providers = {
        name: ProviderSettings(
            kind="resend" if real.kind == "resend" else "iresendly",
            url="http://sandbox.invalid",
            sender=real.sender if real.is_email else _ADDRESS,
        )
        for name, real in settings.providers.items()
    }
    retry = RetrySettings.model_validate({"base_delay": "500ms", "max_delay": f"{CAP_MS}ms"})
    queues = {
        name: _on_its_own(queue) for name, queue in settings.queues.items() if settings.takes_forms(name)
    }
    forms = {name: form.model_copy(update={"receipt": False}) for name, form in settings.forms.items()}
    changes = {"providers": providers, "queues": queues, "forms": forms, "retry": retry}
    return settings.model_copy(update=changes)


def _on_its_own(queue: QueueSettings) -> QueueSettings:
    """A copy or an escalation would meet the 429 that is meant for its form."""
    to = queue.to if "@" in "".join(queue.to) else [_ADDRESS]  # a webhook has none, and SMS has numbers
    return queue.model_copy(update={"to": to, "copy_to": [], "acknowledge_within": None, "escalate_to": ""})


def sample_rows(settings: Settings, form: str) -> list[Row]:
    """One for each queue."""
    about = {"name": "Drill", "email": _ADDRESS, "message": "This is a rehearsal."}
    field = settings.forms[form].category_field
    return [Row(line, {**about, field: queue}) for line, queue in enumerate(settings.queues, 1)]


def fixture_of(rows: Iterable[Row], pinner: Pinner, form: str, name: str) -> list[Submission]:
    """Keys go by position. Rows are used again if there are fewer than the kinds of throttling."""
    forms = list(islice(_usable(rows, pinner, form, name), MAX_FORMS + 1))
    if not 0 < len(forms) <= MAX_FORMS:
        raise SettingsError(f"{name} must have between 1 and {MAX_FORMS:,} rows.")
    played = islice(cycle(forms), max(len(forms), len(THROTTLES)))
    return [replace(each, key=f"drill-{number}") for number, each in enumerate(played, 1)]


def _usable(rows: Iterable[Row], pinner: Pinner, form: str, name: str) -> Iterator[Submission]:
    for row in rows:
        fault, submission = row.fault, Submission(row.fields)
        try:
            if not fault and pinner.pin(form, submission, 1).request.event.quarantined:
                fault = "It would be quarantined as spam, and never reach the provider."
        except SubmissionError as error:
            fault = str(error)
        if fault:
            raise SettingsError(f"{name}, line {row.line}: {fault}")
        yield submission


class Drill:
    """The log's topics must be scratch ones, with a worker on them that sends to `account`."""

    def __init__(self, log: Log, writer: RequestWriter, account: Account, form: str) -> None:
        self._log = log
        self._writer = writer
        self._account = account
        self._form = form
        self._positions = {Place(topics.EVENTS, shard): 0 for shard in range(log.shards)}
        self._events: dict[str, list[Event]] = defaultdict(list)
        self._ended: set[str] = set()
        self._untaken = set(range(log.shards))

    async def run(self, fixture: Sequence[Submission]) -> list[Verdict]:
        """The throttled forms go one at a time: in a batch, each would be charged with the others' 429s."""
        played = []
        async with aclosing(self._log.reader(follow=True)) as reader:
            await self._await_worker(reader)
            for submission, throttle in zip(fixture, THROTTLES, strict=False):
                played.append(await self._submit(submission, throttle))
                if not await self._await_end(reader, played[-1:]):
                    break
            else:
                played += [await self._submit(submission, None) for submission in fixture[len(THROTTLES) :]]
                await self._await_end(reader, played)
        return [judge(each, self._events[each.id], self._account.ledger) for each in played]

    async def _submit(self, submission: Submission, throttle: Throttle | None) -> Played:
        """Twice, as an impatient visitor would."""
        first, repeat = (self._writer.pin(self._form, submission) for _ in range(2))
        if throttle:
            self._account.script(replace(throttle.fault, containing=first.receipt.id))
        await patiently(partial(self._writer.append, [first, repeat]))
        return Played(
            submission.key or "", first.receipt.id, repeat.receipt.id, first.receipt.queue, throttle
        )

    async def _await_worker(self, reader: Reader) -> None:
        """The time that a cluster takes to form the group and fence the shards is no form's breach."""
        if not await self._read_until(reader, lambda: not self._untaken, _START_S):
            raise UnavailableError(
                f"Kafka had not given the drill's worker its shards after {_START_S} s. Run `waybill doctor`."
            )

    async def _await_end(self, reader: Reader, played: Sequence[Played]) -> bool:
        """A form that does not end is a breach, which the verdict names."""
        awaited = {reference for each in played for reference in (each.id, each.repeat_id)}
        return await self._read_until(reader, lambda: awaited <= self._ended, _PATIENCE_S)

    async def _read_until(self, reader: Reader, is_done: Callable[[], bool], seconds: float) -> bool:
        with suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                while not is_done():
                    for place, batch in (await patiently(partial(reader.read, self._positions))).items():
                        self._positions[place] = batch.next_offset
                        for record in batch.records:
                            self._note(codec.decode_events(record.value))
        return is_done()

    def _note(self, events: list[Event]) -> None:
        for event in events:
            if isinstance(event, ShardTaken):
                self._untaken.discard(event.shard)
            if isinstance(event, DeliveryRequested | Step | Duplicate):
                self._events[event.delivery_id].append(event)
            if isinstance(event, Sent | Failed | Duplicate):
                self._ended.add(event.ref if isinstance(event, Duplicate) else event.delivery_id)
