"""What `backup`, `restore` and `move` are made of."""

import asyncio
import fcntl
import os
import shutil
from collections.abc import AsyncIterator, Iterator
from contextlib import ExitStack, aclosing, contextmanager, suppress
from datetime import UTC, datetime
from functools import partial
from pathlib import Path

from filelock import FileLock, Timeout

from waybill.adapters.clock import SystemClock
from waybill.adapters.files import FileStore
from waybill.adapters.kafka import KafkaLog
from waybill.adapters.kafka.cluster import KafkaCluster
from waybill.config.load import revision_of
from waybill.config.settings import Settings
from waybill.control import Control
from waybill.domain.control import Restored
from waybill.embedded.broker import Broker
from waybill.embedded.claims import check_port_free, claim_folder
from waybill.errors import SettingsError, UnavailableError, WaybillError
from waybill.upkeep.archive import IMPORTS, LOG, TOKENS, Manifest, read_manifest, write_archive
from waybill.upkeep.move import Move, Moved
from waybill.upkeep.restore import has_log, holds_data, restore


def run_backup(settings: Settings, file: Path) -> Manifest:
    _require_embedded(settings)
    _require_log(settings)
    if file.exists():
        raise WaybillError(f"{file} already exists. Choose another name, or delete it first.")
    with _explained(f"Cannot write {file}"), _at_rest(settings.data_dir):
        return write_archive(settings.data_dir, file, settings.kafka.topic_prefix, SystemClock().now())


def run_restore(settings: Settings, file: Path, replace: bool) -> tuple[Manifest, Path | None]:
    """Also gives the folder in which the log that it replaced is kept, if there was one."""
    _require_embedded(settings)
    data_dir, prefix = settings.data_dir, settings.kafka.topic_prefix
    with _explained(f"Cannot restore {file}"):
        manifest = read_manifest(file)
        if manifest.topic_prefix != prefix:
            raise SettingsError(f"Set kafka.topic_prefix to {manifest.topic_prefix!r}, as it was in {file}.")
        with _at_rest(data_dir):
            if holds_data(data_dir):
                if not replace:
                    raise WaybillError(f"{data_dir} already holds data. Pass --replace to set it aside.")
                _require_no_roles(settings)
            aside = data_dir / f"replaced-{datetime.now(UTC):%Y%m%dT%H%M%SZ}"
            restore(file, data_dir, prefix, partial(_mark_restored, settings, manifest), aside)
    return manifest, aside if aside.exists() else None


def _mark_restored(settings: Settings, manifest: Manifest, staged: Path) -> None:
    try:
        with Broker(staged, settings.kafka.maven_url):
            # This machine's clock may be behind that of the one which made the backup.
            asyncio.run(_publish_restored(settings, staged, manifest.at + 1))
    except UnavailableError as error:
        log = staged / "kafka" / "broker.log"
        if not log.exists():
            raise
        kept = log.replace(staged.with_name("restore.log"))
        raise UnavailableError(
            f"Kafka could not open the backup: see {kept}. Nothing was changed."
        ) from error


def run_mark_restored(settings: Settings) -> None:
    asyncio.run(_publish_restored(settings, settings.data_dir))


async def _publish_restored(settings: Settings, data_dir: Path, not_before: int = 0) -> None:
    async with aclosing(KafkaLog(settings.kafka, data_dir)) as log:
        await (control := Control(log)).open()
        await control.publish([Restored(max(SystemClock().now(), not_before))])


def run_move(old: Settings, new: Settings) -> Moved:
    if _location(old) == _location(new):
        raise SettingsError(
            "Both settings name the same log. Give the new ones another kafka.bootstrap_servers or "
            "kafka.topic_prefix, and unset any WAYBILL_KAFKA__ variable that overrides both."
        )
    if not old.kafka.bootstrap_servers:
        _require_log(old)
    with _explained("Cannot move the log"), ExitStack() as running:
        embedded = {each.data_dir: each for each in (new, old) if not each.kafka.bootstrap_servers}
        for data_dir in embedded:
            running.enter_context(_claimed(data_dir))
        _require_no_roles(old)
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
        kafka = new.kafka.model_copy(update={"partitions": source.shards})
        async with aclosing(KafkaLog(kafka, new.data_dir)) as target:
            return await move.run(target, partial(_copy_local_data, old, new))


async def _copy_local_data(old: Settings, new: Settings) -> None:
    """Uploads, tokens and the record of imported rows, where the new settings keep them elsewhere."""
    if (old.files, old.files.url or old.data_dir) != (new.files, new.files.url or new.data_dir):
        source, target = FileStore(old.files, old.data_dir), FileStore(new.files, new.data_dir)
        async for stored in source.list():
            await target.put("", "", _whole(await source.read(stored.sha256)))
    ledger, new_ledger = (f"{IMPORTS}/{revision_of(each.kafka.topic_prefix)}.sqlite" for each in (old, new))
    names = {name: name for name in TOKENS} | {ledger + part: new_ledger + part for part in ("", "-wal")}
    for name, new_name in names.items():
        if (old.data_dir / name).exists() and not (path := new.data_dir / new_name).exists():
            new.data_dir.mkdir(mode=0o700, parents=True, exist_ok=True)
            path.parent.mkdir(mode=0o700, exist_ok=True)
            Path(shutil.copy(old.data_dir / name, f"{path}.new")).replace(path)


async def _whole(data: bytes) -> AsyncIterator[bytes]:
    yield data


def _location(settings: Settings) -> object:
    return settings.kafka.bootstrap_servers or settings.data_dir.resolve(), settings.kafka.topic_prefix


def _require_embedded(settings: Settings) -> None:
    if settings.kafka.bootstrap_servers:
        raise SettingsError(
            "These settings name a Kafka cluster. Only the embedded broker is backed up here."
        )


def _require_log(settings: Settings) -> None:
    if not has_log(settings.data_dir, settings.kafka.topic_prefix):
        raise WaybillError(f"There is no log in {settings.data_dir}. Check data_dir and kafka.topic_prefix.")


def _require_no_roles(settings: Settings) -> None:
    """A role that `waybill run` started outlives its broker, and would carry on from its own memory."""
    advice = "is still running. Stop every `waybill run` first."
    for lock in (*settings.data_dir.glob("index/*/lock"), *settings.data_dir.glob("clickhouse/lock")):
        try:
            with FileLock(lock, timeout=0):
                pass
        except Timeout:
            raise WaybillError(f"The process that holds {lock} {advice}") from None
    try:
        with suppress(SettingsError):  # the address is another machine's
            check_port_free(settings.intake.listen, "intake.listen")
    except WaybillError:
        raise WaybillError(f"Something listens on {settings.intake.listen}, so intake {advice}") from None


@contextmanager
def _claimed(data_dir: Path) -> Iterator[None]:
    if data_dir.exists() and os.geteuid() == 0 != data_dir.stat().st_uid:
        raise WaybillError(
            f"Run this as the owner of {data_dir}, who could not use the files that root makes."
        )
    with ExitStack() as held:
        try:
            held.enter_context(claim_folder(data_dir))
        except SettingsError:
            raise
        except WaybillError:
            raise WaybillError(f"Waybill is running in {data_dir}. Stop `waybill up` first.") from None
        yield


@contextmanager
def _at_rest(data_dir: Path) -> Iterator[None]:
    """Also takes Kafka's own lock, which a broker holds for a moment after `up` is killed."""
    with _claimed(data_dir), ExitStack() as held:
        try:
            with suppress(FileNotFoundError):
                lock = held.enter_context(open(data_dir / LOG / ".lock", "rb+"))
                fcntl.lockf(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise WaybillError(
                f"Kafka is still running in {data_dir}. Try again once it has ended."
            ) from None
        yield


@contextmanager
def _explained(failure: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        where = f" ({error.filename})" if error.filename else ""
        raise WaybillError(f"{failure}: {error.strerror or error}{where}.") from None
