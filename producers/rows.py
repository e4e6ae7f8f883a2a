"""Reading CSV and JSON Lines files, a row at a time."""

import re
from collections.abc import Collection, Iterable, Iterator
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from waybill.domain.cells import DELIMITERS, QuoteError, csv_records, trial_records
from waybill.domain.spelling import fold
from waybill.domain.submission import MAX_NAME_LENGTH, Fields, parse_json
from waybill.errors import SubmissionError, WaybillError
from waybill.producers.lines import TextFile

_HEAD_LINES = 30
_STOPPED = "No later line was read."
_USUAL_COLUMNS = ("name", "email", "message", "subject", "phone")


class Row(NamedTuple):
    line: int  # the one that it starts on
    fields: Fields = ()
    fault: str = ""


class _Header(NamedTuple):
    delimiter: str
    line: int
    names: list[str]


class RowFile:
    """Opening one reads it through, so that a file which is not text is refused before any row is sent."""

    def __init__(self, path: Path, encoding: str, category_field: str, categories: Collection[str]) -> None:
        """The category field and its values help to tell the header from a title and from a first row."""
        self.path = path
        self._text = TextFile(path, encoding)
        self.lines = sum(1 for _ in self._text)
        first = next((line.strip() for line in self._text if line.strip()), "")
        if not first:
            raise WaybillError(f"{path} is empty.")
        if re.match(r"\[\s*(\{|\]|$)|\{$", first):
            raise WaybillError(f"{path} is one JSON value. Write JSON Lines: an object on each line.")
        is_json = first.startswith("{") or path.suffix.lower() in (".jsonl", ".ndjson", ".json")
        self._known = {fold(category_field), *_USUAL_COLUMNS}
        self.header = None if is_json else self._find_header(self._known, categories)

    def __iter__(self) -> Iterator[Row]:
        if self.header is None:
            return _json_rows(self._text)
        return _csv_rows(self._text, self.header, self._known)

    def _find_header(self, known: set[str], categories: Collection[str]) -> _Header:
        """The first row with a known name and no row as wide above it, or else the first row."""
        head = list(islice(self._text, _HEAD_LINES))
        declared = re.fullmatch(r'"?sep=(.)"?\n', head[0], re.IGNORECASE)
        delimiters = declared[1] if declared else DELIMITERS
        head = ["\n", *head[1:]] if declared else head
        trials = {delimiter: trial_records(head, delimiter) for delimiter in delimiters}
        candidates = [_candidate(records, delimiter, known) for delimiter, (records, _) in trials.items()]
        header = max(candidates, key=lambda one: (_known(one.names, known), _filled(one.names)))
        if not _known(header.names, known):  # then the real one may have been passed over for its quotes
            tried = [header.delimiter] if _filled(header.names) > 1 else delimiters
            if above := [fault for each in tried for fault in trials[each][1] if fault.line <= header.line]:
                raise self._text.refusal(above[0].line, str(above[0]))
        is_data = not _known(header.names, known) and _known(header.names, {*map(fold, categories)})
        if is_data or not _could_be_names(header.names):
            raise self._text.refusal(
                header.line, "the first row must name the columns, like name,email,message."
            )
        return header


def _json_rows(lines: Iterable[str]) -> Iterator[Row]:
    for number, line in enumerate(lines, 1):
        if line := line.strip():
            try:
                yield Row(number, parse_json(line))
            except SubmissionError as error:
                yield Row(number, fault=str(error))


def _candidate(records: list[tuple[int, list[str]]], delimiter: str, known: set[str]) -> _Header:
    rows = [_Header(delimiter, n, cells) for n, cells in records]
    widest = 0
    for row in rows:
        if _filled(row.names) > widest and _known(row.names, known) and _could_be_names(row.names):
            return row
        widest = max(widest, _filled(row.names))
    return rows[0] if rows else _Header(delimiter, 1, [])


def _filled(cells: list[str]) -> int:
    return len(cells) - cells.count("")


def _known(cells: list[str], known: set[str]) -> int:
    return sum(len(cell) <= MAX_NAME_LENGTH and fold(cell) in known for cell in cells)


def _could_be_names(cells: list[str]) -> bool:
    return any(cells) and not any("@" in cell and re.search(r"\w@\w", cell) for cell in cells)


def _csv_rows(lines: Iterable[str], header: _Header, known: set[str]) -> Iterator[Row]:
    """Files that are joined end to end each bring a header, which may be spelt or ordered otherwise."""
    names, folded = header.names, {fold(name) for name in header.names if name}
    records = csv_records(islice(lines, header.line - 1, None), header.delimiter, header.line - 1)
    try:
        for line, cells in records:
            repeated = _known(cells, folded) if _could_be_names(cells) else 0
            if cells == names or (
                repeated == _filled(cells) and {fold(cell) for cell in cells if cell} == folded
            ):
                names = cells
            elif repeated > len(folded) // 2 and _filled(cells) >= len(folded) and _known(cells, known) > 1:
                yield Row(
                    line, fault=f"This is a header with other columns. Submit its file apart. {_STOPPED}"
                )
                return
            else:
                yield _row(line, names, cells, header.delimiter)
    except QuoteError as error:
        yield Row(error.line, fault=f"Here {error} {_STOPPED}")


def _row(line: int, names: list[str], cells: list[str], delimiter: str) -> Row:
    if len(cells) == len(names) and all(names):
        return Row(line, list(zip(names, cells, strict=True)))
    needed = max(index for index, name in enumerate(names, 1) if name)
    if len(cells) < needed or any(cells[needed:]):
        fault = f"The header has {needed} cells, and this row has {len(cells)}."
        return Row(line, fault=f"{fault} Quote any cell that holds a line break or {delimiter!r}.")
    columns = enumerate(zip(names, cells, strict=False), 1)
    return Row(line, [(name or f"column {n}", cell) for n, (name, cell) in columns if name or cell])
