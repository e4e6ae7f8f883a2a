"""Outside addresses that have bounced for good or complained, and so get no more mail. Staff always do."""

import hmac
from collections.abc import Container, Iterable

from msgspec.structs import replace

from waybill.domain.content import Content
from waybill.domain.control import ControlState, Suppression
from waybill.domain.events import Failed, Sent, Step
from waybill.domain.headers import parse_mailbox
from waybill.domain.replies import Reply
from waybill.domain.work import Delivery

OUTSIDE_ADDRESS = "(outside address)"
"""Stands in the audit for an address that is content."""


def bare(mailbox: str) -> str:
    """The form in which addresses are compared."""
    return (parse_mailbox(mailbox)[1] or mailbox).lower()


def for_the_audit(addresses: Iterable[str], staff: Container[str]) -> tuple[str, ...]:
    return tuple(address if bare(address) in staff else OUTSIDE_ADDRESS for address in addresses)


def suppress(
    state: ControlState,
    staff: Container[str],
    addresses: Iterable[str],
    *,
    reason: str,
    delivery_id: str,
    at: int,
) -> list[Suppression]:
    """The entries to publish. A report from before an operator lifted the suppression changes nothing."""
    entries = []
    for address in sorted({bare(each) for each in addresses}):
        known = _known(state, address)
        if address not in staff and state.signing_keys and all(0 < each.lifted_at < at for each in known):
            digest = known[0].digest if known else _digests(state, address)[0]
            entries.append(Suppression(digest=digest, reason=reason, at=at, delivery_id=delivery_id))
    return entries


def refused_for_good(
    first: Delivery, step: Step, reply: Reply, state: ControlState, staff: Container[str]
) -> list[Suppression]:
    """For outside mail, once it is sent or has failed. A redirect's address is none of the email's own."""
    if not (reply.unknown_addresses and first.goes_outside and isinstance(step, Sent | Failed)):
        return []
    unknown = {*map(bare, reply.unknown_addresses)} & {*map(bare, addresses_of(first.content))}
    return suppress(state, staff, unknown, reason="bounced", delivery_id=step.delivery_id, at=step.at)


def in_force(state: ControlState, address: str | None = None) -> list[Suppression]:
    """Those of one address, or all of them, newest first."""
    entries = state.suppressions.values() if address is None else _known(state, bare(address))
    return sorted((entry for entry in entries if not entry.lifted_at), key=lambda entry: -entry.at)


def lift(entries: Iterable[Suppression], now: int) -> list[Suppression]:
    return [replace(entry, lifted_at=max(now, entry.at)) for entry in entries]


def addresses_of(content: Content) -> tuple[str, ...]:
    """Where outside mail with this content goes."""
    return content.message.recipients if content.message else (content.reply_to,)


def without_suppressed(content: Content, state: ControlState, staff: Container[str]) -> Content | None:
    """Outside mail, less its suppressed recipients. Nothing if that leaves nobody to address it to."""
    barred = {each for each in addresses_of(content) if bare(each) not in staff and in_force(state, each)}
    if not barred:
        return content
    if (message := content.message) is None or barred.issuperset(message.to):
        return None
    to, cc, bcc = (
        tuple(a for a in each if a not in barred) for each in (message.to, message.cc, message.bcc)
    )
    return replace(content, message=replace(message, to=to, cc=cc, bcc=bcc))


def _known(state: ControlState, address: str) -> list[Suppression]:
    return [state.suppressions[each] for each in _digests(state, address) if each in state.suppressions]


def _digests(state: ControlState, address: str) -> list[str]:
    """Under each signing key, since two roles that start together may each add one."""
    text = b"suppression\0" + address.encode(errors="replace")
    return [
        hmac.digest(key.secret, text, "sha256")[:16].hex() for _, key in sorted(state.signing_keys.items())
    ]
