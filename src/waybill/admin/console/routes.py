"""Every address that the console answers."""

from functools import partial

from starlette.responses import Response
from starlette.routing import Route

from waybill.admin.console import acting, delivery, erasing, lists, overview, pausing
from waybill.admin.console.authentication import Authentication, Page
from waybill.admin.console.page_request import PageRequest
from waybill.admin.console.pages import asset
from waybill.audit import NotFoundError


def console_routes(authentication: Authentication) -> list[Route]:
    pages: list[tuple[str, str, Page]] = [
        ("POST", "/sign-out", authentication.sign_out),
        ("GET", "/", overview.show),
        ("POST", "/pause", pausing.pause),
        ("POST", "/resume", pausing.resume),
        ("POST", "/search", lists.search),
        *(("GET", f"/{tray}", partial(lists.show, tray)) for tray in lists.TRAYS),
        ("GET", "/export", lists.export),
        ("GET", "/report", lists.report),
        ("GET", "/deliveries/{id:path}", delivery.show),
        ("POST", "/content", delivery.read),
        ("POST", "/files", delivery.download),
        ("GET", "/email/{handle}", delivery.email),
        ("GET", "/revisions/{revision:path}", delivery.revision),
        ("POST", "/actions", acting.propose),
        ("GET", "/actions/{handle}", acting.show),
        ("POST", "/actions/{handle}", acting.confirm),
        ("POST", "/actions/{handle}/again", acting.revise),
        ("GET", "/erase", erasing.ask_whom),
        ("POST", "/erase", erasing.propose),
        ("GET", "/erase/{handle}", erasing.show),
        ("POST", "/erase/{handle}", erasing.confirm),
    ]
    return [
        Route("/assets/{name}", asset),
        Route("/sign-in", authentication.sign_in, methods=["GET", "POST"]),
        *(Route(path, authentication.before(page), methods=[method]) for method, path, page in pages),
    ]


async def no_such_page(_: PageRequest) -> Response:
    raise NotFoundError("There is no page at this address.")
