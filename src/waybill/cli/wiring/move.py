"""What `move` is made of."""

import asyncio
import shutil
from contextlib import ExitStack, aclosing
from functools import partial

from waybill.adapters.files import FileStore
from waybill.adapters.kafka import KafkaLog
from waybill.adapters.kafka.cluster import KafkaCluster
from waybill.adapters.uploads import ownership_of
from waybill.config.load import revision_of
from waybill.config.settings import Settings
from waybill.control import Control
from waybill.disk import replacing
from waybill.embedded.broker import Broker
from waybill.errors import SettingsError, UnavailableError
from waybill.upkeep.folder import (
    IMPORTS,
    STORES,
    TOKENS,
    claimed,
    explained,
    require_log,
    require_no_roles,
)
from waybill.upkeep.move import Move, Moved


def run_move(old: Settings, new: Settings) -> Moved:
    if _location(old) == _location(new):
        raise SettingsError(
            "Both settings name the same log. Give the new ones another kafka.bootstrap_servers or "
            "kafka.topic_prefix, and unset any WAYBILL_KAFKA__ variable that overrides both."
        )
    if not old.kafka.bootstrap_servers:
        require_log(old)
    with explained("Cannot move the log"), ExitStack() as running:
        embedded = {each.data_dir: each for each in (new, old) if not each.kafka.bootstrap_servers}
        for data_dir in embedded:
            running.enter_context(claimed(data_dir))
        require_no_roles(old)
        for data_dir, settings in embedded.items():
            running.enter_context(Broker(data_dir, settings.kafka.maven_url))
        try:
            return asyncio.run(_move(old, new))
        except (UnavailableError, KeyboardInterrupt) as error:
            advice = "Run the same command again to go on, and start nothing until it has finished."
            raise UnavailableError(f"{str(error) or 'Interrupted.'} {advice}") from None


async def _move(old: Settings, new: Settings) -> Moved:
    async with aclosing(KafkaCluster(old.kafka, old.data_dir)) as source, aclosing(source.reader()) as reader:
        move = Move(source, reader)
        await move.check_source()
        if new.kafka.partitions not in (None, source.shards):
            raise SettingsError(
                f"A move keeps the number of shards. Set kafka.partitions to {source.shards}."
            )
        await (control := Control(source)).catch_up()
        await ownership_of(new).check(control.state)
        kafka = new.kafka.model_copy(update={"partitions": source.shards})
        async with aclosing(KafkaLog(kafka, new.data_dir)) as target:
            return await move.run(target, partial(_copy_local_data, old, new))


async def _copy_local_data(old: Settings, new: Settings) -> None:
    """Whatever the new settings keep elsewhere."""
    if (old.files, old.files.url or old.data_dir) != (new.files, new.files.url or new.data_dir):
        for area in STORES:
            source, target = (FileStore(each.files, each.data_dir, area=area) for each in (old, new))
            async for stored in source.list():
                await target.write(await source.read(stored.sha256))
    _copy_tokens_and_imports(old, new)


def _copy_tokens_and_imports(old: Settings, new: Settings) -> None:
    ledger, new_ledger = (f"{IMPORTS}/{revision_of(each.kafka.topic_prefix)}.sqlite" for each in (old, new))
    names = {name: name for name in TOKENS} | {ledger + part: new_ledger + part for part in ("", "-wal")}
    for name, new_name in names.items():
        if (old.data_dir / name).exists() and not (path := new.data_dir / new_name).exists():
            new.data_dir.mkdir(mode=0o700, parents=True, exist_ok=True)
            path.parent.mkdir(mode=0o700, exist_ok=True)
            with open(old.data_dir / name, "rb") as original, replacing(path) as copy:
                shutil.copyfileobj(original, copy)


def _location(settings: Settings) -> object:
    return settings.kafka.bootstrap_servers or settings.data_dir.resolve(), settings.kafka.topic_prefix
