"""Reads the body of a send request: one email, or a strict or permissive batch."""

from dataclasses import dataclass, field

import msgspec

from waybill.sandbox.emails import Email, invalid, read_email
from waybill.sandbox.messages import Problem, Request
from waybill.sandbox.settings import AccountSettings

MAX_BATCH = 100
BATCH_PATH = "/emails/batch"
SEND_PATHS = ("/emails", BATCH_PATH)


@dataclass
class Submission:
    """The emails that may go, each with its JSON, and the members that a permissive batch leaves out."""

    permissive: bool
    valid: list[tuple[Email, bytes]] = field(default_factory=list)
    errors: list[dict[str, object]] = field(default_factory=list)


def split_members(request: Request) -> list[bytes] | Problem:
    try:
        request.body.decode()
        if request.path == BATCH_PATH:
            return [bytes(raw) for raw in msgspec.json.decode(request.body, type=list[msgspec.Raw])]
        return [bytes(msgspec.json.decode(request.body, type=msgspec.Raw))]
    except msgspec.ValidationError:
        return invalid("A batch must be an array of emails.")
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError):
        return Problem(400, "validation_error", "The request body must be valid JSON.")


def read_submission(
    request: Request, members: list[bytes], settings: AccountSettings, now: float
) -> Submission | Problem:
    batch = request.path == BATCH_PATH
    mode = request.headers.get("x-batch-validation", "strict") if batch else "strict"
    if mode not in ("strict", "permissive"):
        return invalid("`x-batch-validation` must be `strict` or `permissive`.")
    if not 1 <= len(members) <= MAX_BATCH:
        return invalid(f"A batch must have 1 to {MAX_BATCH} emails.")
    submission = Submission(permissive=mode == "permissive")
    for index, raw in enumerate(members):
        email = read_email(raw, settings, now)
        if isinstance(email, Email):
            submission.valid.append((email, _without_attachments(email, raw) if batch else raw))
        elif submission.permissive and email.status == 422:
            submission.errors.append({"index": index, "message": email.message})
        else:
            return email
    return submission


def _without_attachments(email: Email, raw: bytes) -> bytes:
    """Batches do not carry attachments. They vanish without an error, as they may at Resend."""
    if not email.attachments:
        return raw
    fields = msgspec.json.decode(raw, type=dict[str, msgspec.Raw])
    del fields["attachments"]
    return msgspec.json.encode(fields)
