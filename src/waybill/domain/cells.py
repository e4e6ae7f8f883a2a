"""The cells of a CSV file, as people save and edit one."""

import csv
from collections.abc import Iterable, Iterator, Sequence

DELIMITERS = ",;\t|"
MAX_LINE_LENGTH = 4_000_000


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


def trial_records(
    head: Sequence[str], delimiter: str
) -> tuple[list[tuple[int, list[str]]], list[QuoteError]]:
    """For finding a header in a file's first lines. It goes on past a quote that is out of place, which may
    be in a title, or be so only by this delimiter."""
    records: list[tuple[int, list[str]]] = []
    faults: list[QuoteError] = []
    while True:
        read = faults[-1].line if faults else 0
        try:
            records.extend(csv_records(head[read:], delimiter, read))
        except QuoteError as error:
            faults.append(error)
        else:
            return records, faults


def _trimmed(line: str, blanks: str) -> str:
    """A space after a line's last quote is a slip that a strict reader would refuse."""
    bare = line.rstrip(blanks)
    return bare + "\n" if bare.endswith('"') else line
