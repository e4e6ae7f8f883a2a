"""Renders the HTML templates and serves the static files. It has the filters that templates use."""

import math
from datetime import datetime
from hashlib import sha256
from pathlib import Path
from typing import Any
from urllib.parse import quote, urlencode
from zoneinfo import ZoneInfo

import msgspec
from minijinja import Environment, load_from_path, pass_state
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import HTMLResponse, Response

from waybill.admin.console.why_listed import why_listed
from waybill.admin.operations.plans import OPERATIONS
from waybill.audit.wording import in_words, length, percent, wall_clock
from waybill.domain.content import File
from waybill.domain.file_types import is_executable
from waybill.domain.hazards import kinds

HEADERS = {
    "content-security-policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; "
        "frame-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
    ),
    "cache-control": "no-store",
    "referrer-policy": "same-origin",
    "x-content-type-options": "nosniff",
}

_FOLDER = Path(__file__).parent
_MEDIA_TYPES = {"console.css": "text/css", "console.js": "text/javascript", "mark.svg": "image/svg+xml"}
_ASSETS = {name: (_FOLDER / "assets" / name).read_bytes() for name in _MEDIA_TYPES}
_ASSETS_VERSION = sha256(b"".join(_ASSETS.values())).hexdigest()[:10]
_WORDS = {
    verb: {name: getattr(operation, name) for name in ("label", "question", "effect", "done", "risky")}
    for verb, operation in OPERATIONS.items()
}


def render_page(template: str, http_status: int, **context: Any) -> Response:
    page = _PAGES.render_template(template, **msgspec.to_builtins(context))
    return HTMLResponse(page, http_status)


async def asset(request: Request) -> Response:
    if (name := request.path_params["name"]) not in _ASSETS:
        raise HTTPException(404)
    headers = HEADERS | {"cache-control": "max-age=31536000, immutable"}
    return Response(_ASSETS[name], headers=headers, media_type=_MEDIA_TYPES[name])


def link(path: str, *queries: dict[str, str], **more: str) -> str:
    """Later values replace earlier ones, and empty ones are left out."""
    merged = {name: value for query in (*queries, more) for name, value in query.items()}
    query = urlencode({name: value for name, value in merged.items() if value})
    return f"{path}?{query}" if query else path


def delivery_link(delivery_id: str) -> str:
    return f"/deliveries/{quote(delivery_id, safe='')}"


@pass_state
def _local(state: Any, at: str, pattern: str = "") -> str:
    """Without a pattern, it says only as much of the date as differs from today's."""
    zone = ZoneInfo(state.lookup("zone"))
    moment, today = datetime.fromisoformat(at).astimezone(zone), datetime.now(zone).date()
    if not pattern:
        year = "" if moment.year == today.year else " %Y"
        pattern = "%H:%M:%S" if moment.date() == today else f"%e %b{year}, %H:%M"
    return _written(moment, pattern)


def seconds_between(start: str, end: str) -> float:
    return max((datetime.fromisoformat(end) - datetime.fromisoformat(start)).total_seconds(), 0)


def _written(moment: datetime, pattern: str) -> str:
    return " ".join(moment.strftime(pattern).split())  # %e pads with a space


_PAGES = Environment(
    loader=load_from_path(_FOLDER / "templates"),
    globals={"link": link, "percent": percent, "assets_version": _ASSETS_VERSION, "operations": _WORDS},
    trim_blocks=True,
    lstrip_blocks=True,
    debug=False,  # its errors would quote the values on the page
)
_PAGES.add_filter("local", _local)
_PAGES.add_filter("day", lambda day, pattern: _written(datetime.fromisoformat(day), pattern))
_PAGES.add_filter("delivery_link", delivery_link)
_PAGES.add_filter("why_listed", why_listed)
_PAGES.add_filter("is_program", lambda file: is_executable(File(**file)))
_PAGES.add_filter("in_words", in_words)
_PAGES.add_filter("hazard_in_words", kinds.in_words)
_PAGES.add_filter("wall_clock", wall_clock)
_PAGES.add_filter("seconds_until", seconds_between)
_PAGES.add_filter("lasting", lambda seconds: length(seconds * 1_000))
_PAGES.add_filter("age", lambda seconds: length(math.ceil(seconds) * 1_000) if seconds else "–")
_PAGES.add_filter("figure", lambda number: "–" if number is None else f"{round(number, 1):,.10g}")
_PAGES.add_filter("label", lambda name: name[:1].upper() + name[1:].replace("_", " "))
