"""How a detector does on labelled messages."""

from collections.abc import Iterable
from typing import NamedTuple

from training.corpus import LOOKALIKE, ORDINARY, Message
from waybill.domain.hazards.detector import Verdict

Judged = list[tuple[Message, Verdict]]


class Figures(NamedTuple):
    """The share of each sort of message."""

    emergencies: float
    lookalikes: float
    ordinary: float

    def __str__(self) -> str:
        return ", ".join(f"{share:.1%} of {name}" for name, share in self._asdict().items())


def paged(judged: Judged) -> Figures:
    return _figures([(message, verdict.sure) for message, verdict in judged])


def doubted(judged: Judged) -> Figures:
    return _figures([(message, bool(verdict.kind) and not verdict.sure) for message, verdict in judged])


def summary(judged: Judged) -> str:
    named = _share(
        verdict.kind == each.label for each, verdict in judged if each.is_emergency and verdict.sure
    )
    return f"  paged: {paged(judged)}\n  doubtful: {doubted(judged)}\n  kind named rightly: {named:.1%}"


def _figures(marks: list[tuple[Message, bool]]) -> Figures:
    return Figures(
        _share(mark for message, mark in marks if message.is_emergency),
        _share(mark for message, mark in marks if message.label == LOOKALIKE),
        _share(mark for message, mark in marks if message.label == ORDINARY),
    )


def _share(marks: Iterable[bool]) -> float:
    counted = list(marks)
    return sum(counted) / max(1, len(counted))
