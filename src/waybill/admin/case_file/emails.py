"""A delivery's emails as they were sent. Waybill keeps no copy, so each is rendered again from what made it."""

import re
import secrets
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime
from typing import Any

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from waybill.adapters.providers import body_as_sent
from waybill.admin.context import AdminContext
from waybill.audit.wording import milliseconds
from waybill.domain.attaching import Terms
from waybill.domain.content import Content, Email
from waybill.domain.control import SigningKey
from waybill.domain.events import DeliveryRequested, Reason
from waybill.domain.lifecycle import vouched_for
from waybill.rendering import Renderer, RenderError
from waybill.schemas.clickhouse import Row

LINK_LEFT_OUT = "[link left out]"

# Links are rendered for a site and a key that do not exist, so that no token in a case file could work.
_NOWHERE = f"https://{secrets.token_hex(8)}.invalid"
_NO_KEYS = {"none": SigningKey("none", secrets.token_bytes(32))}
_LINK = re.compile(re.escape(_NOWHERE) + r"[\w/-]*", re.ASCII)


class SentEmail(Struct, kw_only=True):
    delivery_id: str
    queue: str
    provider: str
    template_revision: str
    at: str
    outcome: str  # accepted by the provider, or unknown
    sender: str = ""
    to: tuple[str, ...] = ()
    reply_to: str = ""
    subject: str = ""
    text: str = ""
    html: str = ""
    attachments: tuple[str, ...] = ()
    caveats: list[str] = []
    """How what went may have differed from this."""
    path: str = ""  # of the HTML part, in the zip


@dataclass
class _Offer:
    """One version of the email, and the last attempt to send it."""

    pinned: DeliveryRequested
    possible_repeat: bool
    attempt: Row
    outcome: str = "unknown"


def emails_sent(
    context: AdminContext, story: Row, content: Content, settings: dict[str, Any]
) -> list[SentEmail]:
    """Those that a provider took, or may have. `settings` are those under which the delivery began."""
    offers = [offer for offer in _offers(story, _requested(story)) if offer.outcome != "refused"]
    return [_email(context, story, offer, content, settings) for offer in offers]


def _requested(story: Row) -> DeliveryRequested:
    event = story["events"][0]
    times = {
        name: milliseconds(datetime.fromisoformat(at)) if (at := event[name]) else 0
        for name in ("at", "send_at")
    }
    return msgspec.convert(event | times | {"delivery_id": story["id"]}, DeliveryRequested)


def _offers(story: Row, pinned: DeliveryRequested) -> list[_Offer]:
    offers: list[_Offer] = []
    possible_repeat = is_retry = quarantined = False
    for event in story["events"]:
        match event["type"]:
            case "Attempted":
                if is_retry:
                    offers.pop()
                offers.append(_Offer(pinned, possible_repeat, event))
                is_retry = True
            case "Sent" | "MarkedSent" if offers:
                offers[-1].outcome = "accepted"
            case "Deferred" if is_retry and not event["in_doubt"]:
                offers[-1].outcome = "refused"
            case "Failed" if is_retry and event["reason"] != Reason.OUTCOME_UNKNOWN:
                offers[-1].outcome = "refused"
            case "Quarantined":
                quarantined = True
            case "Reissued":
                possible_repeat, is_retry = True, False
            case "Replayed" | "Reassigned":
                pinned, is_retry = _corrected(vouched_for(pinned) if quarantined else pinned, event), False
    return offers


def _corrected(pinned: DeliveryRequested, event: Row) -> DeliveryRequested:
    changes = {name: event[name] for name in ("queue", "owner", "template_revision")}
    return replace(pinned, recipients=tuple(event["recipients"]), **changes)


def _email(
    context: AdminContext, story: Row, offer: _Offer, content: Content, settings: dict[str, Any]
) -> SentEmail:
    provider, redirect = offer.attempt["provider"], settings.get("redirect_all_to", "")
    sent = SentEmail(
        delivery_id=story["id"],
        queue=offer.pinned.queue,
        provider=provider,
        template_revision=offer.pinned.template_revision,
        at=offer.attempt["at"],
        outcome=offer.outcome,
    )
    try:
        email = _rendered(context, offer, content, redirect)
    except RenderError as error:
        return replace(sent, caveats=[f"It cannot be shown. {error}"])
    return replace(
        sent,
        sender=email.message.sender if email.message else _sender(settings, provider),
        to=email.to,
        reply_to=email.reply_to,
        subject=email.subject,
        text=_LINK.sub(LINK_LEFT_OUT, email.text),
        html=_LINK.sub(LINK_LEFT_OUT, email.html),
        attachments=tuple(file.filename for file in email.files),
        caveats=[*_caveats(context, story, offer, content, bool(redirect))],
    )


def _sender(settings: dict[str, Any], provider: str) -> str:
    return str(settings.get("providers", {}).get(provider, {}).get("sender", ""))


def _rendered(context: AdminContext, offer: _Offer, content: Content, redirect: str) -> Email:
    """For a webhook or a text message, its text is the body that went."""
    if (template := context.control.state.templates.get(offer.pinned.template_revision)) is None:
        raise RenderError("Its template revision no longer exists.")
    settings = context.settings
    provider = settings.providers.get(
        offer.attempt["provider"], settings.providers[settings.default_provider]
    )
    terms = Terms(
        max_email_bytes=provider.max_email_size,
        public_url=settings.public_url and _NOWHERE,
        keys=_NO_KEYS,
        is_email=provider.is_email,
        redirect_to=redirect,
    )
    email = Renderer(template).render(offer.pinned, content, terms, possible_repeat=offer.possible_repeat)
    return email if provider.is_email else replace(email, text=body_as_sent(provider, email), html="")


def _caveats(
    context: AdminContext, story: Row, offer: _Offer, content: Content, redirected: bool
) -> Iterator[str]:
    changed = story["settings_revision"] != context.writer.pinner.revision.revision
    if redirected:
        yield "It did not go to its own recipients, because redirect_all_to was set."
    if changed:
        yield (
            "The settings have changed since the form arrived. The addresses shown are those of that time. "
            "What comes from the other settings, such as a link, a promise or a webhook's layout, may have differed."
        )
    if content.files and (changed or offer.attempt["attempt"] > 1):
        yield "A file shown as attached may have gone as a link, or the other way round."
