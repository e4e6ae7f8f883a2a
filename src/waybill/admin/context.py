"""What the API's routes, the console's pages and the operations are given: the site, and its stores."""

import asyncio
from dataclasses import dataclass, field

from waybill.adapters.files import FileStore
from waybill.admin.recent_forwards import RecentForwards
from waybill.admin.site import Site
from waybill.audit import Audit
from waybill.content.archiver import Archiver
from waybill.content.store import ContentStore
from waybill.errors import SettingsError
from waybill.schemas.clickhouse import Store

MAX_NOTE_LENGTH = 500


@dataclass(kw_only=True)
class AdminContext(Site):
    store: Store
    audit: Audit
    files: FileStore
    content: ContentStore
    archiver: Archiver
    deleting: asyncio.Lock = field(default_factory=asyncio.Lock)
    """Held from deciding to delete content to deleting it, and while a legal hold is placed."""
    forwards: RecentForwards = field(default_factory=RecentForwards)


def checked_note(note: str) -> str:
    """An operator's reason, which the audit keeps for ever."""
    note = " ".join(note.encode(errors="replace").decode().split())
    if not 0 < len(note) <= MAX_NOTE_LENGTH:
        raise SettingsError(f"Give a reason, of {MAX_NOTE_LENGTH} characters at most. The audit keeps it.")
    return note
