"""One contract for the folder and for a bucket on a real S3-compatible server."""

import hashlib
import os
import socket
import time
from uuid import uuid4

import httpx
import pytest
from moto.server import ThreadedMotoServer

from waybill import TooLargeError, UnavailableError
from waybill.adapters.files import FileStore
from waybill.config.intake import FileSettings


@pytest.fixture(scope="module")
def s3():
    server = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    server.start()
    yield f"http://127.0.0.1:{server.get_host_and_port()[1]}"
    server.stop()


def bucket_store(endpoint, bucket, folder):
    keys = {"access_key_id": "test", "secret_access_key": "test", "region": "us-east-1"}
    return FileStore(FileSettings(url=f"s3://{bucket}/uploads", endpoint=endpoint, **keys), folder)


@pytest.fixture(params=["folder", "bucket"])
def store(request, tmp_path):
    if request.param == "folder":
        return FileStore(FileSettings(), tmp_path)
    endpoint, bucket = request.getfixturevalue("s3"), uuid4().hex
    httpx.put(f"{endpoint}/{bucket}", trust_env=False).raise_for_status()
    return bucket_store(endpoint, bucket, tmp_path)


async def chunks(*parts):
    for part in parts:
        yield part


async def listed(store):
    return [stored async for stored in store.list()]


@pytest.mark.parametrize("size", [0, 10, 6_000_000])
async def test_a_file_is_kept_under_its_hash_until_it_is_deleted(store, size):
    data = os.urandom(size)
    file = await store.put("tap.jpg", "", chunks(data[:5], data[5:]))
    assert (file.sha256, file.size) == (hashlib.sha256(data).hexdigest(), size)
    assert await store.read(file.sha256) == data
    assert not size or await store.read_part(file.sha256, 3, 5) == data[3:8]
    assert [stored.sha256 for stored in await listed(store)] == [file.sha256]
    for _ in range(2):
        await store.delete(file.sha256)
    with pytest.raises(FileNotFoundError):
        await store.read(file.sha256)


async def test_a_file_stored_again_is_spared_by_a_sweep_that_listed_it_before(store):
    file = await store.put("a", "", chunks(b"same"))
    [first] = await listed(store)
    while (await listed(store))[0].at == first.at:  # a bucket's times are whole seconds
        await store.put("b", "", chunks(b"same"))
    await store.delete(file.sha256, stored_before=first.at + 1)
    [renewed] = await listed(store)
    await store.delete(file.sha256, stored_before=renewed.at + 1)
    assert await listed(store) == []


async def test_an_endless_upload_is_refused_and_leaves_nothing(store, tmp_path):
    async def endless():
        while True:
            yield bytes(1_000_000)

    with pytest.raises(TooLargeError, match="200 MB"):
        await store.put("big", "", endless())
    assert await listed(store) == []
    assert not [path for path in tmp_path.rglob("*") if path.is_file()]


@pytest.mark.parametrize(
    ("given", "kept"),
    [
        (("C:\\Users\\ann\\фото.JPG", "application/octet-stream"), ("фото.JPG", "image/jpeg")),
        (("../a\r\nb\u202e.txt", "text/plain\r\nBcc: x"), ("a b .txt", "text/plain")),
        (("x" * 999 + ".png", "IMAGE/PNG; q=1"), ("x" * 110 + ".png", "image/png")),
        (("..", "multipart/mixed"), ("file", "application/octet-stream")),
    ],
)
async def test_a_file_s_name_and_type_are_fit_for_a_header(tmp_path, given, kept):
    file = await FileStore(FileSettings(), tmp_path).put(*given, chunks(b"x"))
    assert (file.filename, file.content_type) == kept


async def test_only_a_hash_names_a_file(tmp_path):
    (tmp_path / "private").write_text("x")
    with pytest.raises(FileNotFoundError):
        await FileStore(FileSettings(), tmp_path).read(str(tmp_path / "private"))


async def test_a_file_is_synced_before_it_gets_its_name_and_its_folder_after(tmp_path, monkeypatch):
    steps, fsync, replace = [], os.fsync, os.replace
    monkeypatch.setattr(os, "fsync", lambda fd: (steps.append(os.fstat(fd).st_ino), fsync(fd)))
    monkeypatch.setattr(os, "replace", lambda *paths: (steps.append("named"), replace(*paths)))
    file = await FileStore(FileSettings(), tmp_path).put("a", "", chunks(b"x"))
    [path] = tmp_path.rglob(file.sha256)
    assert steps[:3] == [path.stat().st_ino, "named", path.parent.stat().st_ino]


async def test_a_full_disk_is_an_outage_and_leaves_no_part(tmp_path, monkeypatch):
    def full(_):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(UnavailableError, match="No space left"):
        await FileStore(FileSettings(), tmp_path).put("a", "", chunks(b"x"))
    assert not [path for path in tmp_path.rglob("*") if path.is_file()]


async def test_listing_clears_away_what_a_crash_left_long_ago(tmp_path):
    (folder := tmp_path / "files" / "ab").mkdir(parents=True)
    for name in ("old.part", "new.part"):
        (folder / name).touch()
    os.utime(folder / "old.part", (0, time.time() - 86_400))
    assert await listed(FileStore(FileSettings(), tmp_path)) == []
    assert os.listdir(folder) == ["new.part"]


async def test_a_bucket_that_is_down_or_missing_is_an_outage_and_not_a_missing_file(s3, tmp_path):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        down = bucket_store(f"http://127.0.0.1:{closed.getsockname()[1]}", "any", tmp_path)
        for store in (down, bucket_store(s3, "missing", tmp_path)):
            with pytest.raises(UnavailableError):
                await store.read("a" * 64)
            with pytest.raises(UnavailableError):
                await store.put("a", "", chunks(b"x"))
