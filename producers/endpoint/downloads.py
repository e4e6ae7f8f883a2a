"""Serves the files that mail links to. A link works until retention or an erasure deletes or revokes it."""

import asyncio
import re
from contextlib import suppress
from typing import Any, Protocol

import structlog
from granian.rsgi import RSGIProtocolClosed

from waybill.domain.attaching import download_headers
from waybill.domain.content import File
from waybill.domain.links import is_probe, read_file_token
from waybill.errors import UnavailableError
from waybill.ports import Log
from waybill.producers.endpoint.exchange import Exchange
from waybill.producers.endpoint.fresh_control import FreshControl
from waybill.producers.endpoint.problems import Problem

PART_BYTES = 512 * 1024
MAX_DOWNLOADS = 32
"""At once. Each holds a few parts in memory."""

_STALLED_S = 120
_RANGE = re.compile(r"bytes=(\d{0,18})-(\d{0,18})", re.ASCII)

logger = structlog.get_logger()


class PartSource(Protocol):
    async def read_part(self, sha256: str, start: int, length: int) -> bytes: ...


class Downloads:
    def __init__(self, log: Log, store: PartSource) -> None:
        self._control = FreshControl(log)
        self._store = store
        self._serving = 0

    async def serve(self, exchange: Exchange, token: str) -> None:
        try:
            control_state = await self._control.state()
            if is_probe(control_state.signing_keys, token):
                return exchange.answer(204, ())
            link = read_file_token(control_state.signing_keys, token)
            if link is None:
                raise Problem(404, "This link is not valid. Check that all of it was copied from the email.")
            if (
                link.delivery_id in control_state.revoked_links
                or link.delivery_id in control_state.expired_file_links
            ):
                raise _gone()
            await self._send(exchange, link.file)
        except FileNotFoundError:
            raise _gone() from None
        except UnavailableError as error:
            logger.warning("download_put_off", cause=str(error))
            raise _busy() from None

    async def _send(self, exchange: Exchange, file: File) -> None:
        if self._serving >= MAX_DOWNLOADS:
            raise _busy()
        wanted = _range(exchange.header("range", ""), file.size)
        span = wanted or range(file.size)
        headers = [*download_headers(file), ("accept-ranges", "bytes"), ("content-length", str(len(span)))]
        if wanted:
            headers.append(("content-range", f"bytes {span[0]}-{span[-1]}/{file.size}"))
        status = 206 if wanted else 200
        self._serving += 1
        try:
            first = await self._part(file, span)  # while the answer can still say that it is gone
            if exchange.scope.method == "HEAD":
                exchange.answer(status, headers)
            else:
                await self._stream(exchange.stream(status, headers), file, span, first)
        finally:
            self._serving -= 1

    async def _stream(self, writer: Any, file: File, span: range, part: bytes) -> None:
        """An answer that stops short of its stated length shows in the browser as a failed download."""
        try:
            with suppress(RSGIProtocolClosed, TimeoutError):  # the reader has left, or stopped reading
                while part:
                    async with asyncio.timeout(_STALLED_S):
                        await writer.write_bytes(part)
                    span = span[len(part) :]
                    part = await self._part(file, span)
        except (FileNotFoundError, UnavailableError) as error:
            logger.warning("download_cut_short", cause=str(error))
        if span:
            writer.abort()

    async def _part(self, file: File, span: range) -> bytes:
        if not span:
            return b""
        return await self._store.read_part(file.sha256, span.start, min(len(span), PART_BYTES))


def _range(header: str, size: int) -> range | None:
    """One range, which is all that a player or a resumed download asks for. Anything else gets the whole."""
    found = _RANGE.fullmatch(header)
    if found is None or not any(found.groups()):
        return None
    first, last = found.groups()
    if not first:
        span = range(max(size - int(last), 0), size)
    else:
        span = range(int(first), min(int(last) + 1, size) if last else size)
    if not span:
        raise Problem(416, "The file has no such part.", headers=[("content-range", f"bytes */{size}")])
    return span


def _gone() -> Problem:
    return Problem(410, "This file is no longer kept. Its form has expired, or was erased.")


def _busy() -> Problem:
    return Problem(
        503, "The file cannot be fetched just now. Try again in a moment.", headers=[("retry-after", "5")]
    )
