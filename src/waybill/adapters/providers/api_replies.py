"""The reply table of iresendly and Resend, as a pure function."""

import re
from collections.abc import Mapping
from typing import Annotated

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from waybill.adapters.providers.http import HttpReply
from waybill.adapters.providers.http_provider import is_success, number_in, read_json, reason_for, refusal_for
from waybill.domain.events import Reason
from waybill.domain.replies import Processed, Refusal, Reply, Verdict
from waybill.domain.tokens import token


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


# A bad key or sender has the same status and name as a bad field. Anchored, because the rest of a
# message can quote what a visitor typed.
_blames_the_account = re.compile(
    r"(invalid |missing |the )?[`'\"]?(from|sender|api key)\b"
    r"|(?P<domain>(the )?(\S+ )?domain (\S+ )?is not verified|you can only send testing emails)",
    re.IGNORECASE,
).match
UNVERIFIED_DOMAIN = "domain_not_verified"


def classify(dialect: Dialect, reply: HttpReply, count: int) -> Reply:
    """What a reply says of a request that held `count` emails."""
    headers = reply.headers
    return Reply(
        _success(dialect, reply, count) if is_success(reply) else _failure(dialect, reply),
        limit=number_in(headers.get("ratelimit-limit")) or None,
        remaining=number_in(headers.get("ratelimit-remaining")),
        used_today=number_in(headers.get(dialect.used_today_header)),
    )


def _success(dialect: Dialect, reply: HttpReply, count: int) -> Processed | Refusal:
    read = read_json(reply, _Accepted) if count == 1 else read_json(reply, _Batch)
    if read is None:
        return _refusal(dialect, reply, Reason.NO_REPLY, "unreadable_reply")
    batch = _Batch([read]) if isinstance(read, _Accepted) else read
    accepted, errors = batch.data or [], batch.errors or []
    refused = {error.index: error for error in errors if 0 <= error.index < count}
    if len(refused) != len(errors) or len(accepted) + len(refused) != count:
        return _refusal(dialect, reply, Reason.NO_REPLY, "miscounted_reply")
    verdicts = [Verdict(True, token(email.id)) for email in accepted]
    for index in sorted(refused):
        verdicts.insert(index, _refused_member(dialect, refused[index]))
    if not accepted and any(verdict.account_fault for verdict in verdicts):
        return replace(_refusal(dialect, reply, Reason.ACCOUNT_FAULT, "sender_refused"), remembered=True)
    return Processed(verdicts=tuple(verdicts), status=reply.status, replayed=_replayed(reply))


def _refused_member(dialect: Dialect, problem: _Problem) -> Verdict:
    blame = _blames_the_account(problem.message or "")
    name = UNVERIFIED_DOMAIN if blame and blame["domain"] else token(problem.name or "validation_error")
    is_the_accounts = bool(blame) or dialect.reasons.get(name) is Reason.ACCOUNT_FAULT
    return Verdict(False, error_name=name, account_fault=is_the_accounts)


def _failure(dialect: Dialect, reply: HttpReply) -> Refusal:
    problem = read_json(reply, _Problem) or _Problem()
    refusal = _refusal(dialect, reply, _reason(dialect, reply.status, problem), problem.name or "")
    is_firewall = reply.status == 403 and not (problem.name or problem.message)
    return replace(refusal, may_be_the_email=is_firewall, may_be_the_files=is_firewall)


def _reason(dialect: Dialect, status: int, problem: _Problem) -> Reason:
    named = dialect.reasons.get(problem.name or "")
    if named and 300 <= status < 500 and status not in (408, 425):
        return named
    if status in (400, 422) and _blames_the_account(problem.message or ""):
        return Reason.ACCOUNT_FAULT
    return reason_for(status, explained=bool(problem.name or problem.message))


def _refusal(dialect: Dialect, reply: HttpReply, reason: Reason, error_name: str) -> Refusal:
    status = reply.status
    remembers = 400 <= status < 500 and status not in dialect.forgotten and reason is not Reason.IN_PROGRESS
    return replace(
        refusal_for(reply, reason, error_name, dialect.request_id_header),
        remembered=remembers or (status >= 400 and _replayed(reply)),
        # A garbled replay of a success is no replayed refusal: the next try may be readable.
        replayed=reason is not Reason.NO_REPLY and _replayed(reply),
    )


def _replayed(reply: HttpReply) -> bool:
    return reply.headers.get("idempotent-replayed", "").lower() == "true"
