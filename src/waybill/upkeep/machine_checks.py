"""`doctor`'s look at this machine's disk and clock."""

import os
from email.utils import mktime_tz, parsedate_tz
from pathlib import Path

from waybill.disk import Space, nearest_existing
from waybill.upkeep.findings import Finding, Grade
from waybill.upkeep.log_checks import MAX_SKEW_MS, SET_THE_CLOCK


def judge_space(data_dir: Path, space: Space) -> Finding:
    detail = f"{space.free / 1e9:,.1f} GB of {space.total / 1e9:,.1f} GB is free for {data_dir}."
    if not space.is_low:
        return Finding("disk", Grade.OK, detail)
    fix = "Free some space, or shorten content_retention. Forms are refused when the log's disk is full."
    return Finding("disk", Grade.WARN if space.spare > 0 else Grade.FAIL, detail, fix)


def check_uploads_folder(folder: Path) -> Finding:
    """It writes nothing, since the service could not use a folder that another user had made."""
    nearest = nearest_existing(folder)
    if nearest.is_dir() and os.access(nearest, os.R_OK | os.W_OK | os.X_OK):
        return Finding("files", Grade.OK, f"Uploads can be kept in {folder}.")
    fix = "Run this as the user who runs Waybill, and make data_dir a folder of that user's."
    return Finding("files", Grade.FAIL, f"{nearest} is not a folder that can be written to.", fix)


def judge_date(provider: str, date: str, asked_at: int, answered_at: int) -> Finding | None:
    """Against the `Date` of a provider's reply, if it has one."""
    if (parsed := parsedate_tz(date)) is None:
        return None
    try:
        theirs = mktime_tz(parsed) * 1_000  # unlike a naive datetime, it takes a date with no zone as UTC
    except (ValueError, OverflowError):
        return None
    if asked_at - MAX_SKEW_MS <= theirs <= answered_at + MAX_SKEW_MS:
        return Finding("clock", Grade.OK, f"This machine's clock agrees with that of provider {provider}.")
    skew = f"{abs(theirs - answered_at) / 1_000:,.0f} s {'behind' if theirs > answered_at else 'ahead of'}"
    return Finding("clock", Grade.FAIL, f"This machine is {skew} provider {provider}.", SET_THE_CLOCK)
