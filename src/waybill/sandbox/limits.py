"""The account's rate window and quotas."""

import math
from collections import Counter
from datetime import UTC, datetime, timedelta

from waybill.sandbox.messages import Problem, Reply
from waybill.sandbox.settings import AccountSettings


def too_many(name: str, message: str, wait_seconds: float) -> Reply:
    return Problem(429, name, message).reply().with_headers({"retry-after": str(math.ceil(wait_seconds))})


class RateWindow:
    """Counts requests in each whole second. Other programs take their share of it first."""

    def __init__(self) -> None:
        self._second = 0
        self._used = 0

    def take(self, settings: AccountSettings, now: float) -> tuple[Reply | None, dict[str, str]]:
        """The refusal, if the window is full, and the headers that describe the window."""
        if not settings.rate:
            return None, {}
        if int(now) != self._second:
            self._second, self._used = int(now), 0
        room = settings.rate - settings.other_traffic - self._used
        headers = {
            "ratelimit-limit": str(settings.rate),
            "ratelimit-remaining": str(max(room - 1, 0)),
            "ratelimit-reset": "1",
            "ratelimit-policy": f"{settings.rate};w=1",
        }
        if room <= 0:
            message = f"Too many requests. The limit is {settings.rate} a second."
            return too_many("rate_limit_exceeded", message, 1), headers
        self._used += 1
        return None, headers


def _next_midnight(now: float) -> datetime:
    today = datetime.fromtimestamp(now, UTC).replace(hour=0, minute=0, second=0, microsecond=0)
    return today + timedelta(days=1)


def _next_cycle(now: float, billing_day: int) -> datetime:
    tomorrow = _next_midnight(now)
    if tomorrow.day <= billing_day:
        return tomorrow.replace(day=billing_day)
    return (tomorrow.replace(day=28) + timedelta(days=4)).replace(day=billing_day)


class Quotas:
    """Emails accepted in each period, which is known by its name and the time it ends."""

    def __init__(self) -> None:
        self._used: Counter[tuple[str, datetime]] = Counter()

    def take(self, count: int, settings: AccountSettings, now: float) -> Reply | None:
        periods = self._periods(settings, now)
        for (name, reset), quota in periods.items():
            if quota is not None and self._used[name, reset] + count > quota:
                message = f"This request would pass the {name} quota of {quota} emails."
                return too_many(f"{name}_quota_exceeded", message, reset.timestamp() - now)
        for period in periods:
            self._used[period] += count
        return None

    def headers(self, settings: AccountSettings, now: float) -> dict[str, str]:
        return {
            f"x-resend-{name}-quota": str(self._used[name, reset])
            for name, reset in self._periods(settings, now)
        }

    @staticmethod
    def _periods(settings: AccountSettings, now: float) -> dict[tuple[str, datetime], int | None]:
        # Monthly comes first: when both are spent, midnight brings no relief.
        return {
            ("monthly", _next_cycle(now, settings.billing_day)): settings.monthly_quota,
            ("daily", _next_midnight(now)): settings.daily_quota,
        }
