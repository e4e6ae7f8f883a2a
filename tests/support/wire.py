"""Servers that answer with given bytes, for what happens below the level of any real one."""

import asyncio
import re
from contextlib import asynccontextmanager, suppress


@asynccontextmanager
async def answering(reply, tls=None):
    """Yields the port of a server that answers a request with these bytes and hangs up, and the heads read."""
    heads = []

    async def answer(reader, writer):
        with suppress(ConnectionError, asyncio.IncompleteReadError):
            heads.append(head := await reader.readuntil(b"\r\n\r\n"))
            length = re.search(rb"(?i)content-length: (\d+)", head)
            await reader.readexactly(int(length[1]) if length else 0)
            writer.write(reply)
        writer.close()

    async with await asyncio.start_server(answer, "127.0.0.1", 0, ssl=tls) as server:
        yield server.sockets[0].getsockname()[1], heads


def whole(body, *headers, status=b"200 OK"):
    usual = [b"HTTP/1.1 " + status, b"connection: close", b"content-length: %d" % len(body)]
    return b"\r\n".join([*usual, *headers, b"", body])


def name_proxy(monkeypatch, url):
    """As the environment of a machine behind a proxy does."""
    for name in ("no_proxy", "NO_PROXY"):
        monkeypatch.delenv(name, raising=False)
    for name in ("http_proxy", "https_proxy", "all_proxy"):
        monkeypatch.setenv(name, url)
