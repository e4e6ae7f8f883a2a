"""Where backups are kept: a folder, or an S3-compatible bucket reached with the login under `[files]`."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from tempfile import TemporaryFile
from typing import IO, Protocol

from waybill.config.intake import FileSettings
from waybill.disk import nearest_existing
from waybill.upkeep.folder import writing_backup

_BUCKET = "s3://"


class Backups(Protocol):
    """Each call may raise `OSError`."""

    def path_of(self, name: str) -> str: ...

    def names(self) -> list[str]: ...

    def writing(self, name: str) -> AbstractContextManager[IO[bytes]]:
        """The file appears whole or not at all."""

    def reading(self, name: str) -> AbstractContextManager[IO[bytes]]: ...

    def delete(self, name: str) -> None: ...


def locate(given: str, files: FileSettings, data_dir: Path) -> tuple[Backups, str]:
    """Also gives the file's name, which is empty if only a folder was given."""
    if given.startswith(_BUCKET):
        folder, _, name = (given if "/" in given.removeprefix(_BUCKET) else f"{given}/").rpartition("/")
        return _InBucket(files.model_copy(update={"url": folder}), data_dir), name
    if (path := Path(given)).is_dir() or given.endswith("/"):
        return _InFolder(path, data_dir), ""
    return _InFolder(path.parent, data_dir), path.name


class _InFolder:
    def __init__(self, folder: Path, data_dir: Path) -> None:
        self._folder = folder
        self._data_dir = data_dir

    def path_of(self, name: str) -> str:
        return str(self._folder / name)

    def names(self) -> list[str]:
        return [path.name for path in self._folder.iterdir()]

    def writing(self, name: str) -> AbstractContextManager[IO[bytes]]:
        return writing_backup(self._data_dir, self._folder / name)

    def reading(self, name: str) -> AbstractContextManager[IO[bytes]]:
        return open(self._folder / name, "rb")

    def delete(self, name: str) -> None:
        (self._folder / name).unlink()


class _InBucket:
    """A zip passes through a file with no name on `data_dir`'s disk, so a kill leaves nothing behind."""

    def __init__(self, settings: FileSettings, data_dir: Path) -> None:
        from waybill.adapters.bucket import Bucket

        self._bucket = Bucket(settings)
        self._url = settings.url
        self._scratch = nearest_existing(data_dir)

    def path_of(self, name: str) -> str:
        return f"{self._url}/{name}"

    def names(self) -> list[str]:
        return [name for page in self._bucket.pages() for name, _ in page]

    @contextmanager
    def writing(self, name: str) -> Iterator[IO[bytes]]:
        with TemporaryFile(dir=self._scratch) as file:
            yield file
            file.seek(0)
            self._bucket.put(name, file)

    @contextmanager
    def reading(self, name: str) -> Iterator[IO[bytes]]:
        with TemporaryFile(dir=self._scratch) as file:
            self._bucket.download(name, file)
            yield file

    def delete(self, name: str) -> None:
        self._bucket.delete(name)
