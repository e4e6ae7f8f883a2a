"""Reading the CSV or JSON Lines file that `submit` imports, a row at a time."""

import re
from collections.abc import Collection, Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from waybill.domain.csv_reader import QuoteError, is_footer, is_units
from waybill.domain.form_fields import Fields, parse_json
from waybill.domain.header_row import (
    Header,
    could_be_names,
    count_filled,
    count_known,
    find_header,
    records_below,
)
from waybill.domain.nesting import ADDRESS_FIELDS, NAME_FIELDS
from waybill.domain.spelling import fold
from waybill.errors import SubmissionError, WaybillError
from waybill.producers.text_file import TextFile

_STOPPED = "No later line was read."
_USUAL_COLUMNS = (*NAME_FIELDS, *ADDRESS_FIELDS, "message", "yourmessage", "subject", "phone", "phonenumber")
_NOT_A_FORM = "This is a total, a footer or a row of units, and not a form. Delete the row."


class Row(NamedTuple):
    line: int  # the one that it starts on
    fields: Fields = ()
    fault: str = ""


class ImportFile:
    """Opening one reads it through, so that a file which is not text is refused before any row is sent."""

    def __init__(
        self,
        path: Path,
        encoding: str,
        category_field: str,
        categories: Collection[str],
        header_line: int = 0,
    ) -> None:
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
        self.header = None if is_json else self._find_header(categories, header_line)

    def __iter__(self) -> Iterator[Row]:
        if self.header is None:
            return _json_rows(self._text)
        return _csv_rows(self._text, self.header, self._known)

    def _find_header(self, categories: Collection[str], line: int) -> Header:
        try:
            header = find_header(self._text, self._known, line)
        except QuoteError as error:
            raise self._text.refusal(error.line, str(error)) from None
        is_named = line or count_known(header.names, self._known)
        is_data = not is_named and count_known(header.names, {*map(fold, categories)})
        if is_data or not could_be_names(header.names):
            raise self._text.refusal(
                header.line, "the first row must name the columns, like name,email,message."
            )
        if header.rival:
            raise self._text.refusal(
                header.line,
                f"this may be the header, or a title above one on line {header.rival}. "
                f"Say which, with --header-line {header.line} or --header-line {header.rival}.",
            )
        return header


def _json_rows(lines: Iterable[str]) -> Iterator[Row]:
    for number, line in enumerate(lines, 1):
        if line := line.strip():
            try:
                yield Row(number, parse_json(line))
            except SubmissionError as error:
                yield Row(number, fault=str(error))


def _csv_rows(lines: Iterable[str], header: Header, known: set[str]) -> Iterator[Row]:
    """Files that are joined end to end each bring a header, which may be spelt or ordered otherwise."""
    names, folded = header.names, {fold(name) for name in header.names if name}
    try:
        for line, cells in records_below(header, lines):
            repeated = count_known(cells, folded) if could_be_names(cells) else 0
            if cells == names or (
                repeated == count_filled(cells) and {fold(cell) for cell in cells if cell} == folded
            ):
                names = cells
            elif (
                repeated > len(folded) // 2
                and count_filled(cells) >= len(folded)
                and count_known(cells, known) > 1
            ):
                yield Row(
                    line, fault=f"This is a header with other columns. Submit its file apart. {_STOPPED}"
                )
                return
            elif is_footer(cells) or is_units(cells):
                yield Row(line, fault=_NOT_A_FORM)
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
