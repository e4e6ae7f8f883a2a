"""Finding the row of a CSV file that names its columns, and with it the delimiter."""

import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from itertools import islice
from typing import NamedTuple

from waybill.domain.csv_reader import DELIMITERS, QuoteError, csv_records
from waybill.domain.form_fields import MAX_NAME_LENGTH
from waybill.domain.spelling import fold

HEAD_LINES = 100


class Header(NamedTuple):
    delimiter: str
    line: int
    names: list[str]
    rival: int = 0  # a later line that could as well be the header, which would make this one a title


def find_header(lines: Iterable[str], known: Collection[str], line: int = 0) -> Header:
    """`known` has folded names that a column is likely to have. `line` is the header's, if a person gave it.

    Raises `QuoteError` if a quote that is out of place may have hidden the real one.
    """
    head = list(islice(lines, max(HEAD_LINES, line)))
    declared = re.fullmatch(r'"?sep=(.)"?\n', head[0], re.IGNORECASE)
    skipped = max(line - 1, 1 if declared else 0)
    trials = {each: _trial(head, each, skipped) for each in (declared[1] if declared else DELIMITERS)}
    candidates = [rows[0] if line else _choose(rows, known) for rows, _ in trials.values() if rows]
    header = max(
        candidates,
        key=lambda one: (count_known(one.names, known), count_filled(one.names)),
        default=Header(",", skipped + 1, []),
    )
    if not count_known(header.names, known):
        tried = [header.delimiter] if count_filled(header.names) > 1 else trials
        if above := [fault for each in tried for fault in trials[each][1] if fault.line <= header.line]:
            raise above[0]
    return header


def records_below(header: Header, lines: Iterable[str]) -> Iterator[tuple[int, list[str]]]:
    """The header's own record is passed over. Raises `QuoteError`."""
    before = header.line - 1
    return islice(csv_records(islice(lines, before, None), header.delimiter, before), 1, None)


def count_filled(cells: list[str]) -> int:
    return len(cells) - cells.count("")


def count_known(cells: list[str], known: Collection[str]) -> int:
    return len({name for cell in cells if len(cell) <= MAX_NAME_LENGTH and (name := fold(cell)) in known})


def could_be_names(cells: list[str]) -> bool:
    return any(cells) and not any("@" in cell and re.search(r"\w@\w", cell) for cell in cells)


def _trial(head: Sequence[str], delimiter: str, skipped: int) -> tuple[list[Header], list[QuoteError]]:
    """It goes on past a quote that is out of place, which may be in a title, or be so only by this delimiter."""
    rows: list[Header] = []
    faults: list[QuoteError] = []
    while True:
        read = faults[-1].line if faults else skipped
        try:
            rows.extend(Header(delimiter, *record) for record in csv_records(head[read:], delimiter, read))
        except QuoteError as error:
            faults.append(error)
        else:
            return rows, faults


def _choose(rows: list[Header], known: Collection[str]) -> Header:
    """A title is narrower than the header below it, and has fewer of the known names."""
    scores = {row.line: count_known(row.names, known) for row in rows if could_be_names(row.names)}
    if complete := [row for row in rows if scores.get(row.line) == len(known)]:
        return complete[0]
    widening = [row for row in _widening(rows) if row.line in scores]
    if named := [row for row in widening if scores[row.line]]:
        below = next((row for row in rows if row.line > named[0].line), None)
        return below if below in named and scores[below.line] > scores[named[0].line] else named[0]
    first, *rest = rows = _without_titles(rows)
    rivals = [row for row in rest if scores.get(row.line, 0) > 1 or _may_head(row, first, rest[0])]
    return first._replace(rival=rivals[0].line) if rivals else first


def _widening(rows: list[Header]) -> Iterator[Header]:
    """Those that fill more cells than any row above them."""
    widest = 0
    for row in rows:
        if count_filled(row.names) > widest:
            widest = count_filled(row.names)
            yield row


def _without_titles(rows: list[Header]) -> list[Header]:
    """Rows of one cell are titles if an even table follows. If not, the file has only one column."""
    start = next((index for index, row in enumerate(rows) if count_filled(row.names) > 1), 0)
    table = rows[start:]
    return table if len(table) > 1 and len({len(row.names) for row in table[:5]}) == 1 else rows


def _may_head(row: Header, first: Header, second: Header) -> bool:
    """The second row, if it is words that fill more cells than the first."""
    is_words = could_be_names(row.names) and not any(re.fullmatch(r"[\W\d]+", cell) for cell in row.names)
    return row is second and is_words and count_filled(row.names) > count_filled(first.names)
