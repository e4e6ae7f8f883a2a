"""Telling a browser from a script, and which sites each may come from and go to."""

from collections.abc import Collection
from contextlib import suppress
from functools import lru_cache
from urllib.parse import quote, urljoin, urlsplit

from waybill.domain.origins import needs_page, origin_of
from waybill.producers.endpoint.exchange import Exchange
from waybill.producers.endpoint.problems import Headers

REFERENCE_HEADER = "waybill-reference"

_MAX_URL_LENGTH = 2_000


def is_browser(exchange: Exchange) -> bool:
    return _prefers_html(exchange.header("accept") or "")


def is_script_in_page(exchange: Exchange) -> bool:
    return bool(exchange.header("sec-fetch-mode", "navigate") != "navigate")


@lru_cache(maxsize=64)
def _prefers_html(accept: str) -> bool:
    """A tie goes to JSON, as does `*/*`: only a client that will show a page asks for one ahead of it."""
    weights: dict[str, float] = {}
    for item in accept.lower().replace(" ", "").split(","):
        with suppress(ValueError):
            weights[item.partition(";")[0]] = float(item.partition(";q=")[2] or 1)
    json = max(weights.get("application/json", 0), weights.get("application/problem+json", 0))
    return weights.get("text/html", 0) > json


def cors_headers(exchange: Exchange, origin: str, allowed: Collection[str]) -> Headers:
    """None if a script on that origin may not post. Intake has no cookies, so by default any may."""
    if allowed and not _is_ours(exchange, origin, allowed):
        return ()
    return (
        ("access-control-allow-origin", origin),  # `*` would fail a script that sends credentials
        ("access-control-allow-credentials", "true"),
        ("access-control-expose-headers", f"retry-after, {REFERENCE_HEADER}"),
        ("vary", "origin"),
    )


def preflight_headers(exchange: Exchange) -> Headers:
    return (
        ("access-control-allow-methods", "POST"),
        ("access-control-allow-headers", exchange.header("access-control-request-headers") or "*"),
        ("access-control-max-age", "7200"),
    )


def next_page(exchange: Exchange, wanted: str, allowed: Collection[str]) -> str:
    """Where `_next` leads, or nothing if that is not one of our sites.

    Being the posting page's own site is not enough: anyone's page can post here.
    """
    if not 0 < len(wanted := wanted.strip()) <= _MAX_URL_LENGTH:
        return ""
    page = exchange.header("referer") or exchange.header("origin") or ""
    try:
        # To another site, a browser gives only the page's origin, which is not enough to find its neighbour.
        if (
            needs_page(wanted)
            and urlsplit(page).path in ("", "/")
            and not _is_ours(exchange, origin_of(page), ())
        ):
            return ""
        url = urljoin(page, wanted)
        url = quote(url, safe="!#$%&'()*+,/:;=?@[]")
    except ValueError:
        return ""
    return url if _is_ours(exchange, origin_of(url), allowed) else ""


def _is_ours(exchange: Exchange, origin: str, allowed: Collection[str]) -> bool:
    """A listed site, or the one that the browser reached this listener at."""
    return origin in allowed or (bool(origin) and origin.partition("://")[2] == exchange.header("host"))
