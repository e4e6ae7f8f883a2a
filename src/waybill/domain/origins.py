"""The origin of a URL, as a browser would see it."""

import re

# Narrower than any URL parser: those differ from browsers over backslashes, tabs and user names, and
# each difference is a redirect to a stranger's site.
_ORIGIN = re.compile(
    r"(https?)://([a-z0-9_.-]+|\[[0-9a-f:]+\])(?::(\d{1,5}))?(?=[/?#]|\Z)", re.IGNORECASE | re.ASCII
)
_DEFAULT_PORTS = {"http": "80", "https": "443"}


def origin_of(url: str) -> str:
    """Spelt as in an `Origin` header. Empty unless the URL is plainly on the web."""
    found = _ORIGIN.match(url)
    if found is None:
        return ""
    scheme, host, port = (part.lower() for part in found.groups(""))
    return f"{scheme}://{host}" + (f":{port}" if port not in ("", _DEFAULT_PORTS[scheme]) else "")


def needs_page(link: str) -> bool:
    """Whether where it leads depends on the path of the page that it is in, as with `thanks.html`."""
    return not re.match(r"/|[a-z][a-z0-9+.-]*:", link, re.IGNORECASE)
