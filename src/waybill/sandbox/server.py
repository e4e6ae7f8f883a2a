"""The provider's API over HTTP, beside the control routes and the inbox."""

import asyncio
import errno
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from functools import partial
from urllib.parse import quote
from weakref import WeakSet

from aiohttp import web
from aiohttp.typedefs import Handler
from yarl import URL

from waybill.errors import WaybillError
from waybill.sandbox.account import Account
from waybill.sandbox.control import Control
from waybill.sandbox.inbox import Inbox
from waybill.sandbox.messages import Problem, Request
from waybill.sandbox.webhooks import Webhooks
from waybill.sandbox.wire import write_reply

MAX_REQUEST_BYTES = 64 * 1024 * 1024
_TOO_LARGE = Problem(413, "request_too_large", "A request may take 64 MB at most.")


@asynccontextmanager
async def serve(
    account: Account, host: str = "127.0.0.1", port: int = 0, *, webhooks: Webhooks | None = None
) -> AsyncIterator[str]:
    """Serves `account` and yields its base URL. Port 0 takes a free port."""
    webhooks = webhooks or Webhooks()
    runner = web.AppRunner(_application(account, webhooks), access_log=None, shutdown_timeout=0.05)
    await runner.setup()
    await webhooks.open()
    try:
        await _listen(runner, host, port)
        yield str(URL.build(scheme="http", host=host, port=runner.addresses[0][1]))
    finally:
        await runner.cleanup()
        await webhooks.close()


async def _listen(runner: web.AppRunner, host: str, port: int) -> None:
    try:
        await web.TCPSite(runner, host, port, backlog=1024).start()
    except OSError as error:
        cause = "the port is in use" if error.errno == errno.EADDRINUSE else error.strerror or error
        raise WaybillError(
            f"The sandbox cannot listen on {host}:{port}: {cause}. Choose another address with --listen."
        ) from None


def _application(account: Account, webhooks: Webhooks) -> web.Application:
    app = web.Application(client_max_size=MAX_REQUEST_BYTES)
    _end_requests_at_shutdown(app)
    app.router.add_get("/healthz", _healthy)
    app.add_subapp("/_sandbox/", Control(account, webhooks).application())
    app.add_routes(Inbox(account).routes())
    app.router.add_route("*", "/{path:.*}", partial(_provide, account, webhooks))
    return app


def _end_requests_at_shutdown(app: web.Application) -> None:
    """aiohttp loses track of a request whose client has gone, and would leave it running."""
    running: WeakSet[asyncio.Task[object]] = WeakSet()

    @web.middleware
    async def track(request: web.Request, handler: Handler) -> web.StreamResponse:
        if task := asyncio.current_task():
            running.add(task)
        return await handler(request)

    async def end(_: web.Application) -> None:
        tasks = [task for task in running if task.cancel()]
        await asyncio.gather(*tasks, return_exceptions=True)

    app.middlewares.append(track)
    app.on_shutdown.append(end)


async def _healthy(_: web.Request) -> web.Response:
    return web.json_response({"status": "ok"})


async def _provide(account: Account, webhooks: Webhooks, request: web.Request) -> web.StreamResponse:
    try:
        body = await request.read()
    except web.HTTPRequestEntityTooLarge:
        return await write_reply(request, _TOO_LARGE.reply(), None)
    except ConnectionError:
        # The client went away in mid-request, so there is nothing to accept and nobody to tell.
        return web.Response(status=400)
    headers = {name.decode("latin-1"): value.decode("latin-1") for name, value in request.raw_headers}
    path = quote(request.path, errors="surrogateescape")
    call = account.begin(Request(request.method, path, headers, body), time.time())
    try:
        if call.delay:
            await asyncio.sleep(call.delay)
    finally:
        # Even at shutdown: an unfinished call would leave its key "still running" for a day.
        reply = account.finish(call, time.time())
    await webhooks.follow(call.accepted)
    return await write_reply(request, reply, call.fault)
