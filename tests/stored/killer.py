"""Starts the roles again and again, and kills them straight after each kind of write that a start makes."""

from contextlib import suppress

from waybill.adapters.clock import SystemClock
from waybill.adapters.files import FileStore
from waybill.adapters.kafka import KafkaLog
from waybill.adapters.kafka.transactor import KafkaTransactor
from waybill.content.archiver import Archiver
from waybill.content.store import ContentStore
from waybill.control import Control
from waybill.upkeep.patience import patiently


class KilledError(Exception):
    pass


def store_of(pipeline):
    return ContentStore(FileStore(pipeline.settings.files, pipeline.settings.data_dir, area="content"))


class Killer:
    def __init__(self, patch):
        self._seen = set()
        self._is_dead = False
        self._watch(patch, KafkaLog, "prepare", lambda names: len(names))
        self._watch(patch, KafkaLog, "append", lambda writes: writes[-1].key)
        self._watch(patch, KafkaTransactor, "commit", lambda writes: writes[-1].shard)
        self._watch(patch, FileStore, "write", lambda _: "segment")

    async def start_until_it_survives(self, pipeline):
        """Gives the writes after which it was killed."""
        while True:
            self._is_dead = False
            with suppress(KilledError):
                await self._start(pipeline)
                return self._seen

    async def _start(self, pipeline):
        await patiently((control := Control(pipeline.log)).open, 120)
        await patiently(Archiver(store_of(pipeline), pipeline.log, control, SystemClock()).save)
        try:
            running = await pipeline.start_worker()
            shards = {("commit", shard) for shard in range(pipeline.log.shards)}
            await pipeline.until(lambda: shards <= self._seen and not running.worker.problems())
        finally:
            await pipeline.stop_workers()

    def _watch(self, patch, owner, name, kind_of):
        real = getattr(owner, name)

        async def write(instance, argument):
            if self._is_dead:
                raise KilledError
            result = await real(instance, argument)
            if (kind := (name, kind_of(argument))) not in self._seen and not self._is_dead:
                self._seen.add(kind)
                self._is_dead = True
                raise KilledError
            return result

        patch.setattr(owner, name, write)
