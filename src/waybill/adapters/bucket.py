"""The file store's shelf in an S3-compatible bucket, on obstore."""

import errno
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta
from typing import IO, Any

from obstore.exceptions import BaseError
from obstore.store import S3Store

from waybill.adapters.shelf import Stored
from waybill.config.intake import FileSettings

_PART_BYTES = 5 * 1024 * 1024


class Bucket:
    def __init__(self, settings: FileSettings) -> None:
        given = {
            "endpoint": settings.endpoint,
            "region": settings.region,
            "access_key_id": settings.access_key_id,
            "secret_access_key": settings.secret_access_key.get_secret_value(),
        }
        config: Any = {name: value for name, value in given.items() if value}
        client: Any = {"connect_timeout": timedelta(seconds=2), "timeout": timedelta(seconds=30)}
        if settings.endpoint.startswith("http://"):
            # `HTTP_PROXY` would get the uploads in the clear. It is ignored only in favour of another
            # proxy, so one is named, and every host is excepted from it.
            client |= {
                "allow_http": True,
                "proxy_url": settings.endpoint,
                "proxy_excludes": "*,0.0.0.0/0,::/0",
            }
        self._store = S3Store.from_url(
            settings.url,
            config=config,
            client_options=client,
            # The default is to try for three minutes, and a visitor is waiting.
            retry_config={"max_retries": 2, "retry_timeout": timedelta(seconds=2)},
        )

    def put(self, sha256: str, source: IO[bytes]) -> None:
        with _as_os_errors():
            self._store.put(sha256, source, chunk_size=_PART_BYTES, max_concurrency=1)

    def read(self, sha256: str) -> bytes:
        with _as_os_errors():
            return bytes(self._store.get(sha256).bytes())

    def read_part(self, sha256: str, start: int, length: int) -> bytes:
        with _as_os_errors():
            return bytes(self._store.get_range(sha256, start=start, length=length))

    def download(self, name: str, target: IO[bytes]) -> None:
        """In parts, since each request has a time limit."""
        with _as_os_errors():
            size = self._store.head(name)["size"]
        for start in range(0, size, _PART_BYTES):
            target.write(self.read_part(name, start, min(_PART_BYTES, size - start)))

    def stored_at(self, sha256: str) -> int:
        with _as_os_errors():
            return _milliseconds(self._store.head(sha256))

    def pages(self) -> Iterator[list[Stored]]:
        with _as_os_errors():
            for page in self._store.list(chunk_size=1_000):
                yield [Stored(entry["path"], _milliseconds(entry)) for entry in page]

    def delete(self, sha256: str) -> None:
        with _as_os_errors():
            self._store.delete(sha256)


def _milliseconds(entry: Any) -> int:
    return int(entry["last_modified"].timestamp() * 1_000)


@contextmanager
def _as_os_errors() -> Iterator[None]:
    """obstore's messages quote the request, so none is passed on."""
    try:
        yield
    except FileNotFoundError as error:
        # A missing bucket is a 404 too, and must not pass for a missing file.
        if "NoSuchBucket" in str(error):
            raise OSError(errno.EIO, "there is no such bucket") from None
        raise FileNotFoundError(errno.ENOENT, "the bucket answered 404") from None
    except BaseError as error:
        raise OSError(errno.EIO, f"the bucket refused or did not answer ({type(error).__name__})") from None
