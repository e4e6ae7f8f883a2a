"""The admin listener: health checks, the API, the metrics and the console."""

from importlib.metadata import version

from fastapi import FastAPI, Request
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse, Response
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4
from starlette.exceptions import HTTPException
from starlette.types import ASGIApp

from waybill.admin.api import api
from waybill.admin.console.authentication import Authentication
from waybill.admin.console.routes import console_routes, no_such_page
from waybill.admin.context import AdminContext
from waybill.admin.email_look_up import add_email_look_up
from waybill.admin.metrics import exposition
from waybill.admin.permissions import Gate, problem, status_of
from waybill.admin.status_poller import StatusPoller
from waybill.admin.tokens import Tokens
from waybill.errors import DeniedError, WaybillError


def admin_app(context: AdminContext, poller: StatusPoller, tokens: Tokens) -> ASGIApp:
    app = FastAPI(
        title="Waybill",
        version=version("waybill-delivery"),
        openapi_url="/api/openapi.json",
        docs_url=None,  # its page loads scripts from a CDN
        redoc_url=None,
    )
    app.include_router(api(context, poller))
    authentication = Authentication(context, poller, tokens)
    app.router.routes.extend(console_routes(authentication))
    add_email_look_up(app, context)
    _add_health(app, context, poller)
    _add_errors(app, authentication)

    @app.get("/metrics")
    async def metrics() -> Response:
        """Prometheus gauges."""
        return Response(exposition(await poller.status()), media_type=CONTENT_TYPE_PLAIN_0_0_4)

    return Gate(app, tokens)


def _add_health(app: FastAPI, context: AdminContext, poller: StatusPoller) -> None:
    @app.get("/healthz")
    async def alive() -> Response:
        """Needs no token."""
        return JSONResponse({"alive": True})

    @app.get("/readyz")
    async def ready() -> Response:
        """503 while Kafka or ClickHouse cannot be used, or a job keeps failing. `status` has the detail."""
        alerts = poller.latest.alerts if poller.latest else []
        problems = [
            f"The {alert.subject} job keeps failing." for alert in alerts if alert.alert == "admin_fault"
        ]
        for part, check in (
            ("Kafka", context.control_state),
            ("ClickHouse", lambda: context.store.rows("lookup", "SELECT 1")),
        ):
            try:
                await check()
            except DeniedError as error:  # it names a right, and no address or secret
                problems.append(str(error))
            except WaybillError:
                problems.append(f"{part} does not answer.")
        return JSONResponse({"ready": not problems, "problems": problems}, 503 if problems else 200)


def _add_errors(app: FastAPI, authentication: Authentication) -> None:
    @app.exception_handler(WaybillError)
    async def expected(_: Request, error: WaybillError) -> Response:
        return problem(status_of(error), str(error))

    @app.exception_handler(HTTPException)
    async def unrouted(request: Request, error: HTTPException) -> Response:
        if request.method == "GET" and "text/html" in request.headers.get("accept", ""):
            return await authentication.before(no_such_page)(request)
        return problem(error.status_code, error.detail)

    @app.exception_handler(RequestValidationError)
    async def malformed(_: Request, error: RequestValidationError) -> Response:
        faults = (f"{'.'.join(map(str, fault['loc']))}: {fault['msg']}" for fault in error.errors()[:5])
        return problem(400, "; ".join(faults).encode(errors="replace").decode())
