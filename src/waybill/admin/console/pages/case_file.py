"""The buttons that download a case file. They post, so that no link puts a reading on someone's record."""

from starlette.responses import Response

from waybill.admin.case_file.download import case_file
from waybill.admin.console.filter_form import SavedSearch, chosen_in
from waybill.admin.console.page_request import PageRequest
from waybill.admin.selection import Selection
from waybill.audit import Filters


async def download(request: PageRequest) -> Response:
    actor = request.require_reader()
    return await case_file(request.context, chosen_in(request), actor)


async def access_request(request: PageRequest) -> Response:
    """For the address that was searched for."""
    actor = request.require_reader()
    address = request.session.load(request.param("search"), SavedSearch).words
    return await case_file(request.context, Selection(Filters(), address), actor)
