"""A rule's spreadsheet: who gets the forms for each building, say."""

import re
from pathlib import Path

from waybill.domain.csv_reader import QuoteError, is_footer
from waybill.domain.header_row import could_be_names, find_header, records_below
from waybill.domain.headers import parse_mailbox
from waybill.domain.routing import MAX_LABEL_LENGTH
from waybill.domain.spelling import fold, fold_choice
from waybill.errors import SettingsError

MAX_BYTES = 500_000  # the rows go into the settings' revision, which is one Kafka record
MAX_ROWS = 1_000
MAX_RECIPIENTS = 50
WORKBOOKS = (".xlsx", ".xlsm", ".xls", ".ods", ".numbers")

Row = tuple[int, list[str]]


def check_sheet_file(path: Path) -> None:
    if path.suffix.lower() in WORKBOOKS:
        raise SettingsError(f'{path} is a workbook. Save its sheet as "CSV UTF-8", and name that file.')
    if path.is_file() and path.stat().st_size > MAX_BYTES:
        raise SettingsError(f"{path} is over {MAX_BYTES // 1000} kB. Save a copy with only the two columns.")


def parse_sheet(path: Path, text: str, by_column: str, to_column: str) -> dict[str, list[str]]:
    """Each row's name and addresses. One doubtful row refuses them all, since it could misdirect mail."""
    try:
        header, rows = _table(path, text, by_column, to_column)
    except QuoteError as error:
        raise SettingsError(f"{path}, line {error.line}: {error}") from None
    by, to = header.index(fold(by_column)), header.index(fold(to_column))
    found: dict[str, tuple[int, str, list[str]]] = {}
    try:
        for line, cells in rows:
            if len(cells) > len(header) and any(cells[to + 1 :]):
                raise ValueError("it has more cells than the header. Put quotes round a cell that has a list")
            name, typed = (cells[index] if index < len(cells) else "" for index in (by, to))
            if not (name or typed) or [fold(name), fold(typed)] == [header[by], header[to]]:
                continue
            if not fold(name):
                raise ValueError(f'"{by_column}" is blank. Give each row a name, with no merged cells')
            if re.search(r"[\x00-\x08\x0e-\x1f\x7f]", name):
                raise ValueError(f"{name!r} has a control character, so no form would match it")
            if len(name) > MAX_LABEL_LENGTH:
                raise ValueError(f'"{by_column}" is longer than {MAX_LABEL_LENGTH} characters')
            addresses = _addresses(name, typed)
            first, _, earlier = found.setdefault(fold_choice(name), (line, name, addresses))
            if earlier != addresses:
                raise ValueError(f"{name!r} is also on line {first}. Put all its addresses in one row")
            if len(found) > MAX_ROWS:
                raise ValueError(f"a sheet can have {MAX_ROWS:,} rows at most")
    except ValueError as error:
        raise SettingsError(f"{path}, line {line}: {error}.") from None
    if not found:
        raise SettingsError(f"{path} has no rows under its header.")
    return {name: addresses for _, name, addresses in found.values()}


def _table(path: Path, text: str, *columns: str) -> tuple[list[str], list[Row]]:
    """The folded header, and the rows below it."""
    lines = [line + "\n" for line in text.split("\n")]
    header = find_header(lines, set(map(fold, columns)))
    names = list(map(fold, header.names))
    if any(fold(column) not in names for column in columns):
        wanted = " and ".join(f'"{column}"' for column in columns)
        found = ", ".join(filter(None, header.names[:30]))
        seen = f" It has: {found}." if could_be_names(header.names) else ""
        raise SettingsError(f"{path} has no header with {wanted}.{seen} Set by_column and to_column to suit.")
    if twice := [column for column in columns if names.count(fold(column)) > 1]:
        raise SettingsError(f'{path}, line {header.line}: two columns are named "{twice[0]}".')
    return names, [(line, cells) for line, cells in records_below(header, lines) if not is_footer(cells)]


def _addresses(name: str, cell: str) -> list[str]:
    # A comma parts two addresses, but not the name in `Lee, Ann <ann@example.com>`.
    parts = re.split(r"[;\n]", re.sub(r"(@[^@,;\s]*\s*),", r"\1;", cell))
    addresses = []
    for part in filter(None, map(str.strip, parts)):
        before, address = parse_mailbox(part)
        if not address or "@" in before:
            raise ValueError(f"{part!r} is not one email address. Put ; between addresses")
        addresses.append(address)
    if not addresses:
        raise ValueError(f"{name!r} has no address. Give it one, or delete the row")
    if len(addresses) > MAX_RECIPIENTS:
        raise ValueError(f"{name!r} has more than {MAX_RECIPIENTS} addresses")
    return list(dict.fromkeys(addresses))
