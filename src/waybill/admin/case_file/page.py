"""The case file's printable page. It runs no script and loads nothing."""

from functools import partial
from pathlib import Path
from typing import Any
from zoneinfo import ZoneInfo

import msgspec
from minijinja import Environment, load_from_path

from waybill.admin.case_file.case import office_time

POLICY = (
    '<meta charset="utf-8"><meta http-equiv="Content-Security-Policy" content="default-src \'none\'; '
    "style-src 'unsafe-inline'; img-src data:; form-action 'none'; base-uri 'none'\">"
)


def page_name(number: int) -> str:
    return "index.html" if number == 1 else f"index-{number}.html"


def render(office: ZoneInfo, **context: Any) -> bytes:
    templates = Environment(
        loader=load_from_path(Path(__file__).parent),
        filters={"office": partial(office_time, office=office), "page_name": page_name},
        trim_blocks=True,
        lstrip_blocks=True,
        debug=False,  # its errors would quote the values on the page
    )
    return templates.render_template("page.html", policy=POLICY, **msgspec.to_builtins(context)).encode()
