"""Reading a text file, a line at a time."""

import re
from collections.abc import Iterator
from pathlib import Path

import webencodings

from waybill.domain.csv_reader import MAX_LINE_LENGTH
from waybill.domain.encodings import encoding_named
from waybill.errors import SettingsError, WaybillError

_WORKBOOKS = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")


class TextFile:
    def __init__(self, path: Path, label: str) -> None:
        """A byte order mark overrules the label."""
        named = encoding_named(label)
        if named is None:
            raise SettingsError(f"--encoding {label} is unknown. Try utf-8, windows-1252 or macintosh.")
        self._path = path
        self._codec = webencodings.decode(_start(path), named)[1].codec_info.name

    def __iter__(self) -> Iterator[str]:
        number = 1
        try:
            with open(self._path, encoding=self._codec) as file:
                while line := file.readline(MAX_LINE_LENGTH + 1):
                    if len(line) > MAX_LINE_LENGTH:
                        raise self.refusal(number, f"it is longer than {MAX_LINE_LENGTH:,} characters.")
                    if number == 1 and "\0" in line:  # no header has one
                        raise self._undecodable(number)
                    yield line.removeprefix("\ufeff")
                    number += 1
        except UnicodeDecodeError as error:  # it is about a block, which starts in the line being read
            before = error.object[: error.start].decode(self._codec, "replace")
            raise self._undecodable(number + len(re.findall(r"\r\n?|\n", before))) from None

    def refusal(self, line: int, fault: str) -> WaybillError:
        return WaybillError(f"{self._path}, line {line}: {fault} Nothing was submitted.")

    def _undecodable(self, line: int) -> WaybillError:
        advice = 'Save it as "CSV UTF-8", or name its encoding, as in --encoding windows-1252.'
        return self.refusal(line, f"this is not {self._codec.upper()} text. {advice}")


def _start(path: Path) -> bytes:
    if not path.is_file():
        raise WaybillError(f"{path} is not a file." if path.exists() else f"There is no file {path}.")
    try:
        with open(path, "rb") as file:
            start = file.read(4)
    except OSError as error:
        raise WaybillError(f"Cannot read {path}: {error.strerror}.") from None
    if start in _WORKBOOKS:
        raise WaybillError(f'{path} is a workbook or an archive. Save its sheet as "CSV UTF-8".')
    return start
