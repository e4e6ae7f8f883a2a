"""What `backup` and `restore` are made of."""

import asyncio
import re
from collections.abc import AsyncIterator
from contextlib import aclosing, suppress
from datetime import UTC, datetime
from functools import partial
from pathlib import Path
from typing import NamedTuple

from waybill.adapters.backups import Backups, locate
from waybill.adapters.clock import SystemClock
from waybill.adapters.files import FileStore
from waybill.adapters.kafka import KafkaLog
from waybill.config.settings import Settings
from waybill.content.ownership import require_no_other_owner
from waybill.content.store import copy_segments
from waybill.control import Control
from waybill.domain.control import ControlState, Restored
from waybill.embedded.broker import Broker
from waybill.errors import SettingsError, UnavailableError, WaybillError
from waybill.upkeep.archive import Archive, Manifest, write_archive
from waybill.upkeep.backup import StoredFile, members
from waybill.upkeep.folder import (
    CONTENT,
    OWNER,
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


def run_restore(settings: Settings, source: str, replace: bool) -> tuple[Manifest, Path | None]:
    """Also gives the folder in which the log that it replaced is kept, if there was one."""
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
            restore(archive, data_dir, prefix, partial(_make_ready, settings, manifest), aside)
    return manifest, aside if aside.exists() else None


def _stamp() -> str:
    return f"{datetime.now(UTC):%Y%m%dT%H%M%SZ}"


def _make_ready(settings: Settings, manifest: Manifest, staged: Path) -> None:
    log = _mark_restored(settings, manifest, staged)
    if settings.files.url:
        asyncio.run(_move_to_the_bucket(settings, staged, log))


async def _move_to_the_bucket(settings: Settings, staged: Path, log: ControlState) -> None:
    await require_no_other_owner(FileStore(settings.files, settings.data_dir, area=OWNER), log)
    for area in STORES:
        store = FileStore(settings.files, settings.data_dir, area=area)
        for path in list((staged / area).glob("*/*")):
            await store.write(path.read_bytes())
            path.unlink()


def _mark_restored(settings: Settings, manifest: Manifest, staged: Path) -> ControlState:
    try:
        with Broker(staged, settings.kafka.maven_url):
            # This machine's clock may be behind that of the one which made the backup.
            return asyncio.run(_publish_restored(settings, staged, manifest.at + 1))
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


async def _publish_restored(settings: Settings, data_dir: Path, not_before: int = 0) -> ControlState:
    async with aclosing(KafkaLog(settings.kafka, data_dir)) as log:
        await patiently((control := Control(log)).open, 90)
        await control.publish([restored := Restored(max(SystemClock().now(), not_before))])
    control.state.apply(restored)
    return control.state


def _require_embedded(settings: Settings) -> None:
    if settings.kafka.bootstrap_servers:
        raise SettingsError(
            "These settings name a Kafka cluster. Only the embedded broker is backed up here."
        )
