"""Hands events to ClickHouse as the Avro that they already are, so that Python never decodes them."""

from collections.abc import Collection, Iterable, Mapping
from contextlib import suppress
from io import BytesIO
from typing import Any, NamedTuple

from fastavro import parse_schema, schemaless_reader
from fastavro.write import Writer

from waybill.ports import Record
from waybill.schemas import codec
from waybill.schemas.cached_encoder import long

_TYPES = {"string": "String", "long": "Int64", "double": "Float64", "boolean": "Bool", "bytes": "String"}


class Listed(NamedTuple):
    """An Avro array of events, and where it was read."""

    shard: int
    offset: int
    array: bytes


class _Block(NamedTuple):
    """What fastavro copies into a container without decoding it."""

    num_records: int
    bytes_: BytesIO


def container(schema: Any, arrays: Iterable[Listed]) -> bytes:
    """Each record gets a block of its own, so that damage to one cannot be read as part of the next."""
    fields = {"shard": "long", "position": "long", "events": {"type": "array", "items": schema}}
    row = {"type": "record", "name": "Row", "fields": [{"name": n, "type": t} for n, t in fields.items()]}
    out = BytesIO()
    writer = Writer(out, row)
    for shard, offset, array in arrays:
        block: Any = _Block(1, BytesIO(long(shard) + long(offset) + array))
        writer.write_block(block)
    return out.getvalue()


def damaged(schema: Any, arrays: Iterable[Listed]) -> set[Listed]:
    parsed, found = parse_schema({"type": "array", "items": schema}), set()
    for listed in arrays:
        try:
            schemaless_reader(source := BytesIO(listed.array), parsed, None)
        except Exception:  # damaged Avro raises nearly anything
            found.add(listed)
        else:
            found.update([listed] if source.read(1) else [])
    return found


def _column_type(avro: Any) -> str:
    match avro:
        case {"type": "array", "items": items}:
            return f"Array({_column_type(items)})"
        case {"type": "map", "values": values}:
            return f"Map(String, {_column_type(values)})"
        case ["null", other]:
            return f"Nullable({_column_type(other)})"
        case {"type": "record", "fields": fields}:
            return _tuple_type(fields)
        case _:
            return _TYPES[avro]


def _tuple_type(fields: Iterable[Any]) -> str:
    return "Tuple(" + ", ".join(f"`{field['name']}` {_column_type(field['type'])}" for field in fields) + ")"


def fields_as_columns(schema: Any, columns: Collection[str]) -> dict[str, str]:
    """An expression for each column that an event fills. Its other fields go to `details`.

    ClickHouse takes longer to plan `e.name` than `tupleElement`: 10 ms more for a form's event.
    """
    values = {field["name"]: f"tupleElement(e, '{field['name']}')" for field in schema["fields"]}
    spare = [field for field in schema["fields"] if field["name"] not in columns]
    if spare:
        members = ", ".join(values.pop(field["name"]) for field in spare)
        values["details"] = f"toJSONString(CAST(tuple({members}), '{_tuple_type(spare)}'))"
    return values


def statement(schema: Any, values: Mapping[str, str]) -> tuple[str, str]:
    """The target and the source of an insert of a `container`."""
    structure = f"shard Int64, position Int64, events Array({_column_type(schema)})"
    return (
        "event_rows (" + ", ".join(f"`{name}`" for name in values) + ")",
        f"SELECT {', '.join(values.values())} FROM input('{structure}') ARRAY JOIN events AS e FORMAT Avro",
    )


def leading_schema(layout: codec.Layout) -> Any:
    """That of the event with which a record on `requests` begins."""
    return layout.schema["fields"][0]["type"]


def without_content(requests: Iterable[Record]) -> list[Record]:
    """Each as its header and an array of its events. A worker reports those that cannot be decoded."""
    cut = []
    for offset, key, value in requests:
        with suppress(codec.UndecodableError):
            layout, events = codec.requested_events(value)
            cut.append(Record(offset, key, layout.header + events))
    return cut
