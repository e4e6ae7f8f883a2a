"""Email providers, each reduced to the outcomes in `waybill.domain.replies`."""

from contextlib import aclosing

from waybill.adapters.providers import iresendly, resend
from waybill.adapters.providers.api import ApiProvider
from waybill.adapters.providers.http import HttpReply, HttpRequest, HttpTransport, Transport
from waybill.adapters.providers.smtp import SmtpProvider
from waybill.config.providers import ProviderSettings
from waybill.ports import Provider

_DIALECTS = {"iresendly": iresendly.DIALECT, "resend": resend.DIALECT}


def open_provider(settings: ProviderSettings, transport: Transport | None = None) -> Provider:
    """Connects at the first send. A `transport` takes the place of an API's sockets."""
    return _open(settings, transport)


async def check_key(settings: ProviderSettings, recipient: str = "") -> str | None:
    """Tries the key, or the login and a recipient, and sends no email. Gives what is wrong, or None."""
    async with aclosing(_open(settings)) as provider:
        return await provider.check_key(recipient)


async def server_date(settings: ProviderSettings) -> str:
    """The Date of an API's reply. It asks with no key, so that it takes nothing from the rate limit."""
    if not (settings.is_email and settings.url.startswith("http")):
        return ""
    async with aclosing(HttpTransport(settings)) as transport:
        reply = await transport.exchange(HttpRequest("GET", "/domains", {"user-agent": "waybill"}))
    return reply.headers.get("date", "") if isinstance(reply, HttpReply) else ""


def _open(settings: ProviderSettings, transport: Transport | None = None) -> ApiProvider | SmtpProvider:
    if settings.kind == "smtp":
        return SmtpProvider(settings)
    return ApiProvider(settings, _DIALECTS[settings.kind], transport or HttpTransport(settings))
