"""The raw audit trail, one event at a time, straight from Kafka."""

import asyncio
import logging
import os
from collections.abc import AsyncGenerator, Generator, Iterator, Mapping
from contextlib import aclosing
from os import PathLike
from pathlib import Path
from typing import NamedTuple

from waybill.adapters.kafka import KafkaLog
from waybill.config.load import load_settings
from waybill.cursor import Cursor
from waybill.domain.events import Event
from waybill.errors import DeniedError, UnavailableError, WaybillError
from waybill.journal import scan
from waybill.ports import Bounds, Fetched, Log, Place, Reader, Record
from waybill.schemas import codec, topics

_logger = logging.getLogger(__name__)  # this runs in other people's programs, which do not set up structlog


class Logged(NamedTuple):
    """An event and its record's place. `event` is None for a record that cannot be decoded."""

    shard: int
    offset: int
    event: Event | None


Starts = Mapping[int, int] | None
ConfigPath = str | PathLike[str] | None


async def read_log(log: Log, *, follow: bool = False, start: Starts = None) -> AsyncGenerator[Logged]:
    """Each shard's events in log order, up to the present end or, with `follow`, for ever.

    Within a delivery it is `seq` that gives the order. `start` gives shards' first offsets.
    """
    async with aclosing(_batches(log, follow, start)) as batches:
        async for batch in batches:
            for logged in batch:
                yield logged


async def aread_events(
    config: ConfigPath = None, *, follow: bool = False, start: Starts = None
) -> AsyncGenerator[Logged]:
    """`read_log`, for the installation that a settings file describes."""
    async with (
        aclosing(_log_of(config)) as log,
        aclosing(read_log(log, follow=follow, start=start)) as stream,
    ):
        async for logged in stream:
            yield logged


def read_events(
    config: ConfigPath = None, *, follow: bool = False, start: Starts = None
) -> Generator[Logged]:
    """The same, for a program with no event loop running. The loop turns once for a batch, not an event."""

    async def read() -> AsyncGenerator[Iterator[Logged]]:
        async with aclosing(_log_of(config)) as log, aclosing(_batches(log, follow, start)) as batches:
            async for batch in batches:
                yield batch

    async def take() -> Iterator[Logged] | None:
        return await anext(stream, None)

    stream = read()
    with asyncio.Runner() as runner:
        try:
            while batch := runner.run(take()):
                yield from batch
        finally:
            runner.run(stream.aclose())


def _log_of(config: ConfigPath) -> KafkaLog:
    settings = load_settings(Path(config or os.environ.get("WAYBILL_CONFIG") or "waybill.toml"))
    return KafkaLog(settings.kafka, settings.data_dir)


async def _batches(log: Log, follow: bool, start: Starts) -> AsyncGenerator[Iterator[Logged]]:
    await log.prepare([topics.EVENTS])
    bounds = await log.bounds([Place(topics.EVENTS, shard) for shard in range(log.shards)])
    cursors = {place: _first(place, (start or {}).get(place.shard, 0), at) for place, at in bounds.items()}
    async with aclosing(log.reader(follow=follow)) as reader:
        if not follow:
            for place, cursor in cursors.items():
                async for records in scan(reader, place, cursor.offset, bounds[place].end):
                    yield _each(place, records)
        while follow:
            for place, batch in (await _read_on(log, reader, cursors)).items():
                cursors[place] = cursors[place].after(batch)
                yield _each(place, batch.records)


def _first(place: Place, offset: int, bounds: Bounds) -> Cursor:
    if offset > bounds.end:
        raise _lost(place)
    if offset < bounds.start:
        _logger.warning(
            "Shard %d's events before offset %d are no longer in Kafka.", place.shard, bounds.start
        )
    return Cursor(place, max(offset, bounds.start), start=bounds.start)


async def _read_on(log: Log, reader: Reader, cursors: Mapping[Place, Cursor]) -> dict[Place, Fetched]:
    """Through any outage, after which the log must prove to be the one that was being read."""
    fault = ""
    while True:
        try:
            if fault:
                await _require_valid(log, cursors)
            return await reader.read({place: cursor.offset for place, cursor in cursors.items()})
        except DeniedError:
            raise
        except UnavailableError as error:
            if not fault:
                _logger.warning("%s Waiting to go on.", error)
            fault = str(error)
            await asyncio.sleep(0.5)


async def _require_valid(log: Log, cursors: Mapping[Place, Cursor]) -> None:
    async with aclosing(log.reader()) as reader:
        for place, bounds in (await log.bounds(cursors)).items():
            if not await cursors[place].is_valid(reader, bounds):
                raise _lost(place)


def _lost(place: Place) -> WaybillError:
    return WaybillError(
        f"Shard {place.shard}'s events are not the ones that were read before: the log was damaged, restored "
        "or moved. Going on would skip some. Read them again from the start."
    )


def _each(place: Place, records: list[Record]) -> Iterator[Logged]:
    for offset, _, value in records:
        try:
            events = codec.decode_events(value) if value else []
        except codec.UndecodableError:
            yield Logged(place.shard, offset, None)
        else:
            yield from (Logged(place.shard, offset, event) for event in events)
