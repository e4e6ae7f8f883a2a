"""Providers, each reduced to the outcomes in `waybill.domain.replies`.

Each kind is the file of that name. `api.py` is what iresendly and Resend share, `http_provider.py` what all HTTP
services do, and `feedback.py` the ways in which a provider's webhook is verified.
"""

from contextlib import aclosing

from waybill.adapters.providers.http import HttpReply, HttpRequest, HttpTransport, Transport
from waybill.config.providers import ProviderSettings, module_of
from waybill.domain.content import Email
from waybill.ports import Provider


def open_provider(settings: ProviderSettings, transport: Transport | None = None) -> Provider:
    """Connects at the first send. A `transport` takes the place of an API's sockets."""
    provider: Provider = module_of(settings.kind).Provider(settings, transport)
    return provider


async def check_key(settings: ProviderSettings, recipient: str = "") -> str | None:
    """Tries the key, or the login and a recipient, and sends nothing. Gives what is wrong, or None."""
    async with aclosing(module_of(settings.kind).Provider(settings, None)) as provider:
        fault: str | None = await provider.check_key(recipient)
    return fault


async def server_date(settings: ProviderSettings) -> str:
    """The Date of an email API's reply. It asks with no key, so that it takes nothing from the rate limit."""
    if not (settings.is_email and settings.url.startswith("http")):
        return ""
    async with aclosing(HttpTransport(settings.url, settings.timeout, settings.ca_file)) as transport:
        reply = await transport.exchange(HttpRequest("GET", "/domains", {}))
    return reply.headers.get("date", "") if isinstance(reply, HttpReply) else ""


def body_as_sent(settings: ProviderSettings, email: Email) -> str:
    """What a webhook or a text message carries of a delivery."""
    body: str = module_of(settings.kind).render_body(settings, email)
    return body
