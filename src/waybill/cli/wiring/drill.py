"""The drill: a worker in this process, on scratch topics, whose providers have no socket."""

import asyncio
import re
import secrets
import signal
import time
from collections.abc import Sequence
from contextlib import AsyncExitStack, ExitStack, aclosing, closing
from pathlib import Path
from random import Random
from tempfile import TemporaryDirectory

import structlog

from waybill.adapters.clock import SystemClock
from waybill.adapters.files import FileStore
from waybill.adapters.kafka import KafkaLog
from waybill.adapters.kafka.cluster import KafkaCluster
from waybill.adapters.providers import open_provider
from waybill.adapters.providers.http import HttpReply, HttpRequest
from waybill.adapters.repeats import IndexFolder
from waybill.config.intake import FileSettings
from waybill.config.settings import Settings
from waybill.config.taxonomy import routing_of
from waybill.consumers.live_config import Setup
from waybill.consumers.parts import WorkerParts
from waybill.consumers.worker import Worker
from waybill.domain.submission import Submission
from waybill.embedded.broker import Broker
from waybill.errors import SettingsError, SubmissionError, UnavailableError
from waybill.producers.import_file import ImportFile
from waybill.producers.pinning import Pinner
from waybill.producers.request_writer import RequestWriter
from waybill.sandbox import Account, Request
from waybill.templates import load_templates
from waybill.upkeep.drill import Drill, fixture_of, rehearsal_settings, sample_rows
from waybill.upkeep.patience import patiently
from waybill.upkeep.verdicts import Verdict

_SCRATCH = re.compile(r"drill-(\d{10})-[0-9a-f]{8}\.")
_ABANDONED_S = 3_600
_RATE = 1_000
"""A worker that is told of no limit slows down so far after a 429 that an early claim could not show."""


class _SandboxTransport:
    def __init__(self, account: Account) -> None:
        self._account = account

    async def exchange(self, request: HttpRequest) -> HttpReply:
        reply = self._account.handle(Request(*request), time.time())
        return HttpReply(reply.status, reply.headers, reply.body)

    async def aclose(self) -> None:
        """It holds nothing open."""


def run_drill(real: Settings, form: str | None, fixture: Path | None) -> list[Verdict]:
    settings, form = rehearsal_settings(real), form or next(iter(real.forms))
    pinner = Pinner(settings, load_templates(settings))
    submissions = _submissions(pinner, form, fixture)
    structlog.configure(logger_factory=structlog.ReturnLoggerFactory())
    with ExitStack() as held:
        held.callback(signal.signal, signal.SIGTERM, signal.signal(signal.SIGTERM, _interrupt))
        scratch = Path(held.enter_context(TemporaryDirectory(prefix="waybill-drill-")))
        data_dir = settings.data_dir
        if not settings.kafka.bootstrap_servers and not asyncio.run(_answers(settings)):
            held.enter_context(Broker(data_dir := scratch, settings.kafka.maven_url))
        return asyncio.run(_on_scratch_topics(pinner, form, submissions, data_dir, scratch))


def _interrupt(*_: object) -> None:
    """So that SIGTERM too lets the scratch topics be removed."""
    signal.raise_signal(signal.SIGINT)


def _submissions(pinner: Pinner, form: str, fixture: Path | None) -> list[Submission]:
    try:
        pinner.check_form(form)
    except SubmissionError as error:
        raise SettingsError(str(error)) from None
    if fixture is None:
        return fixture_of(sample_rows(pinner.settings, form), pinner, form, "The sample forms")
    routing = routing_of(pinner.settings, form)
    rows = ImportFile(fixture, "utf-8", routing.category_field, routing.categories)
    return fixture_of(rows, pinner, form, str(fixture))


async def _answers(settings: Settings) -> bool:
    async with aclosing(KafkaCluster(settings.kafka, settings.data_dir)) as cluster:
        try:
            await cluster.existing()
        except UnavailableError:
            return False
    return True


async def _on_scratch_topics(
    pinner: Pinner, form: str, submissions: Sequence[Submission], data_dir: Path, scratch: Path
) -> list[Verdict]:
    """They lie under the installation's own prefix, which is all that a cluster may let it use."""
    real, own = pinner.settings.kafka, f"drill-{int(time.time())}-{secrets.token_hex(4)}."
    kafka = real.model_copy(update={"topic_prefix": real.topic_prefix + own, "partitions": 2})
    async with AsyncExitStack() as resources:
        cluster = await resources.enter_async_context(aclosing(KafkaCluster(real, data_dir)))
        await cluster.existing()
        resources.push_async_callback(patiently, lambda: _remove_scratch_topics(cluster, own))
        log = await resources.enter_async_context(aclosing(KafkaLog(kafka, data_dir)))
        writer, account = RequestWriter(pinner, log, SystemClock()), Account()
        await patiently(writer.open)
        worker = _worker(pinner.settings, log, account, scratch, resources)
        working = asyncio.create_task(worker.run())
        playing = asyncio.create_task(Drill(log, writer, account, form).run(submissions))
        working.add_done_callback(lambda _: playing.cancel())  # awaiting the worker then raises its error
        try:
            verdicts = await playing
            if any(verdict.breaches for verdict in verdicts) and (problems := worker.problems()):
                raise UnavailableError(f"The drill's worker was held up. {' '.join(problems)}")
            return verdicts
        finally:
            worker.stop()
            await working


def _worker(
    settings: Settings, log: KafkaLog, account: Account, scratch: Path, resources: AsyncExitStack
) -> Worker:
    account.configure(profile=settings.providers[settings.default_provider].kind, rate=_RATE)
    transport = _SandboxTransport(account)
    setup = Setup(
        settings, {name: open_provider(each, transport) for name, each in settings.providers.items()}
    )
    indexes = resources.enter_context(closing(IndexFolder(scratch / "index")))
    files = FileStore(FileSettings(), scratch)
    return Worker(WorkerParts("drill", log, SystemClock(), Random(), files, indexes.open, setup))


async def _remove_scratch_topics(cluster: KafkaCluster, own: str) -> None:
    """With those that a drill which was killed left behind."""
    prefixes = {
        topic: found[0]
        for topic in await cluster.existing()
        if (found := _SCRATCH.match(topic))
        and (found[0] == own or int(found[1]) < time.time() - _ABANDONED_S)
    }
    if prefixes:
        await cluster.delete(prefixes, {f"{prefix}workers" for prefix in prefixes.values()})
