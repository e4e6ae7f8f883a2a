"""What every request to the admin listener passes first, and how errors are answered."""

from http import HTTPStatus
from typing import Annotated
from urllib.parse import unquote

import structlog
from fastapi import Depends
from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.types import ASGIApp, Receive, Scope, Send

from waybill.admin.tokens import Principal, Tokens
from waybill.audit import NotFoundError
from waybill.errors import ChangedError, SettingsError, UnavailableError, WaybillError

MAX_BODY_BYTES = 2 * 1024 * 1024
TOKENS_UNREADABLE = "The named tokens cannot be read. Run `waybill token list` to see why."
_BY_BEARER_ONLY = ("/api", "/metrics")

logger = structlog.get_logger()


class ForbiddenError(WaybillError):
    """The token's role does not allow it."""


def status_of(error: WaybillError) -> int:
    kinds = {
        ForbiddenError: 403,
        NotFoundError: 404,
        ChangedError: 409,
        SettingsError: 400,
        UnavailableError: 503,
    }
    return next((status for kind, status in kinds.items() if isinstance(error, kind)), 422)


def problem(status: int, detail: str) -> Response:
    return JSONResponse(
        {"type": "about:blank", "title": HTTPStatus(status).phrase, "status": status, "detail": detail},
        status,
        {"WWW-Authenticate": "Bearer"} if status == 401 else None,
        "application/problem+json",
    )


def actor_of(request: Request, *, acting: bool) -> str:
    """Who is acting or, if not `acting`, reading or searching content. It raises if their role may not.

    That is the token's name and, if a command passed it on, the user who ran the command.
    """
    principal: Principal = request.state.principal
    if acting and not principal.may_act:
        raise ForbiddenError(f"The token {principal.name} may look but not act. Use an operator's token.")
    if not principal.may_read_content:
        raise ForbiddenError(
            f"The token {principal.name} may see the audit, but not read or search what visitors wrote. "
            "Use a viewer's token."
        )
    user = "".join(filter(str.isprintable, unquote(request.headers.get("x-waybill-user", ""))))[:64]
    return f"{principal.name} ({user})" if user else principal.name


class Gate:
    """Puts a bearer token's owner in `request.state.principal`, before any body is read."""

    def __init__(self, app: ASGIApp, tokens: Tokens) -> None:
        self._app = app
        self._tokens = tokens

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        scope["state"] = {}
        try:
            await (self._refusal(Request(scope)) or self._app)(scope, receive, send)
        except Exception as error:
            # Its text could quote content. Raising again cuts off a reply that has begun.
            logger.error("request_failed", error=type(error).__name__, at=_origin(error))
            raise RuntimeError("the request failed") from None

    def _refusal(self, request: Request) -> Response | None:
        scheme, _, token = request.headers.get("authorization", "").partition(" ")
        try:
            request.state.principal = self._tokens.identify(token) if scheme.lower() == "bearer" else None
        except WaybillError:
            return problem(503, TOKENS_UNREADABLE)
        if request.state.principal is None and request.scope["path"].startswith(_BY_BEARER_ONLY):
            return problem(
                401, "Send `Authorization: Bearer TOKEN`. The main token is in data_dir/admin-token."
            )
        if "transfer-encoding" in request.headers:
            return problem(411, "Send the body with a Content-Length.")
        if int(request.headers.get("content-length", 0)) > MAX_BODY_BYTES:
            return problem(413, "The request is over 2 MiB. Use filters in place of a long list of ids.")
        return None


def _origin(error: BaseException) -> str:
    trace = error.__traceback__
    while trace and trace.tb_next:
        trace = trace.tb_next
    return f"{trace.tb_frame.f_code.co_filename}:{trace.tb_lineno}" if trace else ""


def _operator(request: Request) -> str:
    return actor_of(request, acting=True)


def _viewer(request: Request) -> str:
    return actor_of(request, acting=False)


Operator = Annotated[str, Depends(_operator)]
Viewer = Annotated[str, Depends(_viewer)]
