"""Lays out the overview's chart of attempts. Positions are percentages, so text keeps its size."""

from collections import Counter
from collections.abc import Iterator
from datetime import datetime
from itertools import accumulate, count
from typing import Any

from waybill.audit.status_figures import AttemptsAt
from waybill.audit.wording import milliseconds

_CLASSES = ("2xx", "4xx", "5xx", "none")


def attempts_chart(points: list[AttemptsAt], tick_ms: int) -> dict[str, Any]:
    totals = sum((Counter(point.attempts) for point in points), Counter[str]())
    classes = [*_CLASSES, *sorted(totals.keys() - {*_CLASSES})]
    top, step = _round_up(max(sum(point.attempts.values()) for point in points)), 100 / len(points)
    bars = []
    for index, point in enumerate(points):
        counts = [point.attempts.get(name, 0) for name in classes]
        bars += [
            {
                "x": round((index + 0.12) * step, 2),
                "y": round(100 - 100 * reached / top, 2),
                "height": round(100 * attempts / top, 2),
                "class": name,
                "attempts": attempts,
                "at": point.start,
            }
            for name, attempts, reached in zip(classes, counts, accumulate(counts), strict=True)
            if attempts
        ]
    starts = [milliseconds(datetime.fromisoformat(point.start)) for point in points]
    marked = [index for index, start in enumerate(starts) if start % tick_ms == 0]
    return {
        "bars": bars,
        "bar_width": round(step * 0.76, 2),
        "top": top,
        "totals": [(name, totals[name]) for name in classes],
        "ticks": [{"x": round(index * step, 2), "at": points[index].start} for index in marked],
    }


def _round_up(most: int) -> int:
    """To a round number whose half is whole."""
    rounds: Iterator[int] = (lead * 10**power for power in count() for lead in (2, 4, 6, 10))
    return next(top for top in rounds if top >= most)
