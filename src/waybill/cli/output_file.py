"""Where a command's `--output` goes."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from waybill.errors import WaybillError


@contextmanager
def written(output: Path | None) -> Iterator[BinaryIO]:
    if output is None:
        yield sys.stdout.buffer
        return
    try:
        if output.is_symlink() or (output.exists() and not output.is_file()):
            with output.open("wb") as file:  # a pipe, a device or a link must not be replaced
                yield file
        else:
            with _whole(output) as file:
                yield file
    except OSError as error:
        raise WaybillError(f"Cannot write {output}: {error.strerror}.") from None


@contextmanager
def _whole(output: Path) -> Iterator[BinaryIO]:
    """The file gets its name at the end, so that one cut short never looks whole."""
    partial = Path(f"{output}.part")
    try:
        with partial.open("wb") as file:
            yield file
        partial.replace(output)
    finally:
        partial.unlink(missing_ok=True)
