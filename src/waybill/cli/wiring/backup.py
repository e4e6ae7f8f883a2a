"""What `backup` and `restore` are made of."""

import asyncio
import re
from collections.abc import AsyncIterator, Sequence
from contextlib import aclosing, suppress
from datetime import UTC, datetime
from functools import partial
from pathlib import Path
from typing import NamedTuple

from waybill.adapters.backups import Backups, locate
from waybill.adapters.clickhouse import ClickHouse
from waybill.adapters.clock import SystemClock
from waybill.adapters.files import FileStore
from waybill.adapters.kafka import KafkaLog
from waybill.adapters.uploads import ownership_of
from waybill.admin.legal_holds import placings
from waybill.config.settings import Settings
from waybill.content.store import copy_segments
from waybill.control import Control
from waybill.domain.control import ControlState, Restored
from waybill.domain.events import LegalHoldPlaced
from waybill.embedded.broker import Broker
from waybill.errors import SettingsError, UnavailableError, WaybillError
from waybill.journal import event_writes
from waybill.upkeep.archive import Archive, Manifest, write_archive
from waybill.upkeep.backup import StoredFile, members
from waybill.upkeep.folder import (
    CONTENT,
    STORES,
    UPLOADS,
    at_rest,
    explained,
    only_backup,
    remove_leftovers,
    require_log,
    require_no_roles,
)
from waybill.upkeep.patience import patiently
from waybill.upkeep.restore import holds_data, restore

_DATED = re.compile(r"waybill-\d{8}T\d{6}Z\.zip")


class Backup(NamedTuple):
    file: str
    size: int
    at: int
    deleted: list[str]


def run_backup(settings: Settings, destination: str, keep: int | None = None) -> Backup:
    _require_embedded(settings)
    require_log(settings)
    with explained(f"Cannot write {destination}"), only_backup(settings.data_dir):
        backups, name = locate(destination, settings.files, settings.data_dir)
        if keep and name:
            raise SettingsError("--keep is for a folder of backups. Name one, with a slash at its end.")
        name, now = name or f"waybill-{_stamp()}.zip", SystemClock().now()
        if name in (earlier := backups.names()):
            raise WaybillError(
                f"{backups.path_of(name)} already exists. Choose another name, or delete it first."
            )
        with backups.writing(name) as file:
            stores = {UPLOADS: _uploads(settings), CONTENT: _segments(settings, now)}
            asyncio.run(
                write_archive(file, members(settings.data_dir, stores), settings.kafka.topic_prefix, now)
            )
            size = file.tell()
        return Backup(
            backups.path_of(name), size, now, _delete_oldest(backups, earlier, keep - 1) if keep else []
        )


async def _uploads(settings: Settings) -> AsyncIterator[StoredFile]:
    store = FileStore(settings.files, settings.data_dir)
    async for stored in store.list():
        with suppress(FileNotFoundError):  # it has just expired, or been erased
            yield StoredFile(*stored, await store.read(stored.sha256))


async def _segments(settings: Settings, now: int) -> AsyncIterator[StoredFile]:
    async for name, data in copy_segments(FileStore(settings.files, settings.data_dir, area=CONTENT)):
        yield StoredFile(name, now, data)


def _delete_oldest(backups: Backups, names: list[str], spared: int) -> list[str]:
    oldest = sorted(filter(_DATED.fullmatch, names), reverse=True)[spared:]
    for name in oldest:
        backups.delete(name)
    return [backups.path_of(name) for name in oldest]


class Restore(NamedTuple):
    manifest: Manifest
    aside: Path | None  # where the log that it replaced is kept
    held: list[str] | None  # the deliveries whose legal holds it carried over, if there was an audit to read


_Holds = Sequence[tuple[int, LegalHoldPlaced]]


def run_restore(settings: Settings, source: str, replace: bool, take_over: bool = False) -> Restore:
    _require_embedded(settings)
    data_dir, prefix = settings.data_dir, settings.kafka.topic_prefix
    backups, name = locate(source, settings.files, data_dir)
    if not name:
        raise SettingsError(f"{source} is a folder. Name one of the backups in it.")
    with explained(f"Cannot restore {source}"), backups.reading(name) as file:
        manifest = (archive := Archive(file, source)).manifest()
        if manifest.topic_prefix != prefix:
            raise SettingsError(
                f"Set kafka.topic_prefix to {manifest.topic_prefix!r}, as it was in {source}."
            )
        with at_rest(data_dir):
            if holds_data(data_dir):
                if not replace:
                    raise WaybillError(f"{data_dir} already holds data. Pass --replace to set it aside.")
                require_no_roles(settings)
            remove_leftovers(data_dir)
            aside = data_dir / f"replaced-{_stamp()}"
            holds = asyncio.run(_holds_in_force(settings))
            make_ready = partial(_make_ready, settings, manifest, holds or (), take_over)
            restore(archive, data_dir, prefix, make_ready, aside)
    held = None if holds is None else sorted(hold.delivery_id for _, hold in holds)
    return Restore(manifest, aside if aside.exists() else None, held)


async def _holds_in_force(settings: Settings) -> _Holds | None:
    """Damage to the audit may be the very reason for the restore, so it must not stop one."""
    if settings.clickhouse.url or (settings.data_dir / "clickhouse/store/metadata").is_dir():
        with suppress(WaybillError):
            async with aclosing(ClickHouse(settings.clickhouse, settings.data_dir)) as audit:
                return await placings(audit)
    return None


def _stamp() -> str:
    return f"{datetime.now(UTC):%Y%m%dT%H%M%SZ}"


def _make_ready(settings: Settings, manifest: Manifest, holds: _Holds, take_over: bool, staged: Path) -> None:
    log = _mark_restored(settings, manifest, holds, staged)
    if settings.files.url:
        asyncio.run(_move_to_the_bucket(settings, staged, log, take_over))


async def _move_to_the_bucket(settings: Settings, staged: Path, log: ControlState, take_over: bool) -> None:
    await (ownership := ownership_of(settings)).check(log, take_over=take_over)
    for area in STORES:
        store = FileStore(settings.files, settings.data_dir, area=area)
        for path in list((staged / area).glob("*/*")):
            await store.write(path.read_bytes())
            path.unlink()
    if take_over:
        await ownership.claim(log, take_over=True)


def _mark_restored(settings: Settings, manifest: Manifest, holds: _Holds, staged: Path) -> ControlState:
    try:
        with Broker(staged, settings.kafka.maven_url):
            # This machine's clock may be behind that of the one which made the backup.
            return asyncio.run(_publish_restored(settings, staged, manifest.at + 1, holds))
    except UnavailableError as error:
        log = staged / "kafka" / "broker.log"
        if not log.exists():
            raise
        kept = log.replace(staged.with_name("restore.log"))
        raise UnavailableError(
            f"Kafka could not open the backup: see {kept}. Nothing was changed."
        ) from error


def run_mark_restored(settings: Settings, take_over: bool = False) -> None:
    """The mark comes first, since without it a worker would send mail twice, whoever has the store."""
    log, ownership = asyncio.run(_publish_restored(settings, settings.data_dir)), ownership_of(settings)
    try:
        asyncio.run(ownership.claim(log, take_over=True) if take_over else ownership.check(log))
    except UnavailableError as error:
        raise UnavailableError(f"The log is marked as restored. {error}") from None


async def _publish_restored(
    settings: Settings, data_dir: Path, not_before: int = 0, holds: _Holds = ()
) -> ControlState:
    async with aclosing(KafkaLog(settings.kafka, data_dir)) as log:
        await patiently((control := Control(log)).open, 90)
        await control.publish([restored := Restored(max(SystemClock().now(), not_before))])
        if holds:
            await log.append(
                [write for shard, hold in holds for write in event_writes([hold], shard % log.shards)]
            )
    control.state.apply(restored)
    return control.state


def _require_embedded(settings: Settings) -> None:
    if settings.kafka.bootstrap_servers:
        raise SettingsError(
            "These settings name a Kafka cluster. Only the embedded broker is backed up here."
        )
