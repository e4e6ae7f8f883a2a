"""The cells of a CSV file, as people save and edit one."""

import csv
import re
from collections.abc import Iterable, Iterator

DELIMITERS = ",;\t|"
MAX_LINE_LENGTH = 4_000_000

_FOOTER_LENGTH = 80
_TOTAL = re.compile(
    r"(([^\W\d]+ ){0,3}(sub-?)?totals?|totale[ns]?|totaal|sum|summe|suma|gesamt|razem|count)"
    r"( (of )?(rows|records|requests|forms|amount|general|général))?\b",
    re.IGNORECASE,
)
_FIGURES = re.compile(r"([\W\d]*\d ?[^\W\d]+\b)?[\W\d]*")  # as in `$1,200.00` and `3 requests`
_STAMP = re.compile(
    r"(report )?(exported|generated|printed)( on| at|:).*\d.*|page \d+ of \d+|end of (report|file|list)\W*"
    r"|\W*\d+ (rows?|records?)( \w+)?\W*",
    re.IGNORECASE,
)

_UNIT = re.compile(r"[$€£¥%#]|[(\[].{1,12}[)\]]|USD|EUR|GBP|kg|cm|mm|km|m²?|sq ?ft|°[CF]|days|hours|count")


class QuoteError(ValueError):
    """Where the next row starts is now unknown: a guess could take part of a cell for a row."""

    def __init__(self, line: int) -> None:
        super().__init__(
            'a quote is out of place, or never closed. Inside a quoted cell, write it twice: "".'
        )
        self.line = line


def csv_records(lines: Iterable[str], delimiter: str, before: int = 0) -> Iterator[tuple[int, list[str]]]:
    """Each record that is not blank, with the line that it starts on. Raises `QuoteError`."""
    csv.field_size_limit(max(csv.field_size_limit(), MAX_LINE_LENGTH))
    blanks = " \t\n".replace(delimiter, "")
    lines = (_trimmed(line, blanks) for line in lines)
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=True)
    start = before + 1
    try:
        for record in reader:
            if any(cells := [cell.strip() for cell in record]):
                yield start, cells
            start = before + reader.line_num + 1
    except csv.Error:
        raise QuoteError(start) from None


def is_footer(cells: list[str]) -> bool:
    """Whether a row is a total or a report's closing line, and not data."""
    label, *rest = filter(None, cells)
    if len(label) > _FOOTER_LENGTH:
        return False
    if total := _TOTAL.match(label):
        figures = [label[total.end() :], *rest]
        return all(len(cell) <= _FOOTER_LENGTH and _FIGURES.fullmatch(cell) for cell in figures)
    return not rest and bool(_STAMP.fullmatch(label))


def is_units(cells: list[str]) -> bool:
    """Whether a row only gives some columns their units, as in `,,$,(kg)`."""
    return "" in cells and all(map(_UNIT.fullmatch, filter(None, cells)))


def _trimmed(line: str, blanks: str) -> str:
    """A space after a line's last quote is a slip that a strict reader would refuse."""
    bare = line.rstrip(blanks)
    return bare + "\n" if bare.endswith('"') else line
