"""A zip that is sent while it is written, and file names that are safe to unpack."""

import asyncio
import re
from collections.abc import AsyncIterator
from datetime import datetime
from zipfile import ZIP_DEFLATED, ZipFile, ZipInfo

from waybill.audit.export import Outlet

Entry = tuple[str, bytes | AsyncIterator[bytes]]
"""A path in the zip, and what it holds."""

_MAX_NAME_BYTES = 120
_OWNER_ONLY = 0o100600 << 16


async def zipped(entries: AsyncIterator[Entry], made_at: datetime) -> AsyncIterator[bytes]:
    outlet = Outlet()
    with ZipFile(outlet, "w") as archive:
        async for path, body in entries:
            info = ZipInfo(path, made_at.timetuple()[:6])
            info.compress_type, info.external_attr = ZIP_DEFLATED, _OWNER_ONLY
            if isinstance(body, bytes):
                await asyncio.to_thread(archive.writestr, info, body)
            else:
                with archive.open(info, "w") as member:
                    async for part in body:
                        await asyncio.to_thread(member.write, part)
                        yield outlet.take()
            yield outlet.take()
    yield outlet.take()


def safe_name(number: int, name: str) -> str:
    """One step of a path, on any system. The number keeps names apart, and from Windows's reserved ones.

    A long name loses its start, so that it keeps its extension.
    """
    plain = re.sub(r"\.{2,}", ".", re.sub(r"[^\w.() -]", "_", name)).strip(". ")
    return f"{number}-{plain.encode()[-_MAX_NAME_BYTES:].decode(errors='ignore') or 'file'}"
