"""Records as bytes, in Avro's single-object encoding: each names the schema that wrote it.

A record on `events` is an Avro array of events of one type. One on `requests` is a `Request` or a
`RequestList`, and `split_requests` hides which. Every other record is one value.
"""

import json
from collections.abc import Iterable, Sequence
from functools import cache
from io import BytesIO
from itertools import chain, groupby, repeat
from operator import attrgetter
from pathlib import Path
from typing import Any, NamedTuple, TypeVar, cast, get_args

import msgspec
from fastavro import parse_schema, schemaless_reader, schemaless_writer
from fastavro.schema import fingerprint, to_parsing_canonical_form

from waybill.domain.checkpoint import Checkpoint, Sightings
from waybill.domain.commands import Command
from waybill.domain.content import Request, RequestList, Urgent
from waybill.domain.control import Entry
from waybill.domain.events import DeliveryRequested, Event, LogDamaged, Notice
from waybill.domain.feed import FeedEvent
from waybill.domain.work import Delivery, DeliveryBatch, Progress, Run, StoredBatch
from waybill.ports import Record
from waybill.schemas.cached_decoder import CachedDecoder
from waybill.schemas.cached_encoder import CachedEncoder, long, string

AVRO = Path(__file__).parent / "avro"
HEADER_BYTES = 10
EVENT_TYPES: tuple[type, ...] = get_args(Event)
ENTRY_TYPES: tuple[type, ...] = get_args(Entry)
RECORD_TYPES: tuple[type, ...] = (
    Request,
    RequestList,
    Urgent,
    StoredBatch,
    Checkpoint,
    Sightings,
    Command,
    FeedEvent,
    *ENTRY_TYPES,
)

_MAGIC = b"\xc3\x01"
_EVENTS_PER_RECORD = 500
_EVENT_RECORD_BYTES = 1024 * 1024
_PROGRESS = Progress.__struct_fields__

T = TypeVar("T")


def stored_name(cls: type) -> str:
    """A fingerprint includes the record's name, so a class that is renamed keeps its first in `stored_as`."""
    return getattr(cls, "stored_as", cls.__name__)


_TYPES = {stored_name(cls): cls for cls in (*EVENT_TYPES, *RECORD_TYPES)}


class UndecodableError(Exception):
    """Its message never quotes the record, which may hold content."""


class UnknownSchemaError(UndecodableError):
    """It is Avro in single-object encoding, as a newer Waybill would write."""


class Layout(NamedTuple):
    """One version of one type's record."""

    cls: type
    header: bytes
    schema: Any  # as in its .avsc; for an event, that of one item
    parsed: Any
    target: Any


def _load(path: Path) -> Layout:
    schema = json.loads(path.read_bytes())
    cls = _TYPES[schema["name"].rpartition(".")[2]]
    listed = cls in EVENT_TYPES
    whole = {"type": "array", "items": schema} if listed else schema
    mark = bytes.fromhex(fingerprint(to_parsing_canonical_form(whole), "CRC-64-AVRO"))
    target = list[cls] if listed else cls  # type: ignore[valid-type]
    return Layout(cls, _MAGIC + mark, schema, parse_schema(whole), target)


@cache
def current(cls: type) -> Layout:
    return _load(AVRO / f"{stored_name(cls)}.avsc")


@cache
def _layouts() -> dict[bytes, Layout]:
    superseded = map(_load, AVRO.glob("superseded/*.avsc"))
    return {layout.header: layout for layout in (*superseded, *map(current, _TYPES.values()))}


def layout_of(data: bytes) -> Layout:
    """The layout that a record was written in."""
    layout = _layouts().get(data[:HEADER_BYTES])
    if layout is None:
        kind = UnknownSchemaError if data.startswith(_MAGIC) and data[HEADER_BYTES:] else UndecodableError
        raise kind("the record names no schema that this version knows")
    return layout


@cache
def _encoder(cls: type) -> CachedEncoder:
    return CachedEncoder(current(cls).schema)


@cache
def _request_decoder() -> CachedDecoder:
    return CachedDecoder(_encoder(DeliveryRequested), _after_event())


@cache
def _after_event() -> Any:
    """A request's schema, less the event with which it begins."""
    schema = current(Request).schema
    return parse_schema(schema | {"fields": schema["fields"][1:]})


def _write(start: bytes, schema: Any, value: object) -> bytes:
    out = BytesIO()
    out.write(start)
    schemaless_writer(out, schema, msgspec.to_builtins(value, builtin_types=(bytes,)))
    return out.getvalue()


def encode(value: msgspec.Struct) -> bytes:
    if isinstance(value, Request):
        return _heads([value])[0] + _tail(value)
    stored = _stored(value) if isinstance(value, DeliveryBatch) else value
    layout = current(type(stored))
    return _write(layout.header, layout.parsed, stored)


def _heads(requests: Sequence[Request]) -> list[bytes]:
    header = current(Request).header
    return [header + event for event in _encoder(DeliveryRequested).each([each.event for each in requests])]


def _tail(request: Request) -> bytes:
    """All but the event. For a form of text alone, this gives fastavro's bytes in a fifth of the time."""
    content = request.content
    if content.files or content.not_received or content.message or not content.fields:
        rest = msgspec.structs.asdict(request)
        del rest["event"]
        return _write(b"", _after_event(), rest)
    return b"%b%b\0\0%b%b%b\0\0%c%b%b%c" % (
        long(len(content.fields)),
        b"".join([string(field.name) + string(field.value) for field in content.fields]),
        string(content.reply_to),
        string(content.reply_name),
        string(content.subject),
        request.keyed,
        long(len(request.visitor)),
        request.visitor,
        request.lost,
    )


def encode_requests(keys: list[bytes], requests: Sequence[Request]) -> bytes:
    """One record for several requests of one shard, each with the Kafka key that it would have alone."""
    heads = _heads(requests)
    whole = [head + _tail(request) for head, request in zip(heads, requests, strict=True)]
    return encode(RequestList(keys, [len(head) for head in heads], whole))


def _stored(batch: DeliveryBatch) -> StoredBatch:
    runs = [_run(list(alike), progress) for progress, alike in groupby(batch.members, attrgetter(*_PROGRESS))]
    return StoredBatch(runs, batch.frozen, batch.ripe_at)


def _run(members: list[Delivery], progress: tuple[Any, ...]) -> Run:
    requests = [member.request or encode(Request(member.pinned, member.content)) for member in members]
    times = [member.next_attempt_at for member in members]
    return Run(requests, times if any(times) else [], **dict(zip(_PROGRESS, progress, strict=True)))


def _opened(stored: StoredBatch) -> DeliveryBatch:
    members = []
    for run in stored.runs:
        progress = {name: getattr(run, name) for name in _PROGRESS}
        for data, due in zip(run.requests, chain(run.next_attempts, repeat(0)), strict=False):
            request = _read_request(data)
            members.append(Delivery(request.event, request.content, len(data), data, due, **progress))
    return DeliveryBatch(tuple(members), stored.frozen, stored.ripe_at)


def encode_events(events: Iterable[Event]) -> list[bytes]:
    by_type: dict[type, list[Event]] = {cls: [] for cls in EVENT_TYPES}
    for event in events:
        by_type[type(event)].append(event)
    return [
        record
        for cls, alike in by_type.items()
        for start in range(0, len(alike), _EVENTS_PER_RECORD)
        for record in _within_size(current(cls), alike[start : start + _EVENTS_PER_RECORD])
    ]


def no_events() -> bytes:
    return _write(current(LogDamaged).header, current(LogDamaged).parsed, [])


def _within_size(layout: Layout, events: list[Event]) -> list[bytes]:
    if isinstance(events[0], Notice):
        record = _write(layout.header, layout.parsed, events)
    else:
        record = layout.header + _encoder(layout.cls).array(events)
    half = len(events) // 2
    if len(record) <= _EVENT_RECORD_BYTES or not half:
        return [record]
    return _within_size(layout, events[:half]) + _within_size(layout, events[half:])


def _read(data: bytes, expected: Sequence[type]) -> Any:
    written = layout_of(data)
    if written.cls not in expected:
        raise UndecodableError(f"a {written.cls.__name__} does not belong in this topic")
    latest = current(written.cls)
    source = BytesIO(data)
    source.seek(HEADER_BYTES)
    try:
        value = schemaless_reader(source, written.parsed, None if written is latest else latest.parsed)
        return msgspec.convert(value, latest.target)
    except Exception as error:  # damaged Avro raises nearly anything
        raise UndecodableError(f"the {written.cls.__name__} is damaged ({type(error).__name__})") from None


def _read_request(data: bytes) -> Request:
    decoder = _request_decoder()
    request = decoder.decode(data, HEADER_BYTES) if data.startswith(current(Request).header) else None
    if request is None:
        request = _read(data, (Request,))
        decoder.learn(request.event)
    return request


def decode(data: bytes, cls: type[T]) -> T:
    if cls is Request:
        return cast(T, _read_request(data))
    return cast(T, _opened(_read(data, (StoredBatch,))) if cls is DeliveryBatch else _read(data, (cls,)))


def decode_entry(data: bytes) -> Entry:
    entry: Entry = _read(data, ENTRY_TYPES)
    return entry


def decode_events(data: bytes) -> list[Event]:
    events: list[Event] = _read(data, EVENT_TYPES)
    return events


def split_requests(records: Iterable[Record]) -> list[Record]:
    """A record for each request in these records of `requests`, with its own key and bytes, undecoded.

    The members of a list share its offset. Anything else, readable or not, is passed on as it is.
    """
    header = current(RequestList).header
    return [
        member
        for record in records
        for member in (_members(record) if record.value.startswith(header) else (record,))
    ]


def _members(record: Record) -> Iterable[Record]:
    try:
        listed = _request_list(record.value)
    except UndecodableError:
        return (record,)
    return map(Record, repeat(record.offset), listed.keys, listed.requests)


def _request_list(data: bytes) -> RequestList:
    listed = decode(data, RequestList)
    if not 0 < len(listed.requests) == len(listed.keys) == len(listed.event_ends):
        raise UndecodableError("the RequestList is damaged (its arrays differ in length)")
    return listed


def count_requests(data: bytes) -> int:
    """About how many a record holds, from its first bytes: enough to budget work by."""
    if not data.startswith(current(RequestList).header):
        return 1
    try:
        return max(
            abs(cast(int, schemaless_reader(BytesIO(data[HEADER_BYTES : HEADER_BYTES + 10]), "long", None))),
            1,
        )
    except (EOFError, IndexError):
        return 1


def requested_events(data: bytes) -> tuple[Layout, bytes]:
    """The layout of the requests in a record of `requests`, and an Avro array of their events alone."""
    if layout_of(data).cls is RequestList:
        listed = _request_list(data)
        heads = [request[:end] for request, end in zip(listed.requests, listed.event_ends, strict=True)]
    else:
        heads = [_head_of(data)]
    layout = _request_layout(heads[0])
    if not all(head.startswith(layout.header) for head in heads):
        raise UndecodableError("the RequestList is damaged (its requests differ in schema)")
    return layout, b"".join([long(len(heads)), *(head[HEADER_BYTES:] for head in heads), long(0)])


def _request_layout(data: bytes) -> Layout:
    if (layout := layout_of(data)).cls is not Request:
        raise UndecodableError(f"a {layout.cls.__name__} does not belong in this topic")
    return layout


@cache
def _event_schema(header: bytes) -> Any:
    return parse_schema(_request_layout(header).schema["fields"][0]["type"])


def _head_of(data: bytes) -> bytes:
    source = BytesIO(data)
    schema = _event_schema(source.read(HEADER_BYTES))
    try:
        schemaless_reader(source, schema, None)
    except Exception as error:  # damaged Avro raises nearly anything
        raise UndecodableError(f"the Request is damaged ({type(error).__name__})") from None
    return data[: source.tell()]
