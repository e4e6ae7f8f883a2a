"""What `route` and `submit` are made of."""

from collections.abc import Callable, Iterable
from contextlib import aclosing, closing, suppress
from datetime import UTC, datetime, time, timedelta
from pathlib import Path

from waybill.config.advice import load_role_settings
from waybill.config.load import load_settings, revision_of
from waybill.config.routing import OfficeSettings
from waybill.config.values import parse_duration
from waybill.errors import SettingsError
from waybill.producers.import_file import Row
from waybill.producers.importing import Import
from waybill.producers.pinning import Pinner
from waybill.producers.request_writer import RequestWriter
from waybill.templates import load_templates


def load_pinner(config: Path) -> Pinner:
    settings = load_settings(config)
    return Pinner(settings, load_templates(settings))


def load_role_pinner(config: Path) -> Pinner:
    settings = load_role_settings(config)
    return Pinner(settings, load_templates(settings))


def parse_time(text: str, option: str, office: OfficeSettings) -> datetime:
    """A duration from now, the next time that the office's clock shows `HH:MM`, or a date and time."""
    now = datetime.now(UTC).astimezone(office.office().zone)
    with suppress(ValueError, OverflowError):
        return now.astimezone(UTC) + timedelta(milliseconds=parse_duration(text.removeprefix("+")))
    with suppress(ValueError):
        if ":" not in text[:3]:
            return office.instant(datetime.fromisoformat(text.strip()))
        today = office.instant(datetime.combine(now.date(), time.fromisoformat(text.zfill(5))))
        return today if today > now else today + timedelta(days=1)
    raise SettingsError(f"{option} {text} is not a time. Write it like 2h, 09:00 or 2027-01-05T09:00.")


async def run_import(job: Import, rows: Iterable[Row], progress: Callable[[int], None]) -> None:
    from waybill.adapters.kafka import KafkaLog
    from waybill.adapters.ledger import SqliteLedger

    settings = job.pinner.settings
    # By prefix and not by broker: a broker's address changes while its topics stay.
    path = settings.data_dir / "imports" / f"{revision_of(settings.kafka.topic_prefix)}.sqlite"
    async with aclosing(KafkaLog(settings.kafka, settings.data_dir)) as log:
        writer = RequestWriter(job.pinner, log, job.clock, guest=True)
        await writer.open()
        with closing(SqliteLedger(path)) as ledger:
            await job.run(rows, writer, ledger, progress)
