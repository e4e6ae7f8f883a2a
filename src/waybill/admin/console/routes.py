"""The console's URLs, and the page that answers each."""

from functools import partial

from starlette.responses import Response
from starlette.routing import Route

from waybill.admin.console.authentication import Authentication, Page
from waybill.admin.console.filter_form import LISTS
from waybill.admin.console.page_request import PageRequest
from waybill.admin.console.pages import (
    action,
    case_file,
    delivery,
    delivery_list,
    erase,
    legal_hold,
    overview,
    pause,
    report,
    search,
    suppressed,
    triage,
)
from waybill.admin.console.templating import asset
from waybill.audit import NotFoundError


def console_routes(authentication: Authentication) -> list[Route]:
    pages: list[tuple[str, str, Page]] = [
        ("POST", "/sign-out", authentication.sign_out),
        ("GET", "/", overview.show),
        ("POST", "/pause", pause.pause),
        ("POST", "/resume", pause.resume),
        ("POST", "/search", search.submit),
        *(("GET", f"/{name}", partial(delivery_list.show, name)) for name in LISTS),
        *(("GET", f"/triage/{name}", partial(triage.show, name)) for name in triage.TRIAGED),
        *(("POST", f"/triage/{name}", partial(triage.act, name)) for name in triage.TRIAGED),
        ("POST", "/case-file", case_file.download),
        ("POST", "/access-request", case_file.access_request),
        ("GET", "/export", delivery_list.export),
        ("GET", "/report", report.show),
        ("GET", "/deliveries/{id:path}", delivery.show),
        ("POST", "/content", delivery.read),
        ("POST", "/files", delivery.download),
        ("GET", "/email/{handle}", delivery.email),
        ("GET", "/revisions/{revision:path}", delivery.revision),
        ("POST", "/actions", action.preview),
        ("GET", "/actions/{handle}", action.show),
        ("POST", "/actions/{handle}", action.confirm),
        ("POST", "/actions/{handle}/again", action.preview_again),
        ("GET", "/suppressed", suppressed.show),
        ("POST", "/suppressed", suppressed.lift),
        ("POST", "/holds", legal_hold.change),
        ("GET", "/receipts/{id}", erase.receipt),
        ("GET", "/erase", erase.form),
        ("POST", "/erase", erase.preview),
        ("GET", "/erase/{handle}", erase.show),
        ("POST", "/erase/{handle}", erase.confirm),
    ]
    return [
        Route("/assets/{name}", asset),
        Route("/sign-in", authentication.sign_in, methods=["GET", "POST"]),
        *(Route(path, authentication.before(page), methods=[method]) for method, path, page in pages),
    ]


async def no_such_page(_: PageRequest) -> Response:
    raise NotFoundError("There is no page at this address.")
