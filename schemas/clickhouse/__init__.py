"""The audit store's migrations and named queries, and what their users need from the store."""

import re
from collections.abc import Mapping
from functools import cache
from pathlib import Path
from typing import Any, Literal, Protocol

_FOLDER = Path(__file__).parent

Workload = Literal["write", "lookup", "status", "scan", "user"]
"""Each has connections and limits of its own, so that slow work in one holds up no other.
On `user` the engine is read-only."""

Row = dict[str, Any]


class Store(Protocol):
    """Raises `UnavailableError` if it cannot answer now, and `WaybillError` if it refuses a statement."""

    async def rows(
        self, workload: Workload, sql: str, parameters: Mapping[str, Any] | None = None
    ) -> list[Row]: ...

    async def execute(self, sql: str, parameters: Mapping[str, Any] | None = None) -> None: ...

    async def insert(self, target: str, source: str, data: bytes) -> None:
        """`INSERT INTO target source`, where `source` ends by naming the data's format."""

    async def restore_schema(self) -> None:
        """Makes any table or view that is missing."""


def migrations() -> dict[int, list[str]]:
    """Statements by number. A crash can repeat a migration, so each statement must bear being run again."""
    return {
        int(path.name.partition("_")[0]): re.split(r";\n+", path.read_text("utf-8"))[:-1]
        for path in sorted(_FOLDER.glob("[0-9]*.sql"))
    }


@cache
def _queries() -> dict[str, str]:
    text = "\n".join(path.read_text("utf-8") for path in _FOLDER.glob("queries/*.sql"))
    _, *parts = re.split(r"^-- name: (\w+)\n", text, flags=re.MULTILINE)
    bodies = (re.sub(r"^--.*\n", "", body, flags=re.MULTILINE).strip() for body in parts[1::2])
    return dict(zip(parts[::2], bodies, strict=True))


def query(name: str, **fragments: str) -> str:
    """Each `$slot` takes the fragment of that name, or else the query. Values are always bound parameters."""

    def fill(slot: re.Match[str]) -> str:
        return fragments[slot[1]] if slot[1] in fragments else query(slot[1], **fragments)

    return re.sub(r"\$(\w+)", fill, _queries()[name])
