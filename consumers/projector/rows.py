"""Turns records of `events`, `control` and `requests` into rows. Writing any of them again is harmless."""

from collections import defaultdict
from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence
from functools import partial
from typing import Any

import msgspec
import structlog

from waybill.consumers.projector import avro
from waybill.consumers.projector.avro import Listed
from waybill.control import refuse_newer
from waybill.domain.control import Format, QueueDefinition, SettingsRevision, TemplateRevision, subject_of
from waybill.domain.events import CommandApplied, Correction, DeliveryRequested, Duplicate, Notice, SetAside
from waybill.errors import UnavailableError, WaybillError
from waybill.ports import Clock, Place, Record
from waybill.schemas import codec, topics
from waybill.schemas.clickhouse import Row, Store, query
from waybill.schemas.clickhouse.series import series_of

Records = Mapping[Place, Sequence[Record]]

# A repeat's own reference: it takes the place of any waiting row, and points to the first.
_REPEAT = {
    "delivery_id": "e.ref",
    "type": "'DeliveryRequested'",
    "standing": "'void'",
    "details": "toJSONString(map('repeats', e.delivery_id))",
}
_WAITING = {"type": "'DeliveryRequested'", "standing": "'waiting'", "offset": "position"}
_POSITIONS_PER_RECORD = 10_000

_logger = structlog.get_logger()


class RowWriter:
    def __init__(self, store: Store, clock: Clock, columns: set[str], batch: int) -> None:
        self._store = store
        self._clock = clock
        self._columns = columns
        self.batch = batch
        self.admissions_batch = 0  # the last that told of forms which a worker admitted
        self.set_aside: dict[int, int] = {}  # by shard, the offset after the last unreadable request

    @classmethod
    async def open(cls, store: Store, clock: Clock) -> "RowWriter":
        columns = {row["name"] for row in await store.rows("write", query("event_columns"))}
        [last] = await store.rows("write", query("last_batch"))
        return cls(store, clock, columns, last["batch"])

    def next_batch(self) -> int:
        self.batch = max(self.batch + 1, self._clock.now())
        return self.batch

    async def write_log(self, records: Records) -> None:
        """Takes `events` and `control`. What cannot be decoded leaves a notice, and is passed over."""
        definitions: list[Row] = []
        notices: list[Row] = []
        lists: dict[bytes, list[Listed]] = defaultdict(list)
        for place, batch in records.items():
            for record in batch:
                try:
                    if place.topic == topics.CONTROL:
                        definitions += _definition_rows(record)
                    elif _is_about_deliveries(record):
                        header, array = record.value[: codec.HEADER_BYTES], record.value[codec.HEADER_BYTES :]
                        lists[header].append(Listed(place.shard, record.offset, array))
                    else:
                        notices += _notice_rows(record)
                except codec.UndecodableError as error:
                    notices.append(_undecodable_row(place, record.offset, str(error)))
        # What explains an event is stored before it, or a query in between would show the wrong owner.
        # A command's result comes after them, since it is what the command's sender waits for.
        results = [row for row in notices if row["type"] == CommandApplied.__name__]
        await self._write_json("definition_rows", definitions)
        await self._write_json(
            "notice_rows", [row for row in notices if row["type"] != CommandApplied.__name__]
        )
        for header in sorted(lists, key=_turn):
            layout = codec.layout_of(header)
            damaged = await _less_damaged(partial(self._write_events, layout), layout.schema, lists[header])
            places = ((Place(topics.EVENTS, shard), offset) for shard, offset, _ in damaged)
            await self._write_json(
                "notice_rows", [_undecodable_row(*at, "the record is damaged") for at in places]
            )
        await self._write_json("notice_rows", results)
        await self._void_unreadable(notices)

    async def write_waiting(self, records: Records) -> None:
        """Takes `requests`, without their content."""
        lists: dict[bytes, list[Listed]] = defaultdict(list)
        for place, batch in records.items():
            for offset, _, value in batch:
                lists[value[: codec.HEADER_BYTES]].append(
                    Listed(place.shard, offset, value[codec.HEADER_BYTES :])
                )
        for header, arrays in lists.items():
            schema = avro.leading_schema(codec.layout_of(header))
            values = avro.fields_as_columns(schema, self._columns) | _WAITING
            # Any program may write a list, and a worker reports one that is damaged.
            await _less_damaged(partial(self._insert, schema, values=values), schema, arrays)

    async def _write_events(self, layout: codec.Layout, arrays: list[Listed]) -> None:
        values = avro.fields_as_columns(layout.schema, self._columns)
        values |= {"type": f"'{layout.cls.__name__}'", "standing": "'logged'"}
        await self._insert(layout.schema, arrays, values)
        if layout.cls is DeliveryRequested:
            self.admissions_batch = self.batch
        if layout.cls is Duplicate:
            await self._insert(layout.schema, arrays, _REPEAT)

    async def _insert(self, schema: Any, arrays: list[Listed], values: dict[str, str]) -> None:
        if arrays:
            target, source = avro.statement(
                schema, {**values, "shard": "shard", "batch": str(self.next_batch())}
            )
            await self._store.insert(target, source, avro.container(schema, arrays))

    async def _write_json(self, table: str, rows: list[Row]) -> None:
        if rows:
            batch = {"batch": self.next_batch()}
            lines = msgspec.json.Encoder().encode_lines([row | batch for row in rows])
            await self._store.insert(table, "FORMAT JSONEachRow", lines)

    async def _void_unreadable(self, notices: Iterable[Row]) -> None:
        """A request whose event was sound but whose content was not would otherwise wait for ever."""
        offsets: dict[int, list[int]] = defaultdict(list)
        for row in notices:
            if row["type"] == SetAside.__name__:
                notice = msgspec.json.decode(row["document"], type=SetAside)
                if notice.topic == topics.REQUESTS:
                    offsets[notice.shard].append(notice.offset)
        for shard, unreadable in offsets.items():
            self.set_aside[shard] = max(unreadable) + 1
            parameters = {"shard": shard, "offsets": unreadable, "batch": self.next_batch()}
            await self._store.execute(query("void_unreadable"), parameters)


def _turn(header: bytes) -> tuple[bool, int]:
    cls = codec.layout_of(header).cls
    return not issubclass(cls, DeliveryRequested | Correction), codec.EVENT_TYPES.index(cls)


def _is_about_deliveries(record: Record) -> bool:
    cls = codec.layout_of(record.value).cls
    return cls in codec.EVENT_TYPES and not issubclass(cls, Notice)


async def _less_damaged(
    write: Callable[[list[Listed]], Awaitable[None]], schema: Any, arrays: list[Listed]
) -> set[Listed]:
    """Gives those that it passed over, which it does only if Waybill cannot decode them either."""
    damaged: set[Listed] = set()
    try:
        await write(arrays)
    except UnavailableError:
        raise
    except WaybillError:
        if not (damaged := avro.damaged(schema, arrays)):
            raise
        await write([listed for listed in arrays if listed not in damaged])
    return damaged


def _document(value: object) -> str:
    return msgspec.json.encode(value).decode()


def _notice_rows(record: Record) -> list[Row]:
    return [
        {
            "series": series_of(notice),
            "at": notice.at,
            "type": type(notice).__name__,
            "document": _document(notice),
            "position": record.offset * _POSITIONS_PER_RECORD + index,
        }
        for index, notice in enumerate(codec.decode_events(record.value))
        if isinstance(notice, Notice)
    ]


def _undecodable_row(place: Place, offset: int, cause: str) -> Row:
    _logger.error("record_not_projected", topic=place.topic, shard=place.shard, offset=offset, cause=cause)
    document = _document({"topic": place.topic, "shard": place.shard, "offset": offset})
    return {"series": "Undecodable", "type": "Undecodable", "document": document}


def _definition_rows(record: Record) -> list[Row]:
    entry = codec.decode_entry(record.value)
    if isinstance(entry, Format):
        refuse_newer(entry.version)
    if not isinstance(entry, TemplateRevision | SettingsRevision | QueueDefinition):
        return []
    return [{"kind": type(entry).__name__, "name": subject_of(entry), "document": _document(entry)}]
