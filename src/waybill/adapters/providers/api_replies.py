"""The reply table of the HTTP APIs, as a pure function."""

import re
from collections.abc import Mapping
from typing import Annotated

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from waybill.adapters.providers.http import HttpReply
from waybill.domain.events import Reason
from waybill.domain.replies import Processed, Refusal, Reply, Verdict
from waybill.domain.tokens import printable, redacted, token


class Dialect(Struct, frozen=True, kw_only=True):
    """Everything in which one API differs from the next."""

    reasons: Mapping[str, Reason]  # by error name, for a 4xx whose status alone would mislead
    forgotten: frozenset[int]  # the 4xx statuses that a key does not remember
    request_id_header: str
    used_today_header: str = ""


class _Problem(Struct, gc=False):
    name: str | None = None
    message: str | None = None


class _MemberProblem(_Problem, kw_only=True):
    index: int


class _Accepted(Struct, gc=False):
    id: Annotated[str, msgspec.Meta(min_length=1)]


class _Batch(Struct):
    """`data` has no gaps for refused members."""

    data: list[_Accepted] | None = None
    errors: list[_MemberProblem] | None = None


_UNREADABLE = (msgspec.DecodeError, UnicodeDecodeError, RecursionError)
_read_problem = msgspec.json.Decoder(_Problem).decode
_read_accepted = msgspec.json.Decoder(_Accepted).decode
_read_batch = msgspec.json.Decoder(_Batch).decode

# A bad key or sender has the same status and name as a bad field. Anchored, because the rest of a
# message can quote what a visitor typed.
_blames_the_account = re.compile(
    r"(invalid |missing |the )?[`'\"]?(from|sender|api key)\b|(the )?(\S+ )?domain (\S+ )?is not verified",
    re.IGNORECASE,
).match

_IN_DOUBT = (Reason.PROVIDER_ERROR, Reason.NO_REPLY, Reason.IN_PROGRESS, Reason.OUTCOME_UNKNOWN)
_ACCOUNT_STATUSES = (401, 402, 403, 404, 405, 407, 410)


def classify(dialect: Dialect, reply: HttpReply, count: int) -> Reply:
    """What a reply says of a request that held `count` emails."""
    headers = reply.headers
    return Reply(
        _success(dialect, reply, count) if 200 <= reply.status < 300 else _failure(dialect, reply),
        limit=_number(headers.get("ratelimit-limit")) or None,
        remaining=_number(headers.get("ratelimit-remaining")),
        used_today=_number(headers.get(dialect.used_today_header)),
    )


def _success(dialect: Dialect, reply: HttpReply, count: int) -> Processed | Refusal:
    try:
        batch = _Batch([_read_accepted(reply.body)]) if count == 1 else _read_batch(reply.body)
    except _UNREADABLE:
        return _refusal(dialect, reply, Reason.NO_REPLY, "unreadable_reply")
    accepted, errors = batch.data or [], batch.errors or []
    refused = {error.index: error for error in errors if 0 <= error.index < count}
    if len(refused) != len(errors) or len(accepted) + len(refused) != count:
        return _refusal(dialect, reply, Reason.NO_REPLY, "miscounted_reply")
    if not accepted and any(_blames_the_account(error.message or "") for error in errors):
        return replace(_refusal(dialect, reply, Reason.ACCOUNT_FAULT, "sender_refused"), remembered=True)
    verdicts = [Verdict(True, token(email.id)) for email in accepted]
    for index in sorted(refused):
        verdicts.insert(index, Verdict(False, error_name=token(refused[index].name or "validation_error")))
    return Processed(verdicts=tuple(verdicts), status=reply.status, replayed=_replayed(reply))


def _failure(dialect: Dialect, reply: HttpReply) -> Refusal:
    try:
        problem = _read_problem(reply.body)
    except _UNREADABLE:
        problem = _Problem()
    refusal = _refusal(dialect, reply, _reason(dialect, reply.status, problem), token(problem.name or ""))
    is_firewall = reply.status == 403 and not (problem.name or problem.message)
    return replace(refusal, may_be_the_email=is_firewall, may_be_the_files=is_firewall)


def _reason(dialect: Dialect, status: int, problem: _Problem) -> Reason:
    if not 300 <= status < 500 or status in (408, 425):
        return Reason.PROVIDER_ERROR
    if named := dialect.reasons.get(problem.name or ""):
        return named
    if status < 400 or status in _ACCOUNT_STATUSES:
        return Reason.ACCOUNT_FAULT
    if status == 429:
        return Reason.RATE_LIMITED
    if status == 409:
        return Reason.IN_PROGRESS
    if status == 413:
        return Reason.REJECTED
    if not (problem.name or problem.message):
        return Reason.PROVIDER_ERROR  # a proxy's page, which says nothing about the email
    if status in (400, 422) and not _blames_the_account(problem.message or ""):
        return Reason.REJECTED
    return Reason.ACCOUNT_FAULT


def _refusal(dialect: Dialect, reply: HttpReply, reason: Reason, error_name: str) -> Refusal:
    status, headers = reply.status, reply.headers
    remembers = 400 <= status < 500 and status not in dialect.forgotten and reason is not Reason.IN_PROGRESS
    return Refusal(
        reason=reason,
        status=status,
        error_name=error_name,
        request_id=redacted(headers.get(dialect.request_id_header, "")),
        retry_after=printable(headers.get("retry-after", "")),
        date=printable(headers.get("date", "")),
        in_doubt=reason in _IN_DOUBT or status == 303,  # alone among redirects, it says "done"
        remembered=remembers or (status >= 400 and _replayed(reply)),
        # A garbled replay of a success is no replayed refusal: the next try may be readable.
        replayed=reason is not Reason.NO_REPLY and _replayed(reply),
    )


def _replayed(reply: HttpReply) -> bool:
    return reply.headers.get("idempotent-replayed", "").lower() == "true"


def _number(header: str | None) -> int | None:
    """A policy may follow it, as in `10, 10;w=1`."""
    found = header and re.match(r"\s*([0-9]{1,9})\s*(?:[,;]|$)", header)
    return int(found[1]) if found else None
