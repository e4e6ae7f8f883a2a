"""A content store serves one log. A second would take the first's forms for strays, and delete them."""

import socket
from collections.abc import Awaitable, Callable
from contextlib import suppress

from msgspec import Struct, json

from waybill.config.settings import Settings
from waybill.content.store import Blobs
from waybill.domain.control import ControlState
from waybill.errors import UnavailableError


class TakenError(UnavailableError):
    """The store is another installation's."""


class _Claim(Struct, frozen=True):
    """A log is known by the names of its signing keys, which a restore and a move both keep."""

    keys: list[str]
    restored_at: int
    home: str = ""  # of an embedded log that owns a bucket


class Ownership:
    """The store is for the first log that asks. A restore inherits a folder, which was restored with it. It
    inherits a bucket only in the place of the log that owned it, since anywhere else it may be a rehearsal."""

    def __init__(self, claims: Blobs, settings: Settings) -> None:
        self._claims = claims
        self._is_bucket = bool(settings.files.url)
        # A cluster's address names no place: every Compose site has the same one.
        is_placed = self._is_bucket and not settings.kafka.bootstrap_servers
        self._home = f"{socket.gethostname()}:{settings.data_dir.resolve()}" if is_placed else ""

    async def check(self, log: ControlState, *, take_over: bool = False) -> dict[str, _Claim]:
        """Gives the claims of this log, and of those that it succeeds."""
        own = {}
        for name in await self._claims.names():
            with suppress(FileNotFoundError):
                claim = own[name] = json.decode(await self._claims.read(name), type=_Claim)
                if log.signing_keys.keys().isdisjoint(claim.keys):
                    raise _taken("belongs to another installation of Waybill")
                if claim.restored_at > log.restored_at:
                    raise _taken("was taken over by another installation, restored from a backup of this one")
                if claim.restored_at < log.restored_at and not (take_over or self._inherits(claim)):
                    raise _taken(
                        "belongs to the installation that was backed up",
                        "add --take-over to `restore` or `mark-restored`, or ",
                    )
        return own

    async def claim(self, log: ControlState, *, take_over: bool = False) -> None:
        """Of two that claim at once, at least one sees the other's when it looks again."""
        earlier = await self.check(log, take_over=take_over)
        if (claim := _Claim(sorted(log.signing_keys), log.restored_at, self._home)) not in earlier.values():
            name = await self._claims.write(json.encode(claim))
            try:
                await self.check(log, take_over=take_over)
            except UnavailableError:
                await self._claims.delete(name)
                raise
            for name in earlier:
                await self._claims.delete(name)

    def _inherits(self, claim: _Claim) -> bool:
        return not self._is_bucket or claim.home == self._home != ""


class OwnedBlobs:
    """The store's files, which are unavailable to any log but its owner."""

    def __init__(
        self, blobs: Blobs, ownership: Ownership, log: Callable[[], Awaitable[ControlState]]
    ) -> None:
        self._blobs = blobs
        self._ownership = ownership
        self._log = log

    async def write(self, data: bytes) -> str:
        await self._ownership.claim(await self._log())
        return await self._blobs.write(data)

    async def read(self, sha256: str) -> bytes:
        return await self._blobs.read(sha256)

    async def read_part(self, sha256: str, start: int, length: int) -> bytes:
        return await self._blobs.read_part(sha256, start, length)

    async def names(self) -> set[str]:
        await self._ownership.claim(await self._log())
        return await self._blobs.names()

    async def delete(self, sha256: str) -> bool:
        await self._ownership.claim(await self._log())
        return await self._blobs.delete(sha256)


def _taken(how: str, remedy: str = "") -> TakenError:
    return TakenError(
        f"The content store {how}, so this one will not use it. Give each its own files.url or data_dir. "
        f"If the other is gone for good, {remedy}delete the folder content/owner in the bucket or data_dir: "
        "the other's forms are then deleted as they expire."
    )
