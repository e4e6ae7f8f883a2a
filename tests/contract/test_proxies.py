"""`HTTPS_PROXY` and `NO_PROXY`. Each proxy here is on loopback, and connects only to this test's own server."""

import asyncio
from contextlib import aclosing, asynccontextmanager, suppress

import pytest

from tests.support.providers import opened, send, settings_for
from tests.support.smtp import Certificates
from tests.support.wire import answering, name_proxy, whole
from waybill.adapters.http_client import proxy_for
from waybill.adapters.providers import check_key
from waybill.adapters.spam_check import HttpVerifier
from waybill.admin.notify.calls import call
from waybill.config.endpoint import SpamCheckSettings
from waybill.domain.events import Reason
from waybill.domain.replies import Processed
from waybill.errors import SettingsError, UnavailableError


@asynccontextmanager
async def tunnel_to(port):
    """Yields the port of a proxy that joins every CONNECT to one server, and the heads that it read."""
    heads = []

    async def carry(reader, writer):
        with suppress(ConnectionError):
            while chunk := await reader.read(65_536):
                writer.write(chunk)
        writer.close()

    async def connect(reader, writer):
        heads.append(await reader.readuntil(b"\r\n\r\n"))
        far_reader, far_writer = await asyncio.open_connection("127.0.0.1", port)
        writer.write(b"HTTP/1.1 200 OK\r\n\r\n")
        await asyncio.gather(carry(reader, far_writer), carry(far_reader, writer))

    async with await asyncio.start_server(connect, "127.0.0.1", 0) as server:
        yield server.sockets[0].getsockname()[1], heads


@pytest.mark.parametrize("kind", ["resend", "webhook"])
async def test_a_provider_is_reached_through_the_proxy_which_never_sees_its_key(tmp_path, monkeypatch, kind):
    tls = Certificates(tmp_path, "service.test")
    async with (
        answering(whole(b'{"id":"x"}'), tls.context) as (port, heads),
        tunnel_to(port) as (proxy, asked),
    ):
        name_proxy(monkeypatch, f"http://me:pass@127.0.0.1:{proxy}")
        async with opened(kind, "https://service.test", ca_file=tls.ca_file, api_key="hush") as provider:
            assert isinstance(await send(provider), Processed)
    assert asked[0].startswith(b"CONNECT service.test:443 ") and b"Basic bWU6cGFzcw==" in asked[0]
    assert b"hush" in heads[0] and b"hush" not in asked[0] and b"bWU6cGFzcw" not in heads[0]


async def test_a_proxy_that_refuses_leaves_nothing_in_doubt_and_is_named(monkeypatch):
    async with answering(whole(b"", status=b"407 Log in")) as (proxy, _):
        name_proxy(monkeypatch, f"http://127.0.0.1:{proxy}")
        async with opened("resend", "https://service.test") as provider:
            outcome = await send(provider)
        assert "HTTPS_PROXY" in await check_key(settings_for("resend", "https://service.test"))
    assert (outcome.reason, outcome.in_doubt) == (Reason.UNREACHABLE, False)


async def test_the_spam_check_and_the_alerts_use_the_proxy(monkeypatch):
    async with (
        answering(whole(b"", status=b"403 No")) as (proxy, asked),
        aclosing(HttpVerifier()) as verifier,
    ):
        name_proxy(monkeypatch, f"127.0.0.1:{proxy}")
        with pytest.raises(UnavailableError):
            await verifier.verify(
                SpamCheckSettings(secret="s", url="https://verifier.test/check"), "token", "key"
            )
        with pytest.raises(UnavailableError):
            await call("alerts.webhook_url", "https://chat.test/hook", {})
    assert [head.split()[1] for head in asked] == [b"verifier.test:443", b"chat.test:443"]


@pytest.mark.parametrize(
    ("url", "direct"),
    [
        *((f"https://{host}", True) for host in ("127.0.0.1:8025", "localhost", "[::1]:1", "127.8.0.1")),
        *((f"https://{host}", True) for host in ("inside.test", "a.inside.test:8443", "10.1.2.3")),
        *((f"https://{host}", False) for host in ("notinside.test", "192.0.2.1", "localhost.outside.test")),
    ],
)
def test_loopback_and_what_no_proxy_lists_are_reached_directly(monkeypatch, url, direct):
    name_proxy(monkeypatch, "http://proxy.test:3128")
    monkeypatch.setenv("NO_PROXY", ".inside.test, 10.0.0.0/8")
    assert (proxy_for(url) is None) == direct


@pytest.mark.parametrize(
    "proxy", ["socks5://me:hush@proxy.test", "http://me:hush@proxy.test:port", "ftp://hush"]
)
def test_a_proxy_that_cannot_be_used_is_named_without_its_password(monkeypatch, proxy):
    name_proxy(monkeypatch, proxy)
    with pytest.raises(SettingsError, match="HTTPS_PROXY") as raised:
        proxy_for("https://service.test")
    assert "hush" not in str(raised.value)
