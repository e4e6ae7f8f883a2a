"""Lays out a delivery's drawn timeline. Positions are percentages, so text keeps its size."""

import math
from bisect import bisect_right
from datetime import datetime
from itertools import accumulate
from typing import Any

from waybill.audit.timeline import NOTICEABLE_S
from waybill.schemas.clickhouse import Row

Shapes = dict[str, Any]

_FEW_WAITS = 4
_OUTCOME_PX = 104
_TICK_GAP_PX = 84
_TICK_PX = 60
_MARK_PX = 32
_NEVER = "~"  # sorts after any time
_ROW_PX = 840  # what a window of 1280 px leaves


class _Axis:
    """Each wait gets a width that grows with the logarithm of its length, so that a second stays
    readable beside a day. Within a wait, time runs evenly."""

    def __init__(self, waits: list[Row], width: float) -> None:
        self._waits = waits
        self._starts = [_seconds(wait["from"]) for wait in waits]
        self.edges = [0.0, *accumulate(map(_width, waits))]
        self.width = width

    def at(self, moment: str) -> float:
        index = bisect_right(self._starts, _seconds(moment)) - 1
        if index < 0:
            return 0
        share = min((_seconds(moment) - self._starts[index]) / self._waits[index]["seconds"], 1)
        return float(self.edges[index] + share * (self.edges[index + 1] - self.edges[index]))

    def span(self, left: float, right: float) -> Shapes:
        return {"x": round(100 * left / self.width, 3), "width": round(100 * (right - left) / self.width, 3)}


def timeline_drawing(story: Row) -> Shapes:
    """In rows, like lines of text, so that a long one is never cut off."""
    roomy = len(story["waits"]) <= _FEW_WAITS
    waits = [wait | {"labelled": roomy or _is_notable(wait)} for wait in story["waits"]]
    rows, attempts = _wrapped(waits), _attempts(story["events"])
    width = _ROW_PX if len(rows) > 1 else sum(map(_width, waits)) + _OUTCOME_PX
    cuts = ["", *(row[0]["from"] for row in rows[1:]), _NEVER]
    drawn = [_row(story, row, attempts, width, *cuts[n : n + 2]) for n, row in enumerate(rows)]
    return {"width": round(width), "waits": len(waits), "rows": drawn}


def _wrapped(waits: list[Row]) -> list[list[Row]]:
    """The last row keeps room for the outcome, and an attempt's mark is never at the very edge."""
    rows: list[list[Row]] = [[]]
    used = 0.0
    for wait in waits:
        room = _ROW_PX - (_OUTCOME_PX if wait is waits[-1] else _MARK_PX)
        if rows[-1] and used + _width(wait) > room:
            rows.append([])
            used = 0
        rows[-1].append(wait)
        used += _width(wait)
    return rows


def _row(story: Row, waits: list[Row], attempts: list[Shapes], width: float, start: str, end: str) -> Shapes:
    """What happened from `start` until `end`, which are times as the story writes them."""
    axis = _Axis(waits, width)
    right = axis.width if end == _NEVER else axis.edges[-1]
    everyone = [owner | {"present": not owner["to"]} for owner in story["ownership"]]
    owners = [owner for owner in everyone if owner["from"] < end and (owner["to"] or _NEVER) > start]
    handovers = [0, *(axis.at(owner["from"]) for owner in owners[1:]), right]
    marks = [(attempt, axis.at(attempt["at"])) for attempt in attempts if start <= attempt["at"] < end]
    return {
        "owners": [owner | axis.span(*handovers[n : n + 2]) for n, owner in enumerate(owners)],
        "waits": [wait | axis.span(*axis.edges[n : n + 2]) for n, wait in enumerate(waits)],
        "outcome": axis.span(axis.edges[-1], right) if end == _NEVER else None,
        "attempts": [attempt | axis.span(left, left) for attempt, left in marks],
        "ticks": _ticks([start or story["accepted_at"], *(wait["to"] for wait in waits)], axis),
    }


def _attempts(events: list[Row]) -> list[Shapes]:
    attempts: list[Shapes] = []
    for event in events:
        if event["type"] == "Attempted":
            attempts.append({"number": event["attempt"], "at": event["at"], "ended": "", "status": 0})
        elif event["type"] in ("Deferred", "Sent", "Failed") and attempts and not attempts[-1]["ended"]:
            attempts[-1] |= {"ended": event["type"].lower(), "status": event.get("status", 0)}
    return attempts


def _ticks(moments: list[str], axis: _Axis) -> list[Shapes]:
    """From the right, so that the last has its place, and each labelled wait its start."""
    ticks, room_until = [], axis.width + _TICK_GAP_PX - _TICK_PX
    for moment, edge in reversed([*zip(moments, axis.edges, strict=True)]):
        if edge + _TICK_GAP_PX <= room_until:
            ticks.append({"at": moment, **axis.span(edge, edge)})
            room_until = edge
    return ticks[::-1]


def _is_notable(wait: Row) -> bool:
    return bool(wait["seconds"] >= NOTICEABLE_S or wait["kind"] in ("deferral", "parked"))


def _width(wait: Row) -> float:
    if not wait["labelled"]:
        return _MARK_PX if wait["kind"] == "attempt" else 10
    return max(88, 24 + 6.5 * len(wait["cause"])) + 28 * math.log10(1 + wait["seconds"])


def _seconds(moment: str) -> float:
    return datetime.fromisoformat(moment).timestamp()
