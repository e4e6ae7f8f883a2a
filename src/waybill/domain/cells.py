"""The cells of a CSV file, as people save and edit one."""

import csv
from collections.abc import Iterable, Iterator

DELIMITERS = ",;\t|"
MAX_LINE_LENGTH = 4_000_000


def csv_records(
    lines: Iterable[str], delimiter: str, before: int = 0
) -> Iterator[tuple[int, list[str] | str]]:
    """Each record that is not blank, with its line: its cells, or what is wrong with it."""
    csv.field_size_limit(max(csv.field_size_limit(), MAX_LINE_LENGTH))
    blanks = " \t\n".replace(delimiter, "")
    lines = (_trimmed(line, blanks) for line in lines)
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=True)
    while True:
        read = reader.line_num
        try:
            cells = [cell.strip() for cell in next(reader)]
        except StopIteration:
            return
        except csv.Error:
            if reader.line_num > read + 1:  # where the next row starts is now unknown
                yield before + read + 1, "A quote is never properly closed, so no later line was read."
                return
            yield before + read + 1, 'A quote is out of place. Inside a quoted cell, write it twice: "".'
        else:
            if any(cells):
                yield before + read + 1, cells


def _trimmed(line: str, blanks: str) -> str:
    """A space after a line's last quote is a slip that a strict reader would refuse."""
    bare = line.rstrip(blanks)
    return bare + "\n" if bare.endswith('"') else line
