"""Scripted and random faults, and the replies they make."""

import random
import time
from collections.abc import Iterable
from datetime import UTC, datetime
from email.utils import formatdate
from typing import Annotated, Literal

import msgspec
from msgspec.structs import replace

from waybill.domain.send_contract import HeaderName, Line
from waybill.sandbox.messages import Problem, Reply, Request
from waybill.sandbox.settings import Count, Seconds

Kind = Literal[
    "reply", "html", "redirect", "drop", "hang", "delay", "drip", "truncate", "huge", "miscount", "unreadable"
]
DateForm = Literal["imf", "rfc850", "asctime"]

_IN_PLACE_OF_THE_ACCOUNT = ("reply", "html", "redirect", "drop", "hang")
_NAMES = {
    401: "invalid_api_key",
    403: "suspended",
    409: "idempotency_conflict",
    422: "validation_error",
    429: "rate_limit_exceeded",
    503: "service_unavailable",
}
_WEEKDAYS = ("Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday", "Sunday")


class Fault(msgspec.Struct, frozen=True, forbid_unknown_fields=True, omit_defaults=True):
    """One way for a request to go wrong.

    `reply`, `html`, `redirect`, `drop` and `hang` keep the request from the account unless `accept`
    is set. The other kinds let the account handle it, and spoil or slow its reply.

    A fault applies to the next `times` matching requests (None: all of them) or, if it has a
    `chance`, to that share of matching requests for as long as it is scripted.
    """

    kind: Kind = "reply"
    status: Annotated[int, msgspec.Meta(ge=200, le=599)] | None = None
    name: str | None = None
    message: str = "A fault scripted in the sandbox."
    body: str | None = None
    headers: dict[HeaderName, Line] = {}
    retry_after: Annotated[int, msgspec.Meta(ge=-(10**10), le=10**10)] | Line | None = None
    date_form: DateForm | None = None
    location: Line = "/moved"
    accept: bool = False
    seconds: Seconds = 1.0
    size: Count = 64 * 1024 * 1024
    containing: str | None = None
    path: str | None = None
    times: Annotated[int, msgspec.Meta(ge=1)] | None = 1
    chance: Annotated[float, msgspec.Meta(ge=0, le=1)] | None = None

    def __post_init__(self) -> None:
        if self.date_form and not isinstance(self.retry_after, int):
            raise ValueError("`date_form` needs `retry_after` as a number of seconds")

    @property
    def reaches_account(self) -> bool:
        return self.accept or self.kind not in _IN_PLACE_OF_THE_ACCOUNT

    def matches(self, request: Request) -> bool:
        aimed = request.path == self.path if self.path else request.method == "POST"
        return aimed and (self.containing is None or self.containing.encode() in request.body)

    def spoil(self, reply: Reply, now: float) -> Reply:
        """What the client gets in place of the account's `reply`."""
        spoiled = self._spoiled(reply)
        if self.body is not None:
            spoiled = replace(spoiled, body=self.body.encode())
        headers = {name.lower(): value for name, value in self.headers.items()}
        if isinstance(self.retry_after, int) and self.date_form:
            headers["retry-after"] = http_date(int(now) + self.retry_after, self.date_form)
        elif self.retry_after is not None:
            headers["retry-after"] = str(self.retry_after)
        return spoiled.with_headers(headers)

    def _spoiled(self, reply: Reply) -> Reply:
        match self.kind:
            case "reply":
                status = self.status or 500
                return Problem(
                    status, self.name or _NAMES.get(status, "application_error"), self.message
                ).reply()
            case "html":
                return html_error(self.status or 502)
            case "redirect":
                return Reply(self.status or 307, {"location": self.location})
            case "drop" | "hang" | "drip" | "truncate" | "huge":
                return replace(reply, ending=self.kind)
            case "miscount":
                return _miscounted(reply)
            case "unreadable":
                return replace(reply, body=b"\xff\xfe{not json")
            case "delay":
                return reply


def html_error(status: int) -> Reply:
    page = f"<!DOCTYPE html><html><title>{status}</title><body><h1>Error {status}</h1></body></html>"
    return Reply(status, {"content-type": "text/html"}, page.encode())


def http_date(at: float, form: DateForm = "imf") -> str:
    if form == "asctime":
        return time.asctime(time.gmtime(at))
    imf = formatdate(at, usegmt=True)
    if form == "imf":
        return imf
    _, day, month, year, clock, _ = imf.split()
    return f"{_WEEKDAYS[datetime.fromtimestamp(at, UTC).weekday()]}, {day}-{month}-{year[2:]} {clock} GMT"


def _miscounted(reply: Reply) -> Reply:
    """Leaves out one id."""
    if reply.status >= 300:
        return reply
    answer = reply.json
    short = {**answer, "data": answer["data"][:-1]} if "data" in answer else {}
    return replace(reply, body=msgspec.json.encode(short))


class Script:
    """Faults in order. Each request takes the first that applies to it."""

    def __init__(self, chance: random.Random) -> None:
        self.faults: list[Fault] = []
        self._chance = chance

    def add(self, faults: Iterable[Fault]) -> None:
        self.faults.extend(faults)

    def take(self, request: Request) -> Fault | None:
        for index, fault in enumerate(self.faults):
            if not fault.matches(request):
                continue
            if fault.chance is not None:
                if self._chance.random() >= fault.chance:
                    continue
            elif fault.times == 1:
                del self.faults[index]
            elif fault.times is not None:
                self.faults[index] = replace(fault, times=fault.times - 1)
            return fault
        return None
