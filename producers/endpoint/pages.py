"""What a browser is shown. The pages need no script, and load nothing."""

import re
from base64 import b64encode
from hashlib import sha256
from pathlib import Path
from typing import Any, NamedTuple

from minijinja import Environment

from waybill.domain.hidden import HIDDEN
from waybill.domain.nesting import ADDRESS_FIELDS, NAME_FIELDS, unwrapped
from waybill.domain.spelling import fold
from waybill.producers.endpoint.charsets import MARK, UNDECODABLE, Pairs, without_references
from waybill.producers.endpoint.problems import UNCONFIRMED, Problem

RESENT = "again"
"""The query of a form that is sent from the error page."""

_FOLDER = Path(__file__).parent
_STYLE = (_FOLDER / "page.css").read_text("utf-8")
_STYLE_HASH = b64encode(sha256(_STYLE.encode()).digest()).decode()
_PAGES = Environment(templates={path.name: path.read_text("utf-8") for path in _FOLDER.glob("*.html")})
_PHONE = re.compile(r"\+?\d[\d ().-]*")
_ONE_LINE = 60
_SHORT_ANSWERS = (*ADDRESS_FIELDS, *NAME_FIELDS, "firstname", "lastname", "phone", "telephone")
_PROSE = re.compile(r"(?:message|comments?|description|details|body|notes?|help|problem|issue)\??$")

_POLICY = f"default-src 'none'; style-src 'sha256-{_STYLE_HASH}'; img-src data:"
_HTML = ("content-type", "text/html; charset=utf-8")

HEADERS = (_HTML, ("content-security-policy", _POLICY), ("referrer-policy", "same-origin"))
ACK_HEADERS = (
    _HTML,
    ("content-security-policy", f"{_POLICY}; form-action 'self'; frame-ancestors 'none'"),
    ("referrer-policy", "no-referrer"),  # its address is the token
)


class Thanks(NamedTuple):
    id: str
    reference: str
    urgent: bool
    onward: str  # where `_next` leads


class Typed(NamedTuple):
    """What is left of a refused form."""

    fields: Pairs
    whole: bool
    had_files: bool
    urgent: bool = False
    category_field: str = ""


NOTHING_TYPED = Typed([], whole=False, had_files=False)


def thanks_page(thanks: Thanks, phone: str, not_received: tuple[str, ...] = ()) -> bytes:
    groups = [thanks.reference[:4], thanks.reference[4:]]
    return _render(phone, **thanks._asdict(), groups=groups, not_received=not_received)


def problem_page(problem: Problem, typed: Typed | None, phone: str) -> bytes:
    if typed is None:
        return _render(phone, detail=problem.advice)
    return _render(
        phone,
        detail=problem.advice,
        posted=True,
        in_doubt=problem.code == UNCONFIRMED,
        urgent=typed.urgent,
        boxes=_boxes(typed, problem),
        whole=typed.whole,
        files=typed.had_files,
        resent=RESENT,
    )


def ack_page(reference: str, action: str, outcome: str, may_disown: bool) -> bytes:
    return _ack(reference=reference, action=str(action), outcome=outcome, may_disown=may_disown)


def ack_refusal(problem: Problem) -> bytes:
    return _ack(detail=problem.detail)


def _ack(**context: Any) -> bytes:
    return _PAGES.render_template("ack.html", style=_STYLE, **context).encode()


def _boxes(typed: Typed, problem: Problem) -> list[dict[str, Any]]:
    """A post does not say which fields were hidden, or chosen from a list. So only what is plainly the
    visitor's own writing gets a box, and the rest goes again as it came."""
    plain_names = unwrapped([name for name, _ in typed.fields])
    boxes = []
    for name, sent in typed.fields:
        value = without_references(sent) if problem.code == UNDECODABLE else sent
        plain = plain_names.get(fold(name), fold(name))
        wrong = name.removesuffix("[]") == problem.field or MARK in value
        fixed = plain in HIDDEN or fold(typed.category_field) in (plain, fold(name))
        kind = _kind(plain, value, wrong) if wrong or not fixed else "hidden"
        if plain != "_charset":  # this page is in UTF-8, whatever the form's was
            boxes.append({"name": name, "value": value, "label": _label(name), "kind": kind, "wrong": wrong})
    return boxes


def _kind(name: str, value: str, wrong: bool) -> str:
    long = len(value) > _ONE_LINE
    prose = _PROSE.search(name) and (name == "message" or not value or value.count(" ") > 2)  # not a choice
    if "\n" in value or "\r" in value or prose or (long and (wrong or value.count(" ") > 12)):
        return "lines"
    return "line" if wrong or name in _SHORT_ANSWERS else "hidden"


def _label(name: str) -> str:
    inner = re.sub(r".*\[(?=[^\]])", "", name)
    label = "Your email address" if name == "_replyto" else re.sub(r"[\s_\[\]-]+", " ", inner).strip()
    return label[:1].upper() + label[1:]


def _render(phone: str, **context: Any) -> bytes:
    number = _PHONE.search(phone)
    dial = re.sub(r"[^+\d]", "", number[0]) if number else ""
    return _PAGES.render_template("page.html", style=_STYLE, phone=phone, dial=dial, **context).encode()
