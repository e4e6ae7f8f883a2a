"""What `doctor` reports."""

from enum import StrEnum
from typing import NamedTuple


class Grade(StrEnum):
    OK = "ok"
    WARN = "warn"
    FAIL = "fail"
    SKIP = "skip"


class Finding(NamedTuple):
    check: str
    grade: Grade
    detail: str
    fix: str = ""  # for every grade but `ok`

    @classmethod
    def failed(cls, check: str, error: object) -> "Finding":
        """Waybill's errors say what happened, and then what to do."""
        detail, _, fix = str(error).partition(". ")
        return cls(check, Grade.FAIL, f"{detail.removesuffix('.')}.", fix or "Put that right, and try again.")
