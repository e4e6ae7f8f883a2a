"""Downloading Kafka's jars from a Maven repository, each checked against its checksum."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from contextlib import suppress
from pathlib import Path

import httpx
from rich.console import Console
from rich.progress import track

from waybill.embedded.jar_lock import MAVEN_CENTRAL, Jar
from waybill.errors import SettingsError, WaybillError

_PARALLEL_DOWNLOADS = 8
_TIMEOUT = httpx.Timeout(30, connect=10)


def download_all(cache: Path, jars: Sequence[Jar], repository: str) -> None:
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
