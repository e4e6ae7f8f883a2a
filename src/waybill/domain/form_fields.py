"""Turning a dict, pairs or JSON into a flat list of text fields, within the limits of a form."""

import json
from collections.abc import Iterable, Mapping, Sequence
from datetime import date, time
from numbers import Number
from typing import Any
from uuid import UUID

from waybill.domain.content import Field
from waybill.domain.headers import one_line
from waybill.errors import SubmissionError, TooLargeError

MAX_FIELDS = 500
MAX_NAME_LENGTH = 500
MAX_VALUE_LENGTH = 200_000
MAX_DEPTH = 8
MAX_TEXT_BYTES = 256 * 1024

_NOT_FIELDS = "A submission's fields must be a dict, or a list of (name, value) pairs."

Fields = Mapping[str, Any] | Iterable[tuple[str, Any]]


class _Object(list[tuple[str, Any]]):
    """A JSON object, with any names that it repeats."""


_JSON = json.JSONDecoder(
    object_pairs_hook=_Object, parse_float=str, parse_int=str, parse_constant=str, strict=False
)


def parse_json(text: str) -> Fields:
    """Keeps repeated names, and numbers as they were written."""
    try:
        parsed = _JSON.decode(text)
    except json.JSONDecodeError as error:
        raise SubmissionError(f"The JSON is malformed at character {error.pos + 1}: {error.msg}.") from None
    except RecursionError:
        raise TooLargeError(f"The JSON is nested more than {MAX_DEPTH} deep.") from None
    if not isinstance(parsed, _Object):
        raise SubmissionError('The JSON must be an object of fields, like {"message": "..."}.')
    return parsed


def flatten(fields: Fields) -> list[Field]:
    """Every value in order, as text. A list repeats its name, and an object's names are joined with dots."""
    flat: list[Field] = []
    for pair in _pairs(fields):
        if not isinstance(pair, (tuple, list)) or len(pair) != 2:
            raise SubmissionError(_NOT_FIELDS)
        _add(flat, str(pair[0]).removesuffix("[]"), pair[1], 1)
    return flat


def _pairs(fields: Any) -> Iterable[tuple[Any, Any]]:
    if type(fields) is dict:
        return fields.items()
    if isinstance(fields, list):
        return fields
    if hasattr(fields, "getlist"):  # a web framework's form, whose items() keeps one value of each name
        return [(name, value) for name in fields for value in fields.getlist(name)]
    if isinstance(fields, Mapping):
        return fields.items()
    if isinstance(fields, str | bytes) or not isinstance(fields, Iterable):
        raise SubmissionError(_NOT_FIELDS)
    return fields


def _add(flat: list[Field], name: str, value: Any, depth: int) -> None:
    if len(name) > MAX_NAME_LENGTH:
        raise _past_limit(name, f"has a name of more than {MAX_NAME_LENGTH} characters")
    if type(value) is not str:
        if isinstance(value, Mapping | list | tuple) and value:
            _add_nested(flat, name, value, depth)
            return
        value = _as_text(name, value)
    if len(value) > MAX_VALUE_LENGTH:
        raise _past_limit(name, f"is longer than {MAX_VALUE_LENGTH:,} characters")
    if len(flat) == MAX_FIELDS:
        raise TooLargeError(f"The form has more than {MAX_FIELDS} fields.")
    flat.append(Field(name, value.replace("\r\n", "\n") if "\r" in value else value))


def _add_nested(flat: list[Field], name: str, value: Any, depth: int) -> None:
    if depth == MAX_DEPTH:
        raise _past_limit(name, f"is nested more than {MAX_DEPTH} deep")
    if isinstance(value, Mapping | _Object):
        for inner, item in _pairs(value):
            _add(flat, f"{name}.{inner}", item, depth + 1)
    else:
        for number, item in enumerate(value, 1):
            nested = isinstance(item, Mapping | list | tuple)
            _add(flat, f"{name}.{number}" if nested else name, item, depth + 1)


def _as_text(name: str, value: object) -> str:
    if value is None or isinstance(value, Mapping | list | tuple):
        return ""
    if isinstance(value, bool):
        return "true" if value else "false"
    if isinstance(value, str):
        return str.__str__(value)
    if isinstance(value, Number | date | time | UUID):
        return str(value)
    raise _refusal(SubmissionError, name, f"holds {type(value).__name__}, not text; pass files as files")


def text_bytes(fields: Sequence[Field]) -> bytes:
    """Names and values in UTF-8 with NULs between, which no other fields give. Refuses what is not text."""
    joined = "\0".join([f"{field.name}\0{field.value}" for field in fields])
    try:
        encoded = joined.encode()
    except UnicodeEncodeError:
        encoded = b""
    if fields and encoded.count(0) != 2 * len(fields) - 1:
        name = next(field.name for field in fields if not is_text(field.name + field.value))
        raise _refusal(SubmissionError, name, "holds a NUL or half of a character, which is not text")
    if len(encoded) > MAX_TEXT_BYTES:
        longest = max(fields, key=lambda field: len(field.value))
        raise _past_limit(longest.name, f"takes the form's text past {MAX_TEXT_BYTES // 1024} KiB")
    return encoded


def is_text(text: str) -> bool:
    return "\0" not in text and text.encode(errors="replace").decode() == text


def _past_limit(name: str, fault: str) -> SubmissionError:
    return _refusal(TooLargeError, name, fault)


def _refusal(kind: type[SubmissionError], name: str, fault: str) -> SubmissionError:
    printable = name[:MAX_NAME_LENGTH].encode(errors="replace").decode()
    return kind(f'The field "{one_line(printable, 60)}" {fault}.', printable)
