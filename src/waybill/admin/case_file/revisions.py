"""The templates and settings that a case file's deliveries used, as they were then."""

from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import msgspec

from waybill.admin.case_file.archive import Entry, safe_name
from waybill.audit import Audit, NotFoundError
from waybill.schemas.clickhouse import Row


class Revisions:
    def __init__(self, audit: Audit, *, with_settings: bool) -> None:
        self._audit = audit
        self._with_settings = with_settings
        self._asked: set[str] = set()
        self._rows: dict[str, Row] = {}
        self._settings: dict[str, dict[str, Any]] = {}

    async def load(self, stories: list[Row]) -> None:
        """Another producer may have named a revision that never existed."""
        named = {story["settings_revision"] for story in stories}
        named |= {pin["template_revision"] for story in stories for pin in story["ownership"]}
        for revision in sorted(named - self._asked):
            with suppress(NotFoundError):
                row = self._rows[revision] = await self._audit.revision(revision)
                self._settings[revision] = msgspec.json.decode(row["settings"] or "{}")
        self._asked |= named

    def settings(self, story: Row) -> dict[str, Any]:
        return self._settings.get(story["settings_revision"], {})

    def paths(self) -> dict[str, str]:
        """Of those that the zip holds."""
        return {
            revision: f"revisions/{safe_name(number, row['kind'] + '-' + revision)}.txt"
            for number, (revision, row) in enumerate(self._rows.items(), 1)
            if self._with_settings or not row["settings"]
        }

    def entries(self) -> Iterator[Entry]:
        for revision, path in self.paths().items():
            row = self._rows[revision]
            template = "".join(f"==== {part} ====\n{row[part]}\n" for part in ("subject", "text", "html"))
            yield path, (msgspec.json.format(row["settings"]) if row["settings"] else template).encode()
