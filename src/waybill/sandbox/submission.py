"""Reads a send request under the contract, and refuses besides what this account would."""

import msgspec

from waybill.domain.send_contract import (
    BATCH_PATH,
    EmailError,
    Members,
    PostedEmail,
    check_domain,
    mailbox,
    read_email,
    read_members,
    split_members,
)
from waybill.sandbox.messages import Problem, Request
from waybill.sandbox.profiles import PROFILES
from waybill.sandbox.settings import AccountSettings


def members_of(request: Request) -> list[bytes] | Problem:
    try:
        return split_members(request.body, batch=request.path == BATCH_PATH)
    except EmailError as error:
        return _problem(error)


def read_submission(
    request: Request, members: list[bytes], settings: AccountSettings, now: float
) -> Members[tuple[PostedEmail, bytes]] | Problem:
    """The emails that may go, each with its JSON."""
    batch = request.path == BATCH_PATH

    def read(raw: bytes) -> tuple[PostedEmail, bytes]:
        _check_addresses(email := read_email(raw, now), settings)
        return email, _without_attachments(email, raw) if batch else raw

    try:
        return read_members(
            members, request.headers.get("x-batch-validation", "strict") if batch else "strict", read
        )
    except EmailError as error:
        return _problem(error)


def _problem(error: EmailError) -> Problem:
    return Problem(error.status, error.name, str(error))


def _check_addresses(email: PostedEmail, settings: AccountSettings) -> None:
    for field, address in email.addresses:
        bare = mailbox(address) or ""
        if PROFILES[settings.profile].ascii_local_parts and not bare.partition("@")[0].isascii():
            raise EmailError(f"Invalid `{field}` field. The address has non-ASCII characters.")
        if any(bare == refused.lower() for refused in settings.refused_addresses):
            raise EmailError(f"Invalid `{field}` field. The address {bare} is refused.")
    if settings.verified_domains is not None:
        check_domain(email.sender or "", [each.lower() for each in settings.verified_domains])


def _without_attachments(email: PostedEmail, raw: bytes) -> bytes:
    """Batches do not carry attachments. They vanish without an error, as they may at Resend."""
    if not email.attachments:
        return raw
    fields = msgspec.json.decode(raw, type=dict[str, msgspec.Raw])
    del fields["attachments"]
    return msgspec.json.encode(fields)
