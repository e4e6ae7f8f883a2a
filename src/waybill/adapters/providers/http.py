"""One HTTP exchange: within a deadline, bounded in size, never redirected and never repeated."""

import asyncio
import zlib
from collections.abc import AsyncIterator, Mapping
from contextlib import aclosing
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple, Protocol

from waybill.adapters.providers.link import broken_link, upload_seconds
from waybill.domain.replies import Refusal

if TYPE_CHECKING:
    import httpx

MAX_REPLY_BYTES = 1024 * 1024

_CHUNK_BYTES = 256 * 1024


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


class _Upload:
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

    def free(self) -> None:
        """httpx leaves each request in a reference cycle, and the collector may be a minute away."""
        self._body = b""


class HttpTransport:
    """Each request's path is added to `url`. httpx's client is left out: it would add only what is not wanted
    here, such as cookies, and half as much time again."""

    def __init__(self, url: str, timeout_ms: int, ca_file: Path | None = None) -> None:
        # Slow to load, and a command that only reads a provider's settings needs no client.
        import httpx

        from waybill.adapters.http_client import proxy_for, transport_for

        self._url = url
        self._timeout_s = timeout_ms / 1000
        self._request = httpx.Request
        self._transport = transport_for(url, ca_file)
        self._proxied = proxy_for(url) is not None

    async def exchange(self, request: HttpRequest) -> HttpReply | Refusal:
        upload = _Upload(request.body)
        headers = {"user-agent": "waybill", "accept": "*/*", **request.headers, "accept-encoding": "gzip"}
        if request.body:
            headers["content-length"] = str(len(request.body))
        content = upload if request.body else None
        reply = None
        try:
            outgoing = self._request(
                request.method, self._url + request.path, headers=headers, content=content
            )
            async with (
                asyncio.timeout(self._timeout_s + upload_seconds(len(request.body))),
                aclosing(await self._transport.handle_async_request(outgoing)) as response,
            ):
                reply = HttpReply(response.status_code, dict(response.headers.items()), b"")
                return reply._replace(body=await _read(response))
        except Exception as error:  # the transport lets aiohttp's own errors through beside httpx's
            uploading = upload.began and not upload.whole
            proxied = self._proxied and not upload.began
            return reply or broken_link(error, in_doubt=upload.whole, uploading=uploading, proxied=proxied)
        finally:
            upload.free()

    async def aclose(self) -> None:
        await self._transport.aclose()


async def _read(response: "httpx.Response") -> bytes:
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
