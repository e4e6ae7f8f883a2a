"""The form on a delivery's page that places or releases a legal hold."""

from starlette.responses import Response

from waybill.admin.console.filter_form import chosen_in
from waybill.admin.console.page_request import PageRequest
from waybill.admin.console.sessions import Notice
from waybill.admin.console.templating import delivery_link
from waybill.admin.operations.keep import keep


async def change(request: PageRequest) -> Response:
    actor, release = request.require_operator(), bool(request.param("release"))
    result = await keep(request.context, chosen_in(request), actor, request.param("reason"), release=release)
    done = Notice("good", "The legal hold is released." if release else "It is on legal hold.")
    if result.gone and not release:
        done = Notice("bad", "Its content has already gone, so there is nothing to hold.")
    elif result.erasures:
        done = Notice("good", "The legal hold is released, and the erasure that waited for it is done.")
    return request.redirect(delivery_link(request.param("id")), done)
