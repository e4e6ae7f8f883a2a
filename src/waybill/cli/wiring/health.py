"""`/healthz` and `/readyz` for a role that has no listener of its own."""

from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager

from waybill.config.values import split_listen
from waybill.errors import SettingsError


@asynccontextmanager
async def health_listener(listen: str, problems: Callable[[], Awaitable[list[str]]]) -> AsyncIterator[None]:
    if not listen:
        yield
        return
    try:
        split_listen(listen)
    except ValueError as error:
        raise SettingsError(f"--health: {error}.") from None

    from starlette.applications import Starlette
    from starlette.requests import Request
    from starlette.responses import JSONResponse
    from starlette.routing import Route

    from waybill.adapters.server import serving

    async def alive(_: Request) -> JSONResponse:
        return JSONResponse({"alive": True})

    async def ready(_: Request) -> JSONResponse:
        found = await problems()
        return JSONResponse({"ready": not found, "problems": found}, 503 if found else 200)

    async with serving(
        Starlette(routes=[Route("/healthz", alive), Route("/readyz", ready)]), listen, "--health"
    ):
        yield
