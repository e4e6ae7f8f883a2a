"""A signed-in user's request: its parameters, its session, and the ways to answer it."""

from dataclasses import dataclass
from typing import Any
from zoneinfo import ZoneInfo

from starlette.datastructures import FormData
from starlette.requests import Request
from starlette.responses import RedirectResponse, Response

from waybill.admin.console.sessions import Notice, Session
from waybill.admin.console.templating import render_page
from waybill.admin.context import AdminContext
from waybill.admin.permissions import actor_of
from waybill.admin.status_poller import StatusPoller
from waybill.audit import Filters
from waybill.audit.filters import zone_of
from waybill.errors import SettingsError

_ZONE_COOKIE = "waybill_zone"  # set by console.js


@dataclass
class PageRequest:
    http: Request
    context: AdminContext
    poller: StatusPoller
    session: Session
    form: FormData
    csrf: str

    @property
    def zone(self) -> ZoneInfo:
        """The browser's own, or without JavaScript the office's."""
        try:
            return zone_of(Filters(zone=self.http.cookies[_ZONE_COOKIE]))
        except (KeyError, SettingsError):
            return ZoneInfo(self.context.settings.office.timezone)

    def require_operator(self) -> str:
        """The actor. Raises `ForbiddenError` for a viewer."""
        return actor_of(self.http, acting=True)

    def require_reader(self) -> str:
        """The actor. Raises `ForbiddenError` for an auditor, who may not read or search content."""
        return actor_of(self.http, acting=False)

    def param(self, name: str) -> str:
        """From the path, or else the form of a POST or the query of a GET."""
        values = self.form if self.http.method == "POST" else self.http.query_params
        return str(self.http.path_params.get(name) or values.get(name, ""))

    def render(self, template: str, http_status: int = 200, **shown: Any) -> Response:
        notice = None
        if "x-waybill-refresh" not in self.http.headers:  # a page that updates itself shows no new notice
            notice, self.session.notice = self.session.notice, None
        layout = {
            "who": self.session.principal.name,
            "role": self.session.principal.role,
            "may_act": self.session.principal.may_act,
            "may_read": self.session.principal.may_read_content,
            "by_cookie": self.http.state.by_cookie,
            "csrf": self.csrf,
            "zone": self.zone.key,
            "reloadable": self.http.method == "GET",
            "notice": notice and notice._asdict(),
            "site_status": self.poller.latest,
        }
        return render_page(template, http_status, **layout, **shown)

    def redirect(self, path: str, notice: Notice | None = None) -> Response:
        self.session.notice = notice
        return RedirectResponse(path, 303)
