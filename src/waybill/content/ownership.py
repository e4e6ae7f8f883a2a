"""A content store serves one log. A second would take the first's forms for strays, and delete them."""

from collections.abc import Awaitable, Callable
from contextlib import suppress

from msgspec import Struct, json

from waybill.content.store import Blobs
from waybill.domain.control import ControlState
from waybill.errors import UnavailableError


class _Claim(Struct, frozen=True):
    """A log is known by the names of its signing keys, which a restore and a move both keep."""

    keys: list[str]
    restored_at: int


async def require_no_other_owner(claims: Blobs, log: ControlState) -> dict[str, int]:
    """Gives the log's own claims, each with the time of the restore that it followed."""
    own = {}
    for name in await claims.names():
        with suppress(FileNotFoundError):
            claim = json.decode(await claims.read(name), type=_Claim)
            if log.signing_keys.keys().isdisjoint(claim.keys):
                raise _taken("belongs to another installation of Waybill")
            if claim.restored_at > log.restored_at:
                raise _taken("was taken over by another installation, restored from a backup of this one")
            own[name] = claim.restored_at
    return own


class OwnedBlobs:
    """The store's files, which are unavailable to any log but the first that asked, or its latest restore."""

    def __init__(self, blobs: Blobs, claims: Blobs, log: Callable[[], Awaitable[ControlState]]) -> None:
        self._blobs = blobs
        self._claims = claims
        self._log = log

    async def write(self, data: bytes) -> str:
        await self._claim()
        return await self._blobs.write(data)

    async def read(self, sha256: str) -> bytes:
        return await self._blobs.read(sha256)

    async def read_part(self, sha256: str, start: int, length: int) -> bytes:
        return await self._blobs.read_part(sha256, start, length)

    async def names(self) -> set[str]:
        await self._claim()
        return await self._blobs.names()

    async def delete(self, sha256: str) -> bool:
        await self._claim()
        return await self._blobs.delete(sha256)

    async def _claim(self) -> None:
        """Of two that claim at once, at least one sees the other's when it looks again."""
        log, claims = await self._log(), self._claims
        earlier = await require_no_other_owner(claims, log)
        if log.restored_at not in earlier.values():
            name = await claims.write(json.encode(_Claim(sorted(log.signing_keys), log.restored_at)))
            try:
                await require_no_other_owner(claims, log)
            except UnavailableError:
                await claims.delete(name)
                raise
            for name in earlier:
                await claims.delete(name)


def _taken(how: str) -> UnavailableError:
    return UnavailableError(
        f"The content store {how}, so this one will not use it. Give each its own files.url or data_dir. "
        "If the other is gone for good, delete the folder content/owner in the bucket or data_dir: "
        "the other's forms are then deleted as they expire."
    )
