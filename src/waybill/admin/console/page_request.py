"""One request from someone who is signed in."""

from dataclasses import dataclass
from typing import Any
from zoneinfo import ZoneInfo

from starlette.datastructures import FormData
from starlette.requests import Request
from starlette.responses import RedirectResponse, Response

from waybill.admin.access import actor_of
from waybill.admin.console.pages import render
from waybill.admin.console.sessions import Notice, Session
from waybill.admin.desk import Desk
from waybill.admin.status_poller import StatusPoller
from waybill.audit import Filters
from waybill.audit.filters import zone_of
from waybill.errors import SettingsError

_ZONE_COOKIE = "waybill_zone"  # set by console.js


@dataclass
class PageRequest:
    request: Request
    desk: Desk
    watch: StatusPoller
    session: Session
    form: FormData
    csrf: str

    @property
    def zone(self) -> ZoneInfo:
        """The browser's own, or without JavaScript the office's."""
        try:
            return zone_of(Filters(zone=self.request.cookies[_ZONE_COOKIE]))
        except (KeyError, SettingsError):
            return ZoneInfo(self.desk.settings.office.timezone)

    @property
    def may_act(self) -> bool:
        return self.session.principal.role == "operator"

    def operator(self) -> str:
        """The actor. Raises `ForbiddenError` for a viewer."""
        return actor_of(self.request, acting=True)

    def given(self, name: str) -> str:
        """From the path, or else the form of a POST or the query of a GET."""
        values = self.form if self.request.method == "POST" else self.request.query_params
        return str(self.request.path_params.get(name) or values.get(name, ""))

    def page(self, template: str, http_status: int = 200, **context: Any) -> Response:
        notice = None
        if "x-waybill-refresh" not in self.request.headers:  # a page that updates itself shows no new notice
            notice, self.session.notice = self.session.notice, None
        frame = {
            "who": self.session.principal.name,
            "role": self.session.principal.role,
            "may_act": self.may_act,
            "by_cookie": self.request.state.by_cookie,
            "csrf": self.csrf,
            "zone": self.zone.key,
            "reloadable": self.request.method == "GET",
            "notice": notice and notice._asdict(),
            "standing": self.watch.latest,
        }
        return render(template, http_status, **frame, **context)

    def go_to(self, path: str, notice: Notice | None = None) -> Response:
        self.session.notice = notice
        return RedirectResponse(path, 303)
