"""Calling a URL that is a secret."""

import asyncio

from waybill.errors import SettingsError, UnavailableError

_TIMEOUT_S = 10


async def call(setting: str, url: str, body: object = None) -> None:
    """A POST of the body, or else a GET. Raises `UnavailableError` unless the answer is a 2xx."""
    import httpx  # 5 MB, and a site may have no URL to call

    from waybill.adapters.http_client import transport_for

    try:
        async with (
            asyncio.timeout(_TIMEOUT_S),
            httpx.AsyncClient(transport=transport_for(url), timeout=None, trust_env=False) as client,
            client.stream("GET" if body is None else "POST", url, json=body) as reply,
        ):
            cause = "" if reply.is_success else f"status {reply.status_code}"
    except SettingsError as error:
        cause = str(error).removesuffix(".")
    except Exception as error:  # httpx refuses some URLs with errors of other kinds
        cause = type(error).__name__  # its text can hold the URL
    if cause:
        raise UnavailableError(f"The call to {setting} failed: {cause}.")
