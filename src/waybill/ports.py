"""What the stages need from the world. Any call may raise `UnavailableError`, and none hangs."""

from collections.abc import Awaitable, Callable, Collection, Iterable, Mapping, Sequence
from typing import NamedTuple, Protocol

from waybill.domain.content import Email, File
from waybill.domain.replies import Reply, Traits


class Place(NamedTuple):
    """One partition. Topics are named without the installation's prefix."""

    topic: str
    shard: int


class Write(NamedTuple):
    topic: str
    shard: int
    value: bytes
    key: bytes | None = None


class Record(NamedTuple):
    offset: int
    key: bytes | None
    value: bytes  # empty in a filler, which readers pass over


class Fetched(NamedTuple):
    records: list[Record]
    next_offset: int


class Bounds(NamedTuple):
    start: int
    end: int


class Reader(Protocol):
    """Reads committed records. One task uses it at a time."""

    async def read(self, positions: Mapping[Place, int]) -> dict[Place, Fetched]:
        """A bounded batch from those places that advanced. A deleted offset reads from the start.
        It raises for one past the end, and once after a partition's leader has restarted or changed."""

    async def aclose(self) -> None: ...


class Transactor(Protocol):
    """The one writer of a shard."""

    async def commit(self, writes: Sequence[Write]) -> list[int]:
        """Writes all or none, and gives their offsets. After an error it is of no further use."""

    async def aclose(self) -> None: ...


class Membership(Protocol):
    """A worker's seat in the consumer group."""

    @property
    def fault(self) -> str:
        """Why it is out of the group just now, if it is."""

    async def watch(self) -> None:
        """Ends only by raising an error that is not an outage."""

    async def fence(self, shard: int) -> Transactor:
        """Confirms with the group that the shard is ours, then shuts out every earlier writer."""

    def progress(self, shard: int, offset: int) -> None:
        """Notes how far `requests` is admitted, for lag tools and as a witness to a damaged log."""

    async def last_progress(self, shard: int) -> int:
        """The last such note that reached the group, or 0."""

    async def leave(self) -> None: ...


class Log(Protocol):
    @property
    def shards(self) -> int:
        """Known once `prepare` has returned."""

    async def prepare(self, topics: Iterable[str]) -> None:
        """Makes the topics that are missing, and refuses any that could lose data."""

    async def append(self, writes: Sequence[Write]) -> list[int]:
        """Gives their offsets, once all are durable. After an error, any of them may or may not be."""

    def reader(self, *, follow: bool = False) -> Reader:
        """With `follow`, a read waits a moment for new records."""

    async def bounds(self, places: Collection[Place]) -> dict[Place, Bounds]: ...

    async def offset_at(self, place: Place, at: int) -> int:
        """The first offset written at or after a time, or else the end."""

    async def trim(self, before: Mapping[Place, int]) -> None: ...

    async def owners(self) -> dict[int, str]:
        """The worker that the group has given each shard to, if any."""

    async def join(self, worker: str, assign: Callable[[frozenset[int]], Awaitable[None]]) -> Membership:
        """Calls `assign` with all the worker's shards whenever they change.
        A shard is not given to another worker until that call returns."""

    async def aclose(self) -> None: ...


class Sighting(NamedTuple):
    delivery_id: str
    digest: bytes
    at: int


class RepeatIndex(Protocol):
    """A local copy of one shard's `repeats`. It may be lost at any time."""

    @property
    def covered(self) -> int:
        """The offset from which it must catch up."""

    def find(self, keys: Collection[bytes]) -> dict[bytes, Sighting]: ...

    def add(self, sightings: Mapping[bytes, Sighting], covered: int) -> None: ...

    def forget(self, before: int) -> None: ...

    def close(self) -> None: ...


class Provider(Protocol):
    @property
    def traits(self) -> Traits: ...

    def freeze(self, emails: Sequence[Email]) -> bytes:
        """The body of a request, less its files' bytes. An email with files comes alone."""

    async def send(self, key: str, body: bytes, count: int, files: Sequence[tuple[File, bytes]]) -> Reply:
        """The same arguments put the same bytes on the wire. Never raises, and never retries."""

    def close_idle(self) -> None:
        """Closes the connections that are not in use, so that another worker may have them."""

    async def check_key(self) -> str | None:
        """Sends no mail. Gives what is wrong, if anything."""

    async def aclose(self) -> None: ...


class FileSource(Protocol):
    async def read(self, sha256: str) -> bytes:
        """Raises `FileNotFoundError` if the store answers and does not have it."""


class Clock(Protocol):
    def now(self) -> int:
        """Wall time in milliseconds. It may step either way."""

    def elapsed(self) -> int:
        """Milliseconds from an arbitrary start. It never steps."""
