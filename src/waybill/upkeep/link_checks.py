"""`doctor`'s look at whether a link in an email would open."""

import asyncio
from collections.abc import Mapping

import httpx

from waybill.config.settings import Settings
from waybill.domain.control import SigningKey
from waybill.domain.links import probe_link
from waybill.upkeep.findings import Finding, Grade

_TIMEOUT_S = 10


async def check_links(settings: Settings, keys: Mapping[str, SigningKey]) -> Finding:
    """Only this site's own intake answers a signed link with 204."""
    url = settings.public_url
    if not url:
        detail = "Files that are too large for an email are only named in it, with no link."
        return Finding(
            "links", Grade.WARN, detail, "Set intake.public_url to where visitors reach the forms."
        )
    if not keys:
        return Finding("links", Grade.SKIP, "No key that signs links could be read.", "Start Waybill.")
    try:
        async with (
            asyncio.timeout(_TIMEOUT_S),
            httpx.AsyncClient(trust_env=False) as client,
            client.stream("GET", probe_link(url, keys)) as reply,
        ):
            fault = "" if reply.status_code == httpx.codes.NO_CONTENT else f"status {reply.status_code}"
    except (httpx.HTTPError, httpx.InvalidURL, TimeoutError) as error:
        fault = str(error).removesuffix(".") or "no answer in time"
    if not fault:
        return Finding("links", Grade.OK, f"A signed link to {url} opens.")
    fix = "Check intake.public_url, that intake is running, and that any proxy passes /files/ on to it."
    return Finding("links", Grade.FAIL, f"A signed link to {url} does not open: {fault}.", fix)
