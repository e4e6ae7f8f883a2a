"""`doctor`'s look at this machine's disk and clock."""

import os
import shutil
from email.utils import mktime_tz, parsedate_tz
from pathlib import Path

from waybill.upkeep.findings import Finding, Grade
from waybill.upkeep.log_checks import MAX_SKEW_MS, SET_THE_CLOCK

_LEAST_FREE_BYTES = 500_000_000
_LOW_FREE_BYTES = 2_000_000_000
_LOW_FREE_SHARE = 0.05


def check_disk(data_dir: Path) -> Finding:
    usage = shutil.disk_usage(_nearest(data_dir))
    return judge_space(data_dir, usage.free, usage.total)


def judge_space(data_dir: Path, free: int, total: int) -> Finding:
    detail = f"{free / 1e9:,.1f} GB of {total / 1e9:,.1f} GB is free for {data_dir}."
    if free >= max(_LOW_FREE_BYTES, total * _LOW_FREE_SHARE):
        return Finding("disk", Grade.OK, detail)
    fix = "Free some space, or shorten content_retention. Forms are refused when the log's disk is full."
    return Finding("disk", Grade.FAIL if free < _LEAST_FREE_BYTES else Grade.WARN, detail, fix)


def check_uploads_folder(folder: Path) -> Finding:
    """It writes nothing, since the service could not use a folder that another user had made."""
    nearest = _nearest(folder)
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


def _nearest(path: Path) -> Path:
    return next(each for each in (path, *path.parents) if os.path.exists(each))
