"""Rows of `deliveries` as a file, a page at a time."""

import asyncio
import codecs
import csv
import io
import re
from collections.abc import AsyncIterator, Callable, Collection
from datetime import datetime
from typing import Any, NamedTuple, TypeVar

import msgspec

from waybill.audit.wording import wall_clock
from waybill.domain.spelling import fold
from waybill.errors import UnavailableError
from waybill.schemas.clickhouse import Row

T = TypeVar("T")

Pages = AsyncIterator[list[Row]]
Columns = dict[str, str]
"""Names, and their ClickHouse types."""

MEDIA_TYPES = {
    "csv": "text/csv; charset=utf-8",
    "jsonl": "application/jsonl",
    "parquet": "application/vnd.apache.parquet",
}

# Where lists are separated by semicolons, as in much of Europe, Excel starts a cell after each.
_FORMULA = re.compile(r'\A(?=[\t\r\n])|(?:\A|(?<=;))(?=[\s"]*[=+\-@＝＋－＠])')
_IN_TIME = {"met": "yes", "missed": "no"}
_AT_THE_OFFICE = ("accepted_at", "sent_at", "acknowledged_at", "closed_at")


class Export(NamedTuple):
    media_type: str
    has_rows: bool
    pieces: AsyncIterator[bytes]


async def started(items: AsyncIterator[T]) -> tuple[bool, AsyncIterator[T]]:
    """Whether there are any, and all of them. A failure to make the first is raised here."""
    first = await anext(items, None)

    async def whole() -> AsyncIterator[T]:
        if first is not None:
            yield first
            async for item in items:
                yield item

    return first is not None, whole()


def spread(pages: Pages, columns: Columns, fields: list[str], office: str) -> tuple[Pages, Columns]:
    """Adds what a person needs in a spreadsheet: whether it was in time, the office's time, and a column for
    each audit field. The prefix keeps a field named `state` apart from the delivery's."""
    headings: dict[str, str] = {}
    heading_of = {name: headings.setdefault(fold(name), f"field.{name}") for name in fields}
    blank = dict.fromkeys(headings.values(), "")

    def flat(row: Row) -> Row:
        given = row.pop("audit_fields")
        if not given.keys() <= heading_of.keys():
            raise UnavailableError("A new audit field arrived during the export. Export again.")
        row |= {"in_time": _IN_TIME.get(row["outcome"]), "office_timezone": office}
        row |= {f"{name}_office": wall_clock(row[name], office) for name in _AT_THE_OFFICE}
        row |= blank | {heading_of[name]: value for name, value in given.items()}
        return row

    kept = {name: kind for name, kind in columns.items() if name != "audit_fields"}
    added = ["in_time", *(f"{name}_office" for name in _AT_THE_OFFICE), "office_timezone", *blank]
    return ([*map(flat, rows)] async for rows in pages), kept | dict.fromkeys(added, "String")


async def as_jsonl(pages: Pages, columns: Columns) -> AsyncIterator[bytes]:
    async for rows in pages:
        yield msgspec.json.Encoder().encode_lines(rows)


async def as_csv(pages: Pages, columns: Columns) -> AsyncIterator[bytes]:
    yield csv_file(columns, [])
    async for rows in pages:
        yield await asyncio.to_thread(_csv_lines, columns, rows)


def csv_file(columns: Collection[str], rows: list[Row]) -> bytes:
    """Without the byte order mark, Excel reads UTF-8 as the machine's own code page."""
    header = _csv_lines(columns, [dict(zip(columns, columns, strict=True))])
    return codecs.BOM_UTF8 + header + (_csv_lines(columns, rows) if rows else b"")


def _csv_lines(columns: Collection[str], rows: list[Row]) -> bytes:
    out = io.StringIO()
    cells = [_cells([row[name] for row in rows]) for name in columns]
    csv.writer(out).writerows(zip(*cells, strict=True))
    return out.getvalue().encode()


def _cells(column: list[Any]) -> list[object]:
    """Most columns have few values, so each is looked at once."""
    values = [*map(", ".join, column)] if isinstance(column[0], list) else column
    changed = {value: written for value in set(values) if (written := _cell(value)) is not value}
    return [*map(changed.get, values, values)] if changed else values


def _cell(value: object) -> object:
    """A spreadsheet runs a cell that starts like a formula, unless an apostrophe comes first."""
    if isinstance(value, bool):
        return msgspec.json.encode(value).decode()
    if isinstance(value, str) and (";" in value or _FORMULA.match(value)):
        return _FORMULA.sub("'", value)
    return value


class Outlet(io.RawIOBase):
    """Keeps what is written only until it is taken."""

    def __init__(self) -> None:
        self._pieces: list[bytes] = []

    def writable(self) -> bool:
        return True

    def write(self, data: Any) -> int:
        self._pieces.append(bytes(data))
        return len(data)

    def take(self) -> bytes:
        pieces, self._pieces = self._pieces, []
        return b"".join(pieces)


async def as_parquet(pages: Pages, columns: Columns) -> AsyncIterator[bytes]:
    import pyarrow as pa
    from pyarrow.parquet import ParquetWriter

    text = pa.string()
    kinds = {
        "DateTime": pa.timestamp("ms", "UTC"),
        "Map": pa.map_(text, text),
        "Array": pa.list_(text),
        "String": text,
        "Bool": pa.bool_(),
        "Int": pa.int64(),
    }
    schema = pa.schema(
        (name, next(arrow for word, arrow in kinds.items() if word in kind)) for name, kind in columns.items()
    )
    times = [name for name, kind in columns.items() if "DateTime" in kind]
    outlet = Outlet()

    def write(rows: list[Row]) -> None:
        timed = [
            row | {name: datetime.fromisoformat(row[name]) for name in times if row[name]} for row in rows
        ]
        writer.write_table(pa.Table.from_pylist(timed, schema))

    with ParquetWriter(outlet, schema) as writer:
        async for rows in pages:
            await asyncio.to_thread(write, rows)
            yield outlet.take()
    yield outlet.take()


WRITERS: dict[str, Callable[[Pages, Columns], AsyncIterator[bytes]]] = {
    "csv": as_csv,
    "jsonl": as_jsonl,
    "parquet": as_parquet,
}
