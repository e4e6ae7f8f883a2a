"""What the file store needs from a folder or a bucket."""

from collections.abc import Iterator
from typing import IO, NamedTuple, Protocol


class Stored(NamedTuple):
    sha256: str
    at: int  # when it was last stored


class Shelf(Protocol):
    """Blocking calls. Each raises `FileNotFoundError` for a missing file, or another `OSError`."""

    def put(self, sha256: str, source: IO[bytes]) -> None: ...

    def read(self, sha256: str) -> bytes: ...

    def read_part(self, sha256: str, start: int, length: int) -> bytes: ...

    def stored_at(self, sha256: str) -> int: ...

    def pages(self) -> Iterator[list[Stored]]: ...

    def delete(self, sha256: str) -> None: ...
