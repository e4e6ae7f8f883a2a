"""Real workers on the real broker, inside the test's own event loop, against the sandbox."""

import asyncio
from collections import defaultdict
from contextlib import AsyncExitStack, aclosing
from itertools import count
from uuid import uuid4

from tests.support.waiting import eventually
from waybill.adapters.clock import SystemClock
from waybill.cli.wiring.worker import RunningWorker
from waybill.config.load import load_settings
from waybill.config.settings import Settings
from waybill.control import Control
from waybill.domain.commands import Command
from waybill.domain.events import CommandApplied, Step
from waybill.domain.submission import Submission
from waybill.ports import Place, Write
from waybill.producers.pinning import Pinner
from waybill.producers.request_writer import RequestWriter
from waybill.schemas import codec, topics
from waybill.starter import write_starter
from waybill.templates import load_templates
from waybill.upkeep.patience import patiently

FINAL = ("Sent", "Failed", "Discarded", "MarkedSent", "Quarantined")


def kind(event):
    return type(event).__name__


def merged(base, changes):
    return base | {
        key: merged(base[key], value) if isinstance(value, dict) and key in base else value
        for key, value in changes.items()
    }


class Pipeline:
    def __init__(self, folder, kafka_settings, log, sandbox):
        write_starter(folder)
        self.folder, self.log, self.sandbox = folder, log, sandbox
        self.control = Control(log)
        self.events = []
        self._steps = defaultdict(list)
        self._workers = []
        self._numbers = count()
        self._following = None
        self.document = load_settings(folder / "waybill.toml").model_dump(exclude_unset=True)
        self.configure(
            kafka=kafka_settings.model_dump(exclude_unset=True),
            providers={"main": {"url": sandbox.url}},
            retry={"base_delay": "200ms"},
        )

    def configure(self, **changes):
        """For forms accepted, and workers started or reloaded, from now on."""
        self.document = merged(self.document, changes)
        self.settings = Settings.model_validate(self.document)
        self.writer = RequestWriter(
            Pinner(self.settings, load_templates(self.settings)), self.log, SystemClock()
        )

    def now(self):
        return SystemClock().now()

    async def submit(self, message=None, category="repair", **options):
        fields = {"category": category, "message": message or f"form {next(self._numbers)}"}
        await patiently(self.writer.open)
        return (await self.writer.accept("contact", Submission(fields, **options))).id

    async def submit_many(self, total, category="repair"):
        forms = [{"category": category, "message": f"form {next(self._numbers)}"} for _ in range(total)]
        pinned = [self.writer.pin("contact", Submission(form)) for form in forms]
        await patiently(self.writer.open)
        await self.writer.append(pinned)
        return [each.receipt.id for each in pinned]

    async def start_worker(self):
        await patiently(self.writer.open)
        self._following = self._following or asyncio.create_task(self._follow())
        resources = AsyncExitStack()
        running = RunningWorker(self.settings, f"worker-{next(self._numbers)}", resources)
        self._workers.append((running, asyncio.create_task(running.worker.run()), resources))
        return running

    async def stop_workers(self):
        while self._workers:
            running, task, resources = self._workers.pop()
            running.worker.stop()
            async with resources:
                await task

    async def kill_workers(self):
        while self._workers:
            _, task, resources = self._workers.pop()
            task.cancel()
            async with resources:
                await asyncio.wait([task])

    async def aclose(self):
        await self.stop_workers()
        if self._following:
            self._following.cancel()

    async def command(self, action, *targets, **details):
        """Sends it to every shard, and gives the objections of the shards that have the targets."""
        command_id = uuid4().hex
        command = Command(
            command_id=command_id,
            at=self.now(),
            action=action,
            actor="ops",
            note="test",
            targets=targets,
            **details,
        )
        await self.log.append(
            [Write(topics.COMMANDS, n, codec.encode(command)) for n in range(self.log.shards)]
        )

        def results():
            return [e for e in self.events if isinstance(e, CommandApplied) and e.command_id == command_id]

        await self.until(lambda: len(results()) == self.log.shards)
        objections = {target: [result.refused.get(target) for result in results()] for target in targets}
        return {t: min(found, key="settled".__eq__) for t, found in objections.items() if all(found)}

    async def control_state(self):
        await self.control.catch_up()
        return self.control.state

    def steps(self, delivery_id, of_kind=None):
        ordered = sorted(self._steps[delivery_id], key=lambda step: step.seq)
        return [step for step in ordered if of_kind in (None, kind(step))]

    def history(self, delivery_id):
        return [kind(step) for step in self.steps(delivery_id)]

    def notices(self, of_kind):
        return [event for event in self.events if kind(event) == of_kind]

    async def first(self, delivery_id, of_kind):
        return (await self.until(lambda: self.steps(delivery_id, of_kind)))[0]

    async def finished(self, *ids):
        """The last step of each, once none is open."""
        await self.until(lambda: all((self.history(each) or [""])[-1] in FINAL for each in ids))
        return [self.steps(each)[-1] for each in ids]

    async def until(self, condition):
        def checked():
            for task in (self._following, *(task for _, task, _ in self._workers)):
                if task and task.done():
                    task.result()
            return condition()

        try:
            return await eventually(checked, timeout=40)
        except AssertionError:
            print(*self.events[-30:], *self.sandbox.requests[-10:], sep="\n")
            raise

    async def _follow(self):
        positions = {Place(topics.EVENTS, shard): 0 for shard in range(self.log.shards)}
        async with aclosing(self.log.reader(follow=True)) as reader:
            while True:
                for place, batch in (await patiently(lambda: reader.read(positions))).items():
                    positions[place] = batch.next_offset
                    for record in batch.records:
                        self.events += (events := codec.decode_events(record.value))
                        for step in filter(lambda event: isinstance(event, Step), events):
                            self._steps[step.delivery_id].append(step)
