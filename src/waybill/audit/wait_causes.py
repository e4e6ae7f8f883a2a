"""Why work that was ready did not go: what the notices say of a queue on a shard, moment by moment."""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from itertools import pairwise
from typing import NamedTuple

from waybill.audit.wording import in_words
from waybill.domain.events import Blocked, Held, HoldLifted, Notice, Paused, Reason, Resumed, ShardTaken
from waybill.schemas import topics
from waybill.schemas.clickhouse import series


class Cause(NamedTuple):
    name: str
    detail: str


QUEUED = Cause(Reason.QUEUED.value, in_words(Reason.QUEUED))
NO_WORKER = Cause(Reason.NO_WORKER.value, in_words(Reason.NO_WORKER))


class _Steps:
    """A value that changes at known times. Of two changes at one time, the later noted stands."""

    def __init__(self, changes: Iterable[tuple[int, Cause | None]] = ()) -> None:
        self._causes = dict(changes)
        self._times = sorted(self._causes)

    def at(self, moment: int) -> Cause | None:
        index = bisect_right(self._times, moment)
        return self._causes[self._times[index - 1]] if index else None

    def changes(self, start: int, end: int) -> list[int]:
        return self._times[bisect_right(self._times, start) : bisect_right(self._times, end - 1)]


class Conditions:
    """`notices` come in log order. `providers` gives each queue's provider, and `unserved` the time since
    which each shard that has no worker now has had none."""

    def __init__(
        self,
        notices: Iterable[Notice] = (),
        providers: Mapping[str, str] | None = None,
        unserved: Mapping[int, int] | None = None,
    ) -> None:
        self._providers = providers or {}
        self._unserved = unserved or {}
        self._notices: dict[str, list[Notice]] = defaultdict(list)
        for notice in sorted(notices, key=lambda notice: notice.at):
            self._notices[series.series_of(notice)].append(notice)
        self._steps: dict[tuple[int, str], tuple[_Steps, ...]] = {}

    def while_ready(
        self, shard: int, queue: str, start: int, end: int, *, suspect: bool = False
    ) -> Iterator[tuple[int, int, Cause]]:
        """What blocks a queue's suspects need not block the rest of it, and is recorded apart."""
        pause, hold, absence, block, suspects = layers = self._layers(shard, queue)
        for since, until in _cut(layers, start, end):
            if absence.at(since):
                cause = pause.at(since) or hold.at(since) or NO_WORKER
            else:
                cause = pause.at(since) or (suspect and suspects.at(since)) or block.at(since) or QUEUED
            yield since, until, cause

    def while_in(
        self, shard: int, queue: str, start: int, end: int, cause: Cause
    ) -> Iterator[tuple[int, int, Cause]]:
        """For a stretch that has a cause of its own, except while no worker was there to end it."""
        _, _, absence, *_ = self._layers(shard, queue)
        for since, until in _cut([absence], start, end):
            yield since, until, absence.at(since) or cause

    def _layers(self, shard: int, queue: str) -> tuple[_Steps, ...]:
        if (shard, queue) not in self._steps:
            takeovers = self._notices[series.takeovers(shard)]
            self._steps[shard, queue] = (
                _Steps(_pauses(self._notices[series.pauses(queue)])),
                _Steps(_holds(self._notices[series.holds(self._providers.get(queue, ""))])),
                _Steps(_absences(takeovers, self._unserved.get(shard))),
                *(
                    _Steps(_blocks([*takeovers, *self._notices[series.blocks(shard, partition)]]))
                    for partition in (queue, topics.suspect(queue))
                ),
            )
        return self._steps[shard, queue]


def _cut(layers: Iterable[_Steps], start: int, end: int) -> Iterator[tuple[int, int]]:
    return pairwise(sorted({start, end, *(at for steps in layers for at in steps.changes(start, end))}))


def _pauses(notices: list[Notice]) -> Iterator[tuple[int, Cause | None]]:
    for notice, following in pairwise([*notices, None]):
        if isinstance(notice, Paused):
            yield notice.at, Cause(Reason.PAUSED.value, f"paused by {notice.actor}: {notice.note}")
            if notice.until and (following is None or notice.until < following.at):
                yield max(notice.until, notice.at), None
        elif isinstance(notice, Resumed):
            yield notice.at, None


def _holds(notices: list[Notice]) -> Iterator[tuple[int, Cause | None]]:
    for notice in notices:
        if isinstance(notice, Held):
            detail = f"sending through {notice.provider} was held: {in_words(notice.reason)}"
            yield notice.at, Cause(str(notice.reason), detail)
        elif isinstance(notice, HoldLifted):
            yield notice.at, None


def _absences(takeovers: list[Notice], unserved_since: int | None) -> Iterator[tuple[int, Cause | None]]:
    served_from = 0
    for taken in takeovers:
        if isinstance(taken, ShardTaken):
            yield min(max(taken.idle_since, served_from), taken.at), NO_WORKER
            yield taken.at, None
            served_from = taken.at
    if unserved_since is not None:
        yield max(unserved_since, served_from), NO_WORKER


def _blocks(notices: list[Notice]) -> Iterator[tuple[int, Cause | None]]:
    for notice in notices:
        if isinstance(notice, Blocked) and notice.cause:
            cause = in_words(notice.cause)
            detail = f"{notice.detail}: {cause}" if _is_hold(notice) else notice.detail
            yield notice.at, Cause(str(notice.cause), detail or cause)
        else:
            yield notice.at, None


def _is_hold(block: Blocked) -> bool:
    """Of the details that a worker records, this alone leaves out its cause."""
    return block.cause != Reason.PAUSED and block.detail.endswith(" is on hold")
