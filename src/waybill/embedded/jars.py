"""The user's cache of Kafka's jars, which is filled once."""

from collections.abc import Sequence
from pathlib import Path

from filelock import FileLock
from platformdirs import user_cache_path

from waybill.embedded.jar_lock import MAVEN_CENTRAL, Jar, locked_jars
from waybill.errors import WaybillError


def fetch_jars(repository: str = MAVEN_CENTRAL) -> list[Path]:
    """The broker's class path. Only jars that are missing from the cache, or damaged, are downloaded."""
    return fill_cache(user_cache_path("waybill") / "jars", locked_jars(), repository)


def fill_cache(cache: Path, jars: Sequence[Jar], repository: str) -> list[Path]:
    try:
        # A full cache is never written to, so it may be read-only, as in a container image.
        if _missing(cache, jars):
            from waybill.embedded.jar_download import download_all  # `up` would keep it in memory for good

            cache.mkdir(parents=True, exist_ok=True)
            with FileLock(cache / "download.lock"):
                if missing := _missing(cache, jars):
                    download_all(cache, missing, repository)
    except OSError as error:
        raise WaybillError(
            f"Cannot keep Kafka's jars in {cache}: {error.strerror}. "
            "Make that folder writable, or set XDG_CACHE_HOME to one that is."
        ) from error
    return [cache / jar.name for jar in jars]


def _missing(cache: Path, jars: Sequence[Jar]) -> list[Jar]:
    return [
        jar for jar in jars if not ((path := cache / jar.name).exists() and jar.matches(path.read_bytes()))
    ]
