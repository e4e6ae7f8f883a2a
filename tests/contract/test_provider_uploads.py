"""Large emails over a slow link, for every kind of provider."""

import asyncio
from contextlib import asynccontextmanager, suppress

import pytest

from tests.support.providers import opened, send, upload
from tests.support.sandbox import SandboxServer
from tests.support.smtp import SmtpServer
from waybill.domain.events import Reason
from waybill.domain.replies import Processed

FILES = [upload("a.pdf", bytes(12_000_000))]


@asynccontextmanager
async def link_to(port, *, bytes_per_s, cut_after=float("inf")):
    """Gives the port of a relay on loopback."""

    async def carry(reader, writer):
        carried = 0
        with suppress(ConnectionError):
            while carried < cut_after and (chunk := await reader.read(256 * 1024)):
                carried += len(chunk)
                writer.write(chunk)
                await asyncio.sleep(len(chunk) / bytes_per_s)
        writer.transport.abort()

    async def relay(reader, writer):
        far_reader, far_writer = await asyncio.open_connection("127.0.0.1", port)
        await asyncio.gather(carry(reader, far_writer), carry(far_reader, writer))

    async with await asyncio.start_server(relay, "127.0.0.1", 0) as server:
        yield server.sockets[0].getsockname()[1]


@pytest.fixture(params=["resend", "smtp"])
def far(request):
    scheme, server = ("smtp", SmtpServer()) if request.param == "smtp" else ("http", SandboxServer())
    with server:
        yield request.param, scheme, server


async def test_an_upload_that_outlasts_the_timeout_is_sent(far):
    kind, scheme, server = far
    async with (
        link_to(server.port, bytes_per_s=8_000_000) as port,
        opened(kind, f"{scheme}://127.0.0.1:{port}", timeout="1s", api_key="k") as provider,
    ):
        assert isinstance(await send(provider, files=FILES), Processed)
    assert server.deliveries == {"d1": 1}


async def test_an_upload_that_is_cut_short_is_not_in_doubt_and_may_go_without_its_files(far):
    kind, scheme, server = far
    async with (
        link_to(server.port, bytes_per_s=8_000_000, cut_after=500_000) as port,
        opened(kind, f"{scheme}://127.0.0.1:{port}", api_key="k") as provider,
    ):
        outcome = await send(provider, files=FILES)
    assert (outcome.reason, outcome.in_doubt, outcome.may_be_the_files) == (Reason.UNREACHABLE, False, True)
    assert not server.deliveries
