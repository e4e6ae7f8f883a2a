"""When the office is open."""

import re
from datetime import date, datetime, tzinfo
from typing import NamedTuple

_DAYS = ["mon", "tue", "wed", "thu", "fri", "sat", "sun"]
_DAY_MINUTES = 24 * 60
_WEEK_MINUTES = 7 * _DAY_MINUTES
_QUARTER_HOUR_MS = 900_000
_DAY = f"({'|'.join(_DAYS)})[a-z]*"
_TIME = r"([01]?\d|2[0-3]|24(?=:00)):([0-5]\d)"
_HOURS = rf"\s*{_DAY}(?:\s*[-–]\s*{_DAY})?\s+{_TIME}\s*[-–]\s*{_TIME}\s*"


class Shift(NamedTuple):
    start: int  # minutes from Monday 00:00
    length: int


def parse_hours(text: str) -> list[Shift]:
    """`mon-fri 09:00-17:00`. Hours that end before they start run past midnight."""
    found = re.fullmatch(_HOURS, text.lower())
    if found is None:
        raise ValueError(f'{text!r} is not days and hours; write it like "mon-fri 09:00-17:00"')
    first, last = _DAYS.index(found[1]), _DAYS.index(found[2] or found[1])
    opens, closes = int(found[3]) * 60 + int(found[4]), int(found[5]) * 60 + int(found[6])
    if closes < opens and len(found[5]) == 1:
        raise ValueError(f"{text!r} could end in the morning or the afternoon; write 05:00 or 17:00")
    length = (closes - opens) % _DAY_MINUTES or _DAY_MINUTES
    return [Shift((first + day) % 7 * _DAY_MINUTES + opens, length) for day in range((last - first) % 7 + 1)]


class Office(NamedTuple):
    zone: tzinfo
    shifts: tuple[Shift, ...]
    closed_dates: frozenset[date]

    def is_open(self, at: int) -> bool:
        local = datetime.fromtimestamp(at // 1000, self.zone)
        minute = local.weekday() * _DAY_MINUTES + local.hour * 60 + local.minute
        on_shift = any((minute - start) % _WEEK_MINUTES < length for start, length in self.shifts)
        return on_shift and local.date() not in self.closed_dates

    def sample_times(self) -> dict[bool, int]:
        """A time at which it is open and one at which it is closed, if it ever is."""
        return {self.is_open(at): at for at in range(0, _WEEK_MINUTES * 60_000, _QUARTER_HOUR_MS)}
