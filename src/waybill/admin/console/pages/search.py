"""The search box. What was typed stays in the session, and only a handle for it goes into a URL."""

from starlette.responses import Response

from waybill.admin.console.filter_form import SavedSearch
from waybill.admin.console.page_request import PageRequest
from waybill.admin.console.templating import delivery_link, link
from waybill.admin.search import record_search
from waybill.audit import NotFoundError
from waybill.errors import SettingsError


async def submit(request: PageRequest) -> Response:
    """A whole id or reference leads straight to its form, even if its content has gone."""
    typed = request.param("q").strip()
    named = (await request.context.audit.named([typed], several=True)).get(typed, []) if typed else []
    if len(named) == 1:
        return request.redirect(delivery_link(named[0]))
    if named:
        reference = (await request.context.audit.delivery(named[0]))["reference"]
        return request.redirect(link("/deliveries", reference=reference))
    if not request.session.principal.may_read_content:
        raise NotFoundError("No form has that id or reference. Your role cannot search what visitors wrote.")
    try:
        await record_search(request.context, typed, request.require_reader())
    except SettingsError as error:
        return request.render("search_help.html", 400, fault=str(error), words=typed)
    return request.redirect(link("/deliveries", search=request.session.store(SavedSearch(typed))))
