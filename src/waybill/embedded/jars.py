"""Kafka's jars: pinned by SHA-256 in `kafka.lock`, and fetched once into the user's cache."""

import hashlib
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from contextlib import suppress
from dataclasses import dataclass
from importlib.resources import files
from pathlib import Path

import httpx
from filelock import FileLock
from platformdirs import user_cache_path
from rich.console import Console
from rich.progress import track

from waybill.errors import SettingsError, WaybillError

MAVEN_CENTRAL = "https://repo.maven.apache.org/maven2"
_PARALLEL_DOWNLOADS = 8
_TIMEOUT = httpx.Timeout(30, connect=10)


@dataclass(frozen=True)
class Jar:
    group: str
    artifact: str
    version: str
    sha256: str

    @property
    def name(self) -> str:
        return f"{self.artifact}-{self.version}.jar"

    @property
    def repository_path(self) -> str:
        return "/".join([*self.group.split("."), self.artifact, self.version, self.name])

    def matches(self, content: bytes) -> bool:
        return hashlib.sha256(content).hexdigest() == self.sha256


def fetch_jars(repository: str = MAVEN_CENTRAL) -> list[Path]:
    """The broker's class path. Only jars that are missing from the cache, or damaged, are downloaded."""
    return fill_cache(user_cache_path("waybill") / "jars", locked_jars(), repository)


def locked_jars() -> list[Jar]:
    lines = (files("waybill.embedded") / "kafka.lock").read_text(encoding="utf-8").splitlines()
    return [Jar(*line.replace(":", " ").split()) for line in lines if line and not line.startswith("#")]


def fill_cache(cache: Path, jars: Sequence[Jar], repository: str) -> list[Path]:
    try:
        # A full cache is never written to, so it may be read-only, as in a container image.
        if _missing(cache, jars):
            cache.mkdir(parents=True, exist_ok=True)
            with FileLock(cache / "download.lock"):
                if missing := _missing(cache, jars):
                    _download_all(cache, missing, repository)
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


def _download_all(cache: Path, jars: Sequence[Jar], repository: str) -> None:
    with _client(repository) as client:
        pool = ThreadPoolExecutor(_PARALLEL_DOWNLOADS)
        try:
            downloads = as_completed([pool.submit(_download, client, jar, cache) for jar in jars])
            for download in track(downloads, "Fetching Kafka, once", len(jars), console=Console(stderr=True)):
                download.result()
        finally:
            pool.shutdown(cancel_futures=True)


def _client(repository: str) -> httpx.Client:
    """It uses the environment's proxy, as other package downloads do. Each jar's checksum is checked."""
    url = _web_address(repository)
    try:
        return httpx.Client(base_url=url, timeout=_TIMEOUT, follow_redirects=True)
    except (ImportError, ValueError, OSError, httpx.InvalidURL) as error:
        raise WaybillError(
            f"Cannot download Kafka with this environment's network settings ({type(error).__name__}). Check "
            "HTTPS_PROXY, ALL_PROXY, NO_PROXY and SSL_CERT_FILE. A proxy must be http:// or https://."
        ) from None


def _web_address(repository: str) -> httpx.URL:
    with suppress(httpx.InvalidURL):
        if (url := httpx.URL(repository)).scheme in ("http", "https"):
            return url
    raise SettingsError(f"kafka.maven_url must be an http or https URL, such as {MAVEN_CENTRAL}.")


def _download(client: httpx.Client, jar: Jar, cache: Path) -> None:
    source = client.base_url.copy_with(userinfo=b"")  # A mirror's URL may hold a password.
    try:
        response = client.get(jar.repository_path)
    except httpx.HTTPError as error:
        raise WaybillError(
            f"Cannot download Kafka from {source} ({error}). The first run needs the network, once: "
            "connect and try again, or set kafka.maven_url to a Maven mirror that you can reach."
        ) from error
    if not response.is_success:
        raise WaybillError(
            f"{source} answered {response.status_code} for {jar.name}. "
            "Try again, or set kafka.maven_url to a mirror of Maven Central."
        )
    if not jar.matches(response.content):
        raise WaybillError(
            f"{jar.name} from {source} has the wrong checksum (SHA-256 should be {jar.sha256}), so it was "
            "not kept. A proxy or mirror may have changed it: try again, or set kafka.maven_url to another."
        )
    draft = cache / f"{jar.name}.part"
    draft.write_bytes(response.content)
    draft.replace(cache / jar.name)
