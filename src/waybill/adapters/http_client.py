"""The one way to reach a service outside: a provider, a webhook, a monitor or the spam check."""

import ipaddress
import logging
import ssl
from pathlib import Path
from urllib.parse import urlsplit
from urllib.request import getproxies, proxy_bypass

import aiohttp
import httpx
from httpx_aiohttp import AiohttpTransport

from waybill.adapters.tls import tls_context
from waybill.config.providers import is_loopback
from waybill.errors import SettingsError

# A request that meets the server's closing of an idle connection is in doubt. Few close before 5 s.
_MAX_IDLE_S = 4

logging.getLogger("httpx").setLevel(
    logging.WARNING
)  # below that it logs each URL, and a webhook's is a secret


def transport_for(url: str, ca_file: Path | None = None) -> httpx.AsyncBaseTransport:
    """For the host of `url`. It keeps no cookies and follows no redirect, and its caller sets the deadline.

    aiohttp carries the requests, for a fraction of the CPU that httpx's own pool takes. It repeats a request on
    a stale connection only for methods such as GET, never for POST.
    """
    tls, proxy = tls_context(ca_file), proxy_for(url)
    return AiohttpTransport(verify=tls, proxy=proxy, client=lambda: _session(tls))


def proxy_for(url: str) -> httpx.Proxy | None:
    """As `HTTPS_PROXY`, `HTTP_PROXY` and `NO_PROXY` say, but never for loopback."""
    target, proxies = urlsplit(url), getproxies()
    named = proxies.get(target.scheme, "").strip()
    if not named or is_loopback(url) or proxy_bypass(target.netloc.rpartition("@")[2]):
        return None
    if any(_is_in(target.hostname or "", network) for network in proxies.get("no", "").split(",")):
        return None
    try:
        proxy = httpx.Proxy(named if "://" in named else f"http://{named}")
        if proxy.url.scheme in ("http", "https") and proxy.url.host:
            return proxy
    except (ValueError, httpx.InvalidURL):
        pass  # its text would quote the proxy's password
    raise SettingsError(
        f"{target.scheme.upper()}_PROXY must be like http://HOST:PORT. Correct it, or name the service in NO_PROXY."
    )


def _is_in(host: str, network: str) -> bool:
    """The standard library matches only names."""
    try:
        return ipaddress.ip_address(host) in ipaddress.ip_network(network.strip(), strict=False)
    except ValueError:
        return False


def _session(tls: ssl.SSLContext) -> aiohttp.ClientSession:
    return aiohttp.ClientSession(
        connector=aiohttp.TCPConnector(ssl=tls, limit=0, keepalive_timeout=_MAX_IDLE_S),
        cookie_jar=aiohttp.DummyCookieJar(),
        middlewares=[_without_phrase],
    )


async def _without_phrase(
    request: aiohttp.ClientRequest, send: aiohttp.ClientHandlerType
) -> aiohttp.ClientResponse:
    """The transport loses the whole reply if the words after its status are not UTF-8."""
    response = await send(request)
    response.reason = None
    return response
