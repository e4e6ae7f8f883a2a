"""What `backup` and `restore` are made of."""

import asyncio
from contextlib import aclosing
from datetime import UTC, datetime
from functools import partial
from pathlib import Path

from waybill.adapters.clock import SystemClock
from waybill.adapters.kafka import KafkaLog
from waybill.config.settings import Settings
from waybill.control import Control
from waybill.domain.control import Restored
from waybill.embedded.broker import Broker
from waybill.errors import SettingsError, UnavailableError, WaybillError
from waybill.upkeep.archive import Manifest, read_manifest, write_archive
from waybill.upkeep.folder import (
    at_rest,
    backing_up,
    explained,
    remove_leftovers,
    require_log,
    require_no_roles,
)
from waybill.upkeep.restore import holds_data, restore


def run_backup(settings: Settings, file: Path) -> Manifest:
    _require_embedded(settings)
    require_log(settings)
    if file.exists():
        raise WaybillError(f"{file} already exists. Choose another name, or delete it first.")
    with explained(f"Cannot write {file}"), at_rest(settings.data_dir):
        remove_leftovers(settings.data_dir)
        with backing_up(settings.data_dir, file):
            return write_archive(settings.data_dir, file, settings.kafka.topic_prefix, SystemClock().now())


def run_restore(settings: Settings, file: Path, replace: bool) -> tuple[Manifest, Path | None]:
    """Also gives the folder in which the log that it replaced is kept, if there was one."""
    _require_embedded(settings)
    data_dir, prefix = settings.data_dir, settings.kafka.topic_prefix
    with explained(f"Cannot restore {file}"):
        manifest = read_manifest(file)
        if manifest.topic_prefix != prefix:
            raise SettingsError(f"Set kafka.topic_prefix to {manifest.topic_prefix!r}, as it was in {file}.")
        with at_rest(data_dir):
            if holds_data(data_dir):
                if not replace:
                    raise WaybillError(f"{data_dir} already holds data. Pass --replace to set it aside.")
                require_no_roles(settings)
            remove_leftovers(data_dir)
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


def _require_embedded(settings: Settings) -> None:
    if settings.kafka.bootstrap_servers:
        raise SettingsError(
            "These settings name a Kafka cluster. Only the embedded broker is backed up here."
        )
