"""Everything in which the two imitated providers differ."""

from dataclasses import dataclass
from typing import Literal

from waybill.sandbox.messages import Problem

ProfileName = Literal["iresendly", "resend"]

_STILL_RUNNING = "An earlier request with this idempotency key is still running."
_OTHER_BODY = "This idempotency key was used for a different request."
_BAD_KEY = "API key is invalid"


@dataclass(frozen=True)
class Profile:
    still_running: Problem
    other_body: Problem
    bad_key: Problem
    bad_key_on_read: Problem
    suspended: Problem
    remembers_account_faults: bool
    permissive_status: int
    lists_empty_errors: bool
    needs_user_agent: bool
    ascii_local_parts: bool
    reports_quota: bool
    trace_header: str


PROFILES: dict[ProfileName, Profile] = {
    "iresendly": Profile(
        still_running=Problem(409, "idempotency_conflict", _STILL_RUNNING),
        other_body=Problem(409, "idempotency_conflict", _OTHER_BODY),
        bad_key=Problem(401, "invalid_api_key", _BAD_KEY),
        bad_key_on_read=Problem(401, "invalid_api_key", _BAD_KEY),
        suspended=Problem(403, "suspended", "This account is suspended."),
        remembers_account_faults=True,
        permissive_status=200,
        lists_empty_errors=True,
        needs_user_agent=False,
        ascii_local_parts=False,
        reports_quota=False,
        trace_header="x-request-id",
    ),
    "resend": Profile(
        still_running=Problem(409, "concurrent_idempotent_requests", _STILL_RUNNING),
        other_body=Problem(409, "invalid_idempotent_request", _OTHER_BODY),
        # Resend gives a bad key the same name as a bad field. Only the message tells them apart.
        bad_key=Problem(401, "validation_error", _BAD_KEY),
        bad_key_on_read=Problem(400, "validation_error", _BAD_KEY),
        suspended=Problem(403, "suspended_api_key", "This API key is suspended."),
        remembers_account_faults=False,
        permissive_status=202,
        lists_empty_errors=False,
        needs_user_agent=True,
        ascii_local_parts=True,
        reports_quota=True,
        trace_header="cf-ray",
    ),
}
