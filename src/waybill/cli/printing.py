"""Output for a terminal. No text from elsewhere may control it."""

import json
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from datetime import datetime

from waybill.errors import WaybillError


def plain(value: object) -> str:
    text = (
        "-" if value is None else value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
    )
    return text if text.isprintable() else "".join(c if c.isprintable() else " " for c in text)


def say(text: str) -> None:
    print("\n".join(map(plain, text.split("\n"))))


def confirm(preview: str) -> None:
    """Shows it apart from the result, and raises unless the answer is yes."""
    print(*map(plain, preview.split("\n")), "Go on? [y/N] ", sep="\n", end="", file=sys.stderr, flush=True)
    if sys.stdin.readline().strip().lower() not in ("y", "yes"):
        raise WaybillError("Nothing was changed. To act without being asked, give --yes.")


def print_json(value: object) -> None:
    print(json.dumps(value, indent=2 if sys.stdout.isatty() else None))


def table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    cells = [[plain(cell) for cell in row] for row in (header, *rows)]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in cells)


def local_time(moment: str | None) -> str | None:
    """In the zone of this machine, which it names, since `find` and `why` print the office's."""
    return moment and f"{datetime.fromisoformat(moment).astimezone():%Y-%m-%d %H:%M:%S %Z}"


@contextmanager
def progress_bar(label: str) -> Iterator[Callable[[int, int], None]]:
    """Yields a function of how much is done and the total. Away from a terminal it prints each tenth."""
    if not sys.stderr.isatty():
        shown = {0, 10}

        def note(done: int, total: int) -> None:
            if total >= 1_000 and (tenth := done * 10 // total) not in shown:
                shown.add(tenth)
                print(f"{label}: {done:,} of {total:,}", file=sys.stderr)

        yield note
        return

    from rich.console import Console
    from rich.progress import Progress

    with Progress(console=Console(stderr=True), transient=True) as bar:
        task = bar.add_task(label, total=None)
        yield lambda done, total: bar.update(task, completed=done, total=total)
