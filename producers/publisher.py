"""The library: submitting from a program, straight to Kafka."""

import asyncio
import os
import threading
from collections.abc import AsyncIterable, AsyncIterator, Coroutine, Iterable, Mapping, Sequence
from concurrent.futures import Future
from datetime import datetime
from os import PathLike
from pathlib import Path
from typing import Any, Self, TypeVar

from msgspec import json

from waybill.adapters.clock import SystemClock
from waybill.adapters.kafka import KafkaLog
from waybill.adapters.uploads import OwnedUploads
from waybill.config.load import load_settings
from waybill.control import Control
from waybill.domain.form_fields import Fields
from waybill.domain.send_contract import EmailError
from waybill.domain.submission import Attachment, Receipt, Submission
from waybill.errors import WaybillError
from waybill.producers.attachments import with_stored_files
from waybill.producers.bulk_submit import Batch, send_in_batches
from waybill.producers.emails import Emails, Posted
from waybill.producers.key_claims import KeyClaims
from waybill.producers.pinning import Checked, Pinned, Pinner
from waybill.producers.request_writer import RequestWriter
from waybill.templates import load_templates

T = TypeVar("T")
Item = Submission | Fields
Email = Mapping[str, Any]
"""The fields of the send API: `from`, `to`, `subject`, `html` and the rest."""


class IncompleteError(WaybillError):
    """`submit_many` stopped. The first `len(receipts)` submissions are durable, and `reason` says why."""

    def __init__(self, receipts: list[Receipt], reason: WaybillError) -> None:
        super().__init__(receipts, reason)
        self.receipts = receipts
        self.reason = reason

    def __str__(self) -> str:
        return f"Stopped after {len(self.receipts):,} submissions. {self.reason}"


class _Configured:
    def __init__(self, pinner: Pinner) -> None:
        self._pinner = pinner

    @classmethod
    def from_config(cls, path: str | PathLike[str] | None = None) -> Self:
        """Reads the settings and templates now, and connects at first use."""
        settings = load_settings(Path(path or os.environ.get("WAYBILL_CONFIG") or "waybill.toml"))
        return cls(Pinner(settings, load_templates(settings)))


class _Connection:
    def __init__(self, pinner: Pinner) -> None:
        settings, clock = pinner.settings, SystemClock()
        self.log = KafkaLog(settings.kafka, settings.data_dir)
        self.store = OwnedUploads(settings, control := Control(self.log))
        self.writer = RequestWriter(pinner, self.log, clock, control=control, guest=True)
        self._claims = KeyClaims(self.log, clock)
        self._emails = Emails(self.writer, self._claims, self.store, clock)

    async def append(self, batch: Sequence[Pinned]) -> list[Receipt]:
        if batch:
            await self.writer.append(batch)
        return [pinned.receipt for pinned in batch]

    async def send(self, posted: Posted) -> list[Receipt]:
        return (await self._emails.accept(posted)).receipts

    async def aclose(self) -> None:
        await self._claims.aclose()
        await self.log.aclose()


class AsyncPublisher(_Configured):
    """Belongs to one event loop, whose tasks can all share it."""

    def __init__(self, pinner: Pinner) -> None:
        super().__init__(pinner)
        self._connection = _Connection(pinner)

    async def submit(
        self,
        form: str,
        fields: Fields,
        *,
        key: str | None = None,
        files: Sequence[Attachment] = (),
        send_at: datetime | None = None,
    ) -> Receipt:
        """Returns once Kafka holds the form. After `UnavailableError`, it is safe to call again."""
        checked = await self._check(form, Submission(fields, files, key, send_at))
        return (await self._connection.append(self._pinner.pin_all(form, [checked])))[0]

    async def submit_many(self, form: str, items: Iterable[Item] | AsyncIterable[Item]) -> list[Receipt]:
        """Reads one batch while Kafka takes the last. Gives a receipt for each item, in order."""
        self._pinner.check_form(form)
        receipts: list[Receipt] = []

        async def send(batch: list[Pinned]) -> None:
            receipts.extend(await self._connection.append(batch))

        try:
            stream = (await self._check(form, _submission(item)) async for item in _each(items))
            await send_in_batches(stream, Batch(self._pinner, form), send)
        except WaybillError as error:
            raise IncompleteError(receipts, error) from error
        return receipts

    async def send(self, sender: str, email: Email, *, key: str | None = None) -> Receipt:
        """As `POST /emails`, for a sender in the settings. Returns once Kafka holds the email."""
        return (await self._connection.send(_posted(sender, email, key, batch=False)))[0]

    async def send_batch(
        self, sender: str, emails: Iterable[Email], *, key: str | None = None
    ) -> list[Receipt]:
        """As `POST /emails/batch`: up to 100, and none if one is refused."""
        return await self._connection.send(_posted(sender, [*emails], key, batch=True))

    async def aclose(self) -> None:
        await self._connection.aclose()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.aclose()

    async def _check(self, form: str, submission: Submission) -> Checked:
        if submission.files:
            submission = await with_stored_files(submission, self._connection.store)
        return self._connection.writer.check(form, submission)


class Publisher(_Configured):
    """Threads can share one, and a forked process makes its own connections."""

    def __init__(self, pinner: Pinner) -> None:
        super().__init__(pinner)
        # A parent's entry stays after a fork: finalising it would close sockets that the parent uses.
        self._runners: dict[int, _Runner] = {}

    def submit(
        self,
        form: str,
        fields: Fields,
        *,
        key: str | None = None,
        files: Sequence[Attachment] = (),
        send_at: datetime | None = None,
    ) -> Receipt:
        """Returns once Kafka holds the form. After `UnavailableError`, it is safe to call again."""
        runner = self._runner()
        checked = runner.check(form, Submission(fields, files, key, send_at))
        return runner.append(self._pinner.pin_all(form, [checked])).result()[0]

    def submit_many(self, form: str, items: Iterable[Item]) -> list[Receipt]:
        """Reads one batch while Kafka takes the last. Gives a receipt for each item, in order."""
        self._pinner.check_form(form)
        runner = self._runner()
        receipts: list[Receipt] = []
        batch = Batch(self._pinner, form)
        sent = runner.append([])
        try:
            try:
                for item in items:
                    if batch.add(runner.check(form, _submission(item))):
                        receipts += sent.result()
                        sent = runner.append(batch.take())
            finally:
                receipts += sent.result()
                receipts += runner.append(batch.take()).result()
        except WaybillError as error:
            raise IncompleteError(receipts, error) from error
        return receipts

    def send(self, sender: str, email: Email, *, key: str | None = None) -> Receipt:
        """As `POST /emails`, for a sender in the settings. Returns once Kafka holds the email."""
        return self._runner().send(_posted(sender, email, key, batch=False))[0]

    def send_batch(self, sender: str, emails: Iterable[Email], *, key: str | None = None) -> list[Receipt]:
        """As `POST /emails/batch`: up to 100, and none if one is refused."""
        return self._runner().send(_posted(sender, [*emails], key, batch=True))

    def close(self) -> None:
        if runner := self._runners.pop(os.getpid(), None):
            runner.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _runner(self) -> "_Runner":
        pid = os.getpid()
        return self._runners.get(pid) or self._runners.setdefault(pid, _Runner(self._pinner))


class _Runner:
    """One process's connections, on an event loop with a thread of its own that starts at first use."""

    def __init__(self, pinner: Pinner) -> None:
        self._connection = _Connection(pinner)
        self._lock = threading.Lock()
        self._loop: asyncio.AbstractEventLoop | None = None

    def check(self, form: str, submission: Submission) -> Checked:
        """On the caller's thread, to which its fields may belong."""
        if submission.files:
            submission = self._start(with_stored_files(submission, self._connection.store)).result()
        return self._connection.writer.check(form, submission)

    def append(self, batch: Sequence[Pinned]) -> Future[list[Receipt]]:
        return self._start(self._connection.append(batch))

    def send(self, posted: Posted) -> list[Receipt]:
        return self._start(self._connection.send(posted)).result()

    def close(self) -> None:
        if loop := self._loop:
            self._start(self._finish()).result()
            loop.call_soon_threadsafe(loop.stop)

    async def _finish(self) -> None:
        """Other threads get their answers first."""
        await asyncio.gather(*asyncio.all_tasks() - {asyncio.current_task()}, return_exceptions=True)
        await self._connection.aclose()

    def _start(self, work: Coroutine[Any, Any, T]) -> Future[T]:
        with self._lock:
            if self._loop is None:
                self._loop = asyncio.new_event_loop()
                threading.Thread(target=_serve, args=(self._loop,), name="waybill", daemon=True).start()
        return asyncio.run_coroutine_threadsafe(work, self._loop)


def _serve(loop: asyncio.AbstractEventLoop) -> None:
    loop.run_forever()
    loop.close()


def _posted(sender: str, value: object, key: str | None, *, batch: bool) -> Posted:
    """Bytes become base64, and a datetime its ISO form."""
    try:
        return Posted(sender, json.encode(value), batch, key=None if key is None else str(key))
    except (TypeError, ValueError, RecursionError) as error:
        raise EmailError(f"The email cannot be written as JSON ({type(error).__name__}).") from None


def _submission(item: Item) -> Submission:
    return item if isinstance(item, Submission) else Submission(item)


async def _each(items: Iterable[T] | AsyncIterable[T]) -> AsyncIterator[T]:
    if isinstance(items, AsyncIterable):
        async for item in items:
            yield item
    else:
        for item in items:
            yield item
