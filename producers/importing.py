"""Submitting a file's rows, so that no rerun sends one twice.

A row's client key is the hash of its fields. The pipeline remembers a key for 24 hours, and a ledger
remembers it for good: a row is entered there before it goes to Kafka, and confirmed afterwards.
"""

from collections import deque
from collections.abc import AsyncIterator, Callable, Collection, Iterable, Iterator
from dataclasses import dataclass, field
from datetime import datetime
from itertools import islice
from typing import Protocol

from waybill.domain.submission import Submission
from waybill.errors import SubmissionError
from waybill.ports import Clock
from waybill.producers.bulk_submit import PINNED_AT_ONCE, Batch, send_in_batches
from waybill.producers.import_file import Row
from waybill.producers.pinning import Checked, Pinned, Pinner
from waybill.producers.request_writer import RequestWriter

KEY_MEMORY_MS = 23 * 3_600_000
"""An hour short of the pipeline's, for clocks that differ."""

_UNSURE = (
    "An import that was cut short over 23 hours ago may have submitted it. "
    "Look with `waybill find`; --resend-unsure submits it anyway."
)


class Ledger(Protocol):
    def find(self, keys: Collection[bytes]) -> dict[bytes, tuple[int, bool]]:
        """For each key that was ever begun: when it first was, and whether Kafka confirmed it."""

    def begin(self, keys: Collection[bytes], at: int) -> int:
        """Durable on return. Gives a number for the batch."""

    def confirm(self, batch: int, retried: Collection[bytes]) -> None: ...


@dataclass
class Tally:
    """Every row read so far is counted once, unless it is on its way."""

    submitted: int = 0
    identical: int = 0  # to an earlier row of this run
    earlier: int = 0  # submitted by an earlier run
    refused: int = 0


@dataclass
class Import:
    pinner: Pinner
    clock: Clock
    form: str
    report: Callable[[int, str], None]  # a refused row's line, and why
    label: str = ""  # a row is a repeat only of one with the same label
    send_at: datetime | None = None
    resend_unsure: bool = False
    tally: Tally = field(default_factory=Tally)

    def pinned(self, rows: Iterable[Row]) -> Iterator[tuple[int, Pinned]]:
        """The rows that can be accepted, with their lines."""
        checked = self._checked(rows)
        while some := list(islice(checked, PINNED_AT_ONCE)):
            lines, forms = zip(*some, strict=True)
            yield from zip(lines, self.pinner.pin_all(self.form, forms), strict=True)

    def _checked(self, rows: Iterable[Row]) -> Iterator[tuple[int, Checked]]:
        for line, fields, fault in rows:
            if fault:
                self._refuse(line, fault)
                continue
            try:
                submission = Submission(fields, send_at=self.send_at)
                yield line, self.pinner.check(self.form, submission, self.clock.now(), imported_as=self.label)
            except SubmissionError as error:
                self._refuse(line, str(error))

    async def run(
        self, rows: Iterable[Row], writer: RequestWriter, ledger: Ledger, progress: Callable[[int], None]
    ) -> None:
        started, lines = self.clock.now(), deque[int]()

        async def stream() -> AsyncIterator[Checked]:
            for line, checked in self._checked(rows):
                lines.append(line)
                yield checked

        async def send(batch: list[Pinned]) -> None:
            own_lines = [lines.popleft() for _ in batch]
            await self._send(batch, own_lines, started, writer, ledger)
            progress(own_lines[-1])

        await send_in_batches(stream(), Batch(self.pinner, self.form), send)

    async def _send(
        self, batch: list[Pinned], lines: list[int], started: int, writer: RequestWriter, ledger: Ledger
    ) -> None:
        now = self.clock.now()
        known = ledger.find([pinned.key for pinned in batch])
        fresh: dict[bytes, Pinned] = {}
        for line, pinned in zip(lines, batch, strict=True):
            at, confirmed = known.get(pinned.key, (now, False))
            if pinned.key in fresh or (confirmed and at >= started):
                self.tally.identical += 1
            elif confirmed:
                self.tally.earlier += 1
            elif now - at > KEY_MEMORY_MS and not self.resend_unsure:
                self._refuse(line, _UNSURE)
            else:
                fresh[pinned.key] = pinned
        if fresh:
            number = ledger.begin(fresh, now)
            await writer.append(list(fresh.values()))
            ledger.confirm(number, fresh.keys() & known.keys())
            self.tally.submitted += len(fresh)

    def _refuse(self, line: int, fault: str) -> None:
        self.tally.refused += 1
        self.report(line, fault)
