"""The raw audit trail, one event at a time, straight from Kafka."""

import asyncio
import os
from collections.abc import AsyncGenerator, Generator, Iterator, Mapping
from contextlib import aclosing
from os import PathLike
from pathlib import Path
from typing import NamedTuple

from waybill.adapters.kafka import KafkaLog
from waybill.config.load import load_settings
from waybill.domain.events import Event
from waybill.errors import UnavailableError
from waybill.journal import scan
from waybill.ports import Log, Place, Record
from waybill.schemas import codec, topics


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
    positions = {Place(topics.EVENTS, shard): (start or {}).get(shard, 0) for shard in range(log.shards)}
    async with aclosing(log.reader(follow=follow)) as reader:
        if not follow:
            for place, bounds in (await log.bounds(positions)).items():
                async for records in scan(reader, place, max(positions[place], bounds.start), bounds.end):
                    yield _each(place, records)
        while follow:
            try:
                batches = await reader.read(positions)
            except UnavailableError:
                await asyncio.sleep(0.5)
                continue
            for place, batch in batches.items():
                positions[place] = batch.next_offset
                yield _each(place, batch.records)


def _each(place: Place, records: list[Record]) -> Iterator[Logged]:
    for offset, _, value in records:
        try:
            events = codec.decode_events(value) if value else []
        except codec.UndecodableError:
            yield Logged(place.shard, offset, None)
        else:
            yield from (Logged(place.shard, offset, event) for event in events)
