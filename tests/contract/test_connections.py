"""What the clients of ClickHouse, the verifier, a bucket and the admin listener make of a bad connection."""

import asyncio
from contextlib import aclosing

import pytest

from tests.contract.test_files import bucket_store, chunks
from tests.support.clickhouse_front import Front
from tests.support.smtp import Certificates
from tests.support.wire import answering, name_proxy, whole
from waybill.adapters.clickhouse import ClickHouse
from waybill.adapters.spam_check import HttpVerifier
from waybill.cli.client import Admin
from waybill.config.audit import ClickHouseSettings
from waybill.config.endpoint import SpamCheckSettings
from waybill.embedded.claims import free_port
from waybill.errors import UnavailableError, WaybillError
from waybill.starter import write_starter

PASSED = b'{"success":true}'
CHUNKED = b"HTTP/1.1 200 OK\r\ntransfer-encoding: chunked\r\n\r\n"


def store_at(url, folder):
    return aclosing(ClickHouse(ClickHouseSettings(url=url), folder))


async def outage_at(address, folder, scheme="http"):
    async with store_at(f"{scheme}://auditor:s3cret@{address}", folder) as store:
        with pytest.raises(UnavailableError) as raised:
            await store.rows("lookup", "SELECT 1")
    assert "s3cret" not in str(raised.value)
    return str(raised.value)


async def test_the_stores_password_goes_to_no_proxy(tmp_path, monkeypatch):
    async with answering(whole(b"")) as (proxy, proxied), answering(whole(b"")) as (port, heads):
        name_proxy(monkeypatch, f"http://127.0.0.1:{proxy}")
        await outage_at(f"127.0.0.1:{port}", tmp_path)
    assert heads and not proxied


async def test_the_store_follows_no_redirect(tmp_path):
    async with answering(whole(b"")) as (elsewhere, heads):
        moved = whole(b"", b"location: http://127.0.0.1:%d/" % elsewhere, status=b"307 Moved")
        async with answering(moved) as (port, _):
            message = await outage_at(f"127.0.0.1:{port}", tmp_path)
    assert not heads and "307" in message


async def test_an_outage_of_the_store_is_given_its_cause(tmp_path):
    assert "Connection refused" in await outage_at(f"127.0.0.1:{free_port()}", tmp_path)
    async with answering(whole(b"<p>A page</p>", status=b"502 Bad Gateway")) as (port, _):
        message = await outage_at(f"127.0.0.1:{port}", tmp_path)
    assert "502" in message and "A page" not in message
    async with answering(whole(b""), Certificates(tmp_path).context) as (port, heads):
        assert "certificate verify failed" in await outage_at(f"127.0.0.1:{port}", tmp_path, "https")
    assert not heads


async def test_an_outage_of_the_store_puts_no_query_in_the_log(tmp_path, caplog):
    async with store_at((front := Front(tmp_path / "server")).url, tmp_path) as store:
        with front:
            await store.execute("SELECT 1")
        with pytest.raises(UnavailableError):
            await store.execute("SELECT {typed:String}", {"typed": "marker"})
    assert "marker" not in caplog.text


async def verdict(port):
    settings = SpamCheckSettings(secret="s3", url=f"http://127.0.0.1:{port}/siteverify")
    async with aclosing(HttpVerifier()) as verifier:
        return await verifier.verify(settings, "token", "key")


@pytest.mark.parametrize("scheme", ["http", "socks5"])
async def test_the_verifiers_secret_goes_to_no_proxy(monkeypatch, scheme):
    async with answering(whole(PASSED)) as (proxy, proxied), answering(whole(PASSED)) as (port, _):
        name_proxy(monkeypatch, f"{scheme}://127.0.0.1:{proxy}")
        assert await verdict(port)
    assert not proxied


@pytest.mark.parametrize(
    "reply",
    [
        whole(b'{"success":false}', status=b"429 Too Many Requests"),
        whole(b'{"success":false}', status=b"503 Unavailable"),
        whole(PASSED + b" " * 2_000_000),
        whole(b'{"success":true,"more":' + b"[" * 100_000),
        whole(b"[]"),
        b"",
    ],
    ids=["limited", "down", "huge", "nested", "shapeless", "silent"],
)
async def test_a_verifier_in_trouble_gives_no_verdict(reply):
    async with answering(reply) as (port, _):
        with pytest.raises(UnavailableError, match="no verdict"):
            await verdict(port)


@pytest.mark.parametrize(
    "reply", [whole(b"0123456789")[:-4], whole(b"<p>No</p>", status=b"403 Forbidden"), b""]
)
async def test_a_file_that_the_bucket_does_not_give_whole_is_an_outage(tmp_path, reply):
    reply = reply.replace(b"\r\n", b'\r\netag: "a"\r\nlast-modified: Mon, 05 Jan 2026 09:00:00 GMT\r\n', 1)
    async with answering(reply) as (port, _):
        with pytest.raises(UnavailableError, match="refused or did not answer"):
            await bucket_store(f"http://127.0.0.1:{port}", "any", tmp_path).read("a" * 64)


@pytest.mark.parametrize("host", ["127.0.0.1", "localhost"])
async def test_uploads_in_the_clear_go_to_no_proxy(tmp_path, monkeypatch, host):
    stored = whole(b"", b'etag: "a"')
    async with answering(stored) as (proxy, proxied), answering(stored) as (port, heads):
        name_proxy(monkeypatch, f"http://127.0.0.1:{proxy}")
        await bucket_store(f"http://{host}:{port}", "any", tmp_path).put("a", "", chunks(b"x"))
    assert heads[0].startswith(b"PUT /any/") and not proxied


@pytest.mark.parametrize(
    ("reply", "cause"),
    [
        (b"", "may have been done"),
        (CHUNKED + b'8\r\n{"a":1}\n\r\n', "cut off"),
        (CHUNKED + b'f\r\n{"a":1}\n{"a', "cut off"),
        (
            whole(b'{"detail":"No"}', b"content-type: application/problem+json", status=b"409 No")[:-4],
            "cut off",
        ),
        (whole(b"<html>Another program</html>"), "admin.listen"),
    ],
    ids=["silent", "between lines", "inside a line", "inside a refusal", "another program"],
)
async def test_a_command_never_takes_a_broken_answer_for_a_whole_one(tmp_path, monkeypatch, reply, cause):
    write_starter(tmp_path)
    async with answering(reply) as (port, heads):
        monkeypatch.setenv("WAYBILL_ADMIN__LISTEN", f"127.0.0.1:{port}")
        monkeypatch.setenv("WAYBILL_ADMIN__TOKEN", "t" * 40)
        admin = Admin(tmp_path / "waybill.toml")
        for ask in (lambda: admin.call("actions", {}), lambda: list(admin.lines("find", {}))):
            with pytest.raises(WaybillError, match=cause):
                await asyncio.to_thread(ask)
    assert len(heads) == 2
