import hashlib
import re
import threading
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from tests.support.wire import name_proxy
from waybill.embedded.claims import free_port
from waybill.embedded.jar_lock import Jar, locked_jars
from waybill.embedded.jars import fill_cache
from waybill.errors import SettingsError, WaybillError

CONTENTS = {f"part{i}": f"classes of part {i}".encode() for i in range(12)}
JARS = [Jar("org.example", name, "1.0", hashlib.sha256(body).hexdigest()) for name, body in CONTENTS.items()]


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.requests.append(self.path)
        body = self.server.files.get(self.path)
        self.send_response(404 if body is None else 200)
        self.end_headers()
        self.wfile.write(body or b"")

    def log_message(self, *_):
        pass


class Repository(ThreadingHTTPServer):
    request_queue_size = 64

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}/maven2"
        self.requests = []
        self.files = {path_of(name): body for name, body in CONTENTS.items()}


def path_of(name):
    return f"/maven2/org/example/{name}/1.0/{name}-1.0.jar"


@pytest.fixture
def repository():
    with Repository() as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


@pytest.mark.parametrize("suffix", ["", "/"])
def test_jars_are_fetched_once_with_progress_on_stderr(repository, tmp_path, capsys, suffix):
    paths = fill_cache(tmp_path / "new", JARS, repository.url + suffix)
    first = capsys.readouterr()
    assert [path.read_bytes() for path in paths] == list(CONTENTS.values())
    assert "Fetching Kafka" in first.err
    assert first.out == ""

    assert fill_cache(tmp_path / "new", JARS, repository.url) == paths
    assert len(repository.requests) == len(JARS)
    assert capsys.readouterr().err == ""


def test_simultaneous_first_runs_download_each_jar_once(repository, tmp_path):
    with ThreadPoolExecutor() as pool:
        results = list(pool.map(lambda _: fill_cache(tmp_path, JARS, repository.url), range(4)))
    assert sorted(repository.requests) == sorted(repository.files)
    assert all([path.read_bytes() for path in paths] == list(CONTENTS.values()) for paths in results)


def test_a_jar_damaged_in_the_cache_is_fetched_again(repository, tmp_path):
    paths = fill_cache(tmp_path, JARS, repository.url)
    paths[3].write_bytes(b"cut sh")
    repository.requests.clear()
    fill_cache(tmp_path, JARS, repository.url)
    assert repository.requests == [path_of("part3")]
    assert paths[3].read_bytes() == CONTENTS["part3"]


def test_a_jar_with_the_wrong_checksum_is_refused_and_not_kept(repository, tmp_path):
    repository.files[path_of("part3")] = b"<html>Sign in to the guest network</html>"
    with pytest.raises(WaybillError, match=r"part3-1\.0\.jar .* wrong checksum.*kafka\.maven_url"):
        fill_cache(tmp_path, JARS, repository.url)
    assert not list(tmp_path.glob("part3*"))


def test_a_mirror_that_lacks_a_jar_is_named_without_its_password(repository, tmp_path):
    del repository.files[path_of("part3")]
    with pytest.raises(WaybillError, match=r"answered 404 for part3-1\.0\.jar.*kafka\.maven_url") as caught:
        fill_cache(tmp_path, JARS, repository.url.replace("//", "//ci:hunter2@"))
    assert repository.url in str(caught.value)
    assert "hunter2" not in str(caught.value)


def test_no_network_on_the_first_run_says_what_to_do(tmp_path):
    with pytest.raises(WaybillError, match=r"first run needs the network.*kafka\.maven_url"):
        fill_cache(tmp_path, JARS, f"http://127.0.0.1:{free_port()}/maven2")


@pytest.mark.parametrize("url", ["", "127.0.0.1/maven2", "ftp://127.0.0.1/", "http://127.0.0.1:port/"])
def test_a_repository_that_is_no_web_address_is_a_wrong_setting(tmp_path, url):
    with pytest.raises(SettingsError, match=r"kafka\.maven_url must be an http or https URL"):
        fill_cache(tmp_path, JARS, url)


@pytest.mark.parametrize("scheme", ["socks5", "ftp"])
def test_a_proxy_that_cannot_be_used_is_named(repository, tmp_path, monkeypatch, scheme):
    name_proxy(monkeypatch, f"{scheme}://ci:hunter2@127.0.0.1:{free_port()}")
    with pytest.raises(WaybillError, match="ALL_PROXY") as caught:
        fill_cache(tmp_path, JARS, repository.url)
    assert "hunter2" not in str(caught.value)


def test_a_missing_authority_is_not_blamed_on_the_cache(repository, tmp_path, monkeypatch):
    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "none.pem"))
    with pytest.raises(WaybillError, match="SSL_CERT_FILE"):
        fill_cache(tmp_path, JARS, repository.url)


def test_a_cache_that_cannot_be_made_says_what_to_do(repository, tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(WaybillError, match="XDG_CACHE_HOME"):
        fill_cache(tmp_path / "file" / "jars", JARS, repository.url)


def test_every_locked_jar_has_a_checksum_and_a_name_of_its_own():
    jars = locked_jars()
    assert "kafka_2.13" in {jar.artifact for jar in jars}
    assert all(re.fullmatch("[0-9a-f]{64}", jar.sha256) for jar in jars)
    assert len({jar.name for jar in jars}) == len(jars)
