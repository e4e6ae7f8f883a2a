"""The search box."""

from starlette.responses import Response

from waybill.admin.console.page_request import PageRequest
from waybill.admin.console.sessions import Notice
from waybill.admin.console.templating import delivery_link, link
from waybill.admin.contents import Sender
from waybill.audit import AmbiguousError


async def submit(request: PageRequest) -> Response:
    """Nothing that was typed goes into a URL, since it may be an address with a slip in it."""
    typed = request.param("q").strip()
    if "@" in typed:
        request.require_reader()
        return request.redirect(link("/deliveries", person=request.session.store(Sender(typed))))
    if not typed:
        return request.redirect("/deliveries")
    try:
        return request.redirect(delivery_link((await request.desk.audit.why(typed))["id"]))
    except AmbiguousError as error:
        several = Notice("info", "More than one form has that reference. Choose by the date.")
        return request.redirect(link("/deliveries", reference=error.reference), several)
