"""Shorthand for tests of the providers."""

import hashlib
from contextlib import aclosing

from waybill.adapters.providers import open_provider
from waybill.config.providers import provider_settings
from waybill.domain.content import Email, File

SENDER = "Acme Homes <forms@example.com>"


def settings_for(kind, url, **settings):
    return provider_settings({"kind": kind, "url": url, "sender": SENDER, **settings})


def opened(kind, url, **settings):
    return aclosing(open_provider(settings_for(kind, url, **settings)))


def email(delivery_id="d1", **fields):
    usual = {"to": ("staff@example.com",), "subject": "Tap", "text": "It drips.", "html": "<p>It drips.</p>"}
    return Email(delivery_id=delivery_id, **{**usual, **fields})


def upload(filename, content, content_type="application/pdf"):
    return File(filename, content_type, len(content), hashlib.sha256(content).hexdigest()), content


async def send(provider, *emails, key="k1", files=()):
    """Gives the outcome."""
    emails = emails or [email()]
    return (await provider.send(key, provider.freeze(emails), len(emails), files)).outcome
