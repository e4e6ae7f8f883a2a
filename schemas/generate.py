"""Writes `avro/*.avsc` from the domain's types: `python -m waybill.schemas.generate`.

Before changing a released type, copy its schema into `avro/superseded/`, under any name. The codec
then goes on reading what was written with it.
"""

import inspect
import json
from typing import Any

import msgspec
from msgspec import inspect as shapes

from waybill.schemas.codec import AVRO, EVENT_TYPES, RECORD_TYPES, stored_name

_PRIMITIVES: dict[type, str] = {
    shapes.StrType: "string",
    shapes.IntType: "long",
    shapes.FloatType: "double",
    shapes.BoolType: "boolean",
    shapes.BytesType: "bytes",
    shapes.NoneType: "null",
}


def schema_of(cls: type) -> Any:
    return _avro(shapes.type_info(cls), set())


def _avro(shape: shapes.Type, named: set[type]) -> Any:
    match shape:
        case shapes.StructType():
            return _record(shape, named)
        case shapes.ListType() | shapes.VarTupleType():
            return {"type": "array", "items": _avro(shape.item_type, named)}
        case shapes.DictType():
            return {"type": "map", "values": _avro(shape.value_type, named)}
        case shapes.UnionType():  # null first, so that it can be the default
            return sorted((_avro(option, named) for option in shape.types), key=lambda s: s != "null")
        case _:
            return _PRIMITIVES[type(shape)]


def _record(shape: shapes.StructType, named: set[type]) -> Any:
    name = f"waybill.{stored_name(shape.cls)}"
    if shape.cls in named:
        return name
    named.add(shape.cls)
    doc = " ".join(inspect.cleandoc(shape.cls.__doc__ or "").split())
    return {
        "type": "record",
        "name": name,
        "doc": doc,
        "fields": [_field(f, named) for f in shape.fields],
    }


def _field(field: shapes.Field, named: set[type]) -> dict[str, Any]:
    described = {"name": field.encode_name, "type": _avro(field.type, named)}
    if field.default is not msgspec.NODEFAULT:
        described["default"] = field.default.decode() if isinstance(field.default, bytes) else field.default
    elif field.default_factory is not msgspec.NODEFAULT:
        described["default"] = field.default_factory()
    return described


def sources() -> dict[str, str]:
    return {
        f"{stored_name(cls)}.avsc": json.dumps(schema_of(cls), indent=2) + "\n"
        for cls in (*EVENT_TYPES, *RECORD_TYPES)
    }


if __name__ == "__main__":
    for filename, text in sources().items():
        (AVRO / filename).write_text(text, encoding="utf-8")
