"""What a browser is shown. The pages need no script, and load nothing."""

import re
from base64 import b64encode
from hashlib import sha256
from pathlib import Path
from typing import Any, NamedTuple

from minijinja import Environment

from waybill.domain.hidden import TOKEN_FIELDS
from waybill.domain.spelling import fold
from waybill.producers.endpoint.charsets import Pairs
from waybill.producers.endpoint.problems import Problem

_FOLDER = Path(__file__).parent
_STYLE = (_FOLDER / "page.css").read_text("utf-8")
_STYLE_HASH = b64encode(sha256(_STYLE.encode()).digest()).decode()
_PAGES = Environment(templates={"page.html": (_FOLDER / "page.html").read_text("utf-8")})
_PHONE = re.compile(r"\+?\d[\d ().-]*")
_ONE_LINE = 60

HEADERS = (
    ("content-type", "text/html; charset=utf-8"),
    ("content-security-policy", f"default-src 'none'; style-src 'sha256-{_STYLE_HASH}'; img-src data:"),
    ("referrer-policy", "same-origin"),
)


class Typed(NamedTuple):
    """What is left of a refused form."""

    fields: Pairs
    whole: bool
    had_files: bool


def thanks_page(reference: str, phone: str) -> bytes:
    groups = [reference[start : start + 5] for start in range(0, 20, 5)] + [reference[20:]]
    return _render(phone, reference=groups)


def problem_page(problem: Problem, typed: Typed | None, phone: str) -> bytes:
    if typed is None:
        return _render(phone, detail=problem.detail)
    # This page is in UTF-8, whatever the form's was.
    boxes = [_box(name, value, problem) for name, value in typed.fields if fold(name) != "_charset"]
    return _render(
        phone, detail=problem.detail, posted=True, boxes=boxes, whole=typed.whole, files=typed.had_files
    )


def _box(name: str, value: str, problem: Problem) -> dict[str, Any]:
    label = "Your email address" if name == "_replyto" else re.sub(r"[\s_\[\]-]+", " ", name).strip()
    long = len(value) > _ONE_LINE or "\n" in value or "\r" in value or fold(name) == "message"
    steers = name in TOKEN_FIELDS or (name.startswith(("_", "csrf")) and name != "_replyto")
    return {
        "name": name,
        "value": value,
        "label": label[:1].upper() + label[1:],
        "kind": "hidden" if steers else "lines" if long else "line",
        "wrong": name.removesuffix("[]") == problem.field,
    }


def _render(phone: str, **context: Any) -> bytes:
    number = _PHONE.search(phone)
    dial = re.sub(r"[^+\d]", "", number[0]) if number else ""
    return _PAGES.render_template("page.html", style=_STYLE, phone=phone, dial=dial, **context).encode()
