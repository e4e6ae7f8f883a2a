"""Signing in and out, and the session and CSRF checks that every page passes first."""

import hmac
import re
from collections.abc import Awaitable, Callable

from starlette.datastructures import FormData
from starlette.requests import Request
from starlette.responses import RedirectResponse, Response

from waybill.admin.console.page_request import PageRequest
from waybill.admin.console.sessions import Session, Sessions, new_cookie
from waybill.admin.console.templating import HEADERS, render_page
from waybill.admin.context import AdminContext
from waybill.admin.permissions import TOKENS_UNREADABLE, ForbiddenError, status_of
from waybill.admin.status_poller import StatusPoller
from waybill.admin.tokens import Tokens
from waybill.errors import WaybillError

Page = Callable[[PageRequest], Awaitable[Response]]
Endpoint = Callable[[Request], Awaitable[Response]]

_OWN_PATH = re.compile(r"/(?![/\\])[!-~]*")
_STALE_FORM = "That form was out of date or came from another site, so nothing was done."


class Authentication:
    def __init__(self, context: AdminContext, poller: StatusPoller, tokens: Tokens) -> None:
        self._context = context
        self._poller = poller
        self._sessions = Sessions(tokens)

    def before(self, page: Page) -> Endpoint:
        async def endpoint(request: Request) -> Response:
            return _with_headers(await self._serve(request, page))

        return endpoint

    async def sign_in(self, request: Request) -> Response:
        return _with_headers(await self._sign_in(request))

    async def sign_out(self, request: PageRequest) -> Response:
        self._sessions.sign_out(_cookie(request.http))
        return _with_cookie(request.http, RedirectResponse("/sign-in", 303), new_cookie())

    async def _serve(self, request: Request, page: Page) -> Response:
        try:
            session, secret = self._session(request)
        except WaybillError:
            return _sign_in_page(request, 503, fault=TOKENS_UNREADABLE)
        if session is None:
            return self._require_sign_in(request)
        request.state.principal = session.principal
        signed_in = PageRequest(
            request, self._context, self._poller, session, await _form(request), _csrf(secret)
        )
        try:
            if request.method == "POST" and not _is_own_form(request, signed_in.form, secret):
                raise ForbiddenError(f"{_STALE_FORM} Go back, reload the page and try again.")
            return await page(signed_in)
        except WaybillError as error:
            return signed_in.render("error.html", status_of(error), code=status_of(error), detail=str(error))

    def _session(self, request: Request) -> tuple[Session | None, str]:
        """With the secret that its forms prove they know. A proxy may add a bearer token to every
        request, so that needs the proof as much as a cookie does."""
        request.state.by_cookie = request.state.principal is None
        if bearer := request.state.principal:
            return self._sessions.of_bearer(bearer), bearer.digest
        return self._sessions.of_cookie(_cookie(request)), _cookie(request)

    def _require_sign_in(self, request: Request) -> Response:
        if request.method == "POST":
            return _sign_in_page(request, 401, fault="Your sign-in has ended, so nothing was done.")
        target = request.scope["raw_path"].partition(b"?")[0] + b"?" + request.scope["query_string"]
        return _sign_in_page(request, 401, target.decode("latin-1").removesuffix("?"))

    async def _sign_in(self, request: Request) -> Response:
        if request.method != "POST":
            return _sign_in_page(request, 200)
        form = await _form(request)
        target = own_path(str(form.get("next", "")))
        if not _is_own_form(request, form, _cookie(request)):
            return _sign_in_page(request, 403, target, f"{_STALE_FORM} Allow cookies, and try again.")
        try:
            cookie = self._sessions.sign_in(str(form.get("token", "")))
        except WaybillError:
            return _sign_in_page(request, 503, fault=TOKENS_UNREADABLE)
        if cookie is None:
            return _sign_in_page(request, 401, target, "That token is not known. It may have been revoked.")
        self._sessions.sign_out(_cookie(request))
        return _with_cookie(request, RedirectResponse(target, 303), cookie)


def own_path(path: str) -> str:
    return path if _OWN_PATH.fullmatch(path) else "/"


def _sign_in_page(request: Request, status: int, target: str = "/", fault: str = "") -> Response:
    cookie = _cookie(request)
    fresh = "" if cookie else new_cookie()
    page = render_page("sign_in.html", status, csrf=_csrf(cookie or fresh), next=target, fault=fault)
    if status == 401:
        page.headers["www-authenticate"] = "Bearer"
    return _with_cookie(request, page, fresh) if fresh else page


async def _form(request: Request) -> FormData:
    return await request.form(max_files=0) if request.method == "POST" else FormData()


def _csrf(secret: str) -> str:
    return hmac.new(secret.encode(), b"form", "sha256").hexdigest()


def _is_own_form(request: Request, form: FormData, secret: str) -> bool:
    """A page on another port of this host can set cookies for it, but the browser says where it was."""
    proof = str(form.get("csrf", "")).encode(errors="replace")
    from_here = request.headers.get("sec-fetch-site", "same-origin") == "same-origin"
    return bool(secret) and from_here and hmac.compare_digest(proof, _csrf(secret).encode())


def _cookie_name(request: Request) -> str:
    """Browsers share cookies between ports, and two consoles on one host must not sign each other out."""
    return f"waybill_session_{request.scope['server'][1]}"


def _cookie(request: Request) -> str:
    return request.cookies.get(_cookie_name(request), "")


def _with_cookie(request: Request, response: Response, value: str) -> Response:
    # The listener itself speaks HTTP, so TLS shows only in what the browser or a proxy says.
    secure = any(
        request.headers.get(name, "").startswith("https") for name in ("origin", "x-forwarded-proto")
    )
    response.set_cookie(_cookie_name(request), value, httponly=True, samesite="lax", secure=secure)
    return response


def _with_headers(response: Response) -> Response:
    for name, value in HEADERS.items():
        response.headers.setdefault(name, value)
    return response
