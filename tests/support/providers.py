"""Shorthand for tests of the providers."""

import hashlib
import json
from contextlib import aclosing

from waybill.adapters.providers import open_provider
from waybill.adapters.providers.http import HttpReply
from waybill.config.providers import provider_settings
from waybill.domain.content import Email, File
from waybill.domain.notices import SAMPLE

SENDER = "Acme Homes <forms@example.com>"


def usual_settings(kind):
    special = {"twilio": {"sender": "+15005550006", "account_sid": "AC" + "0" * 32}, "webhook": {}}
    return special.get(kind, {"sender": SENDER})


def settings_for(kind, url, **settings):
    return provider_settings({"kind": kind, "url": url, **usual_settings(kind), **settings})


def opened(kind, url, **settings):
    return aclosing(open_provider(settings_for(kind, url, **settings)))


def email(delivery_id="d1", **fields):
    usual = {"to": ("staff@example.com",), "subject": "Tap", "text": "It drips.", "html": "<p>It drips.</p>"}
    return Email(delivery_id=delivery_id, **{**usual, **fields})


def notice(delivery_id="d1", to=("+447700900123",), **variables):
    """As rendered for a webhook or SMS."""
    variables = {**SAMPLE, "id": delivery_id, "subject": "Tap", "notes": [], "files": [], **variables}
    return email(delivery_id, to=to, subject=variables["subject"], text="", html="", variables=variables)


def upload(filename, content, content_type="application/pdf"):
    return File(filename, content_type, len(content), hashlib.sha256(content).hexdigest()), content


async def send(provider, *emails, key="k1", files=()):
    """Gives the outcome."""
    emails = emails or [email() if provider.traits.is_email else notice()]
    return (await provider.send(key, provider.freeze(emails), len(emails), files)).outcome


class Recorder:
    """A transport that keeps each request, and answers all of them alike."""

    def __init__(self, status=200, body=b"", headers=()):
        self.requests = []
        self._reply = HttpReply(
            status, dict(headers), body if isinstance(body, bytes) else json.dumps(body).encode()
        )

    async def exchange(self, request):
        self.requests.append(request)
        return self._reply
