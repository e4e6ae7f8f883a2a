"""Puts a reply on a real connection, or fails to in the way that a fault asks for."""

import asyncio
from contextlib import suppress

from aiohttp import web

from waybill.sandbox.faults import Fault
from waybill.sandbox.messages import Reply

_PADDING = b" " * 65_536


async def write_reply(request: web.Request, reply: Reply, fault: Fault | None) -> web.StreamResponse:
    if fault is None or reply.ending == "whole":
        return web.Response(status=reply.status, headers=reply.headers, body=reply.body)
    response = web.StreamResponse(status=reply.status, headers=reply.headers)
    # A client is right to give up on these replies halfway.
    with suppress(ConnectionError):
        await _misbehave(request, response, reply, fault)
    return response


async def _misbehave(request: web.Request, response: web.StreamResponse, reply: Reply, fault: Fault) -> None:
    match reply.ending:
        case "drop":
            if request.transport:
                request.transport.abort()
        case "hang":
            while request.transport and not request.transport.is_closing():
                await asyncio.sleep(0.1)
        case "truncate":
            response.content_length = max(len(reply.body), 1)
            await response.prepare(request)
            await response.write(reply.body[: len(reply.body) // 2])
            if request.transport:
                request.transport.close()
        case "drip":
            response.content_length = len(reply.body)
            await response.prepare(request)
            for index in range(len(reply.body)):
                await asyncio.sleep(fault.seconds)
                await response.write(reply.body[index : index + 1])
        case "huge":
            # Chunked, so the client cannot learn the size from a header.
            await response.prepare(request)
            await response.write(reply.body)
            for sent in range(len(reply.body), fault.size, len(_PADDING)):
                await response.write(_PADDING[: fault.size - sent])
