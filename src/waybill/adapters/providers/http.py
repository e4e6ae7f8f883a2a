"""One HTTP exchange: within a deadline, bounded in size, direct, never redirected and never repeated."""

import asyncio
import ssl
import zlib
from collections.abc import AsyncIterator, Mapping
from contextlib import aclosing
from pathlib import Path
from typing import NamedTuple, Protocol

import aiohttp
import httpx
from httpx_aiohttp import AiohttpTransport

from waybill.adapters.providers.link import broken_link, tls_context, upload_seconds
from waybill.config.providers import ProviderSettings
from waybill.domain.replies import Refusal

MAX_REPLY_BYTES = 1024 * 1024

# A request that meets the server's closing of an idle connection is in doubt. Few close before 5 s.
_MAX_IDLE_S = 4
_CHUNK_BYTES = 256 * 1024


class Service(NamedTuple):
    """One that is not a provider."""

    url: str  # each request's path is added to it
    timeout: int
    ca_file: Path | None = None


class HttpRequest(NamedTuple):
    method: str
    path: str
    headers: Mapping[str, str]
    body: bytes = b""


class HttpReply(NamedTuple):
    status: int
    headers: Mapping[str, str]  # names in lower case
    body: bytes  # empty if it could not be read whole


class Transport(Protocol):
    async def exchange(self, request: HttpRequest) -> HttpReply | Refusal:
        """With no reply, the refusal is `UNREACHABLE`, or `NO_REPLY` and in doubt. Never raises."""

    async def aclose(self) -> None: ...


class _Upload(httpx.AsyncByteStream):
    """Notes how much of the body began to leave. Exception types cannot tell: the transport raises
    `ConnectError` also for a connection that drops after the request."""

    def __init__(self, body: bytes) -> None:
        self._body = body
        self.began = False
        self.whole = False  # a server can do nothing with less than the stated length

    async def __aiter__(self) -> AsyncIterator[bytes]:
        self.began = True
        for start in range(0, len(self._body), _CHUNK_BYTES):
            self.whole = start + _CHUNK_BYTES >= len(self._body)
            yield self._body[start : start + _CHUNK_BYTES]


class HttpTransport:
    """Calls httpx's transport without its client, which would keep cookies, log every URL and use
    a proxy that the environment names.

    aiohttp repeats a request on a stale connection only for methods such as GET, never for POST.
    """

    def __init__(self, service: ProviderSettings | Service) -> None:
        self._url = service.url
        self._timeout_s = service.timeout / 1000
        tls = tls_context(service.ca_file)
        self._pool = AiohttpTransport(verify=tls, client=lambda: _session(tls))

    async def exchange(self, request: HttpRequest) -> HttpReply | Refusal:
        upload = _Upload(request.body)
        reply = None
        try:
            async with (
                asyncio.timeout(self._timeout_s + upload_seconds(len(request.body))),
                aclosing(await self._start(request, upload)) as response,
            ):
                reply = HttpReply(response.status_code, dict(response.headers.items()), b"")
                return reply._replace(body=await _read(response))
        except Exception as error:  # the transport lets aiohttp's own errors through beside httpx's
            return reply or broken_link(
                error, in_doubt=upload.whole, uploading=upload.began and not upload.whole
            )

    async def aclose(self) -> None:
        await self._pool.aclose()

    async def _start(self, request: HttpRequest, upload: _Upload) -> httpx.Response:
        headers = {**request.headers, "accept-encoding": "gzip"}
        if request.body:
            headers["content-length"] = str(len(request.body))
        stream = upload if request.body else None
        outgoing = httpx.Request(request.method, self._url + request.path, headers=headers, stream=stream)
        return await self._pool.handle_async_request(outgoing)


def _session(tls: ssl.SSLContext) -> aiohttp.ClientSession:
    return aiohttp.ClientSession(
        connector=aiohttp.TCPConnector(ssl=tls, limit=0, keepalive_timeout=_MAX_IDLE_S),
        cookie_jar=aiohttp.DummyCookieJar(),
        middlewares=[_without_phrase],
    )


async def _without_phrase(
    request: aiohttp.ClientRequest, send: aiohttp.ClientHandlerType
) -> aiohttp.ClientResponse:
    """The transport loses the whole reply if the words after its status are not UTF-8."""
    response = await send(request)
    response.reason = None
    return response


async def _read(response: httpx.Response) -> bytes:
    """Inflates the body itself, because httpx's decoders take no limit."""
    body = bytearray()
    async for chunk in response.aiter_raw():
        body += chunk
        if len(body) > MAX_REPLY_BYTES:
            return b""
    if response.headers.get("content-encoding", "").lower() != "gzip":
        return bytes(body)
    inflater = zlib.decompressobj(wbits=zlib.MAX_WBITS | 16)
    inflated = inflater.decompress(body, MAX_REPLY_BYTES)
    return inflated if inflater.eof else b""
