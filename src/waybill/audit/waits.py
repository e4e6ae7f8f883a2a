"""The cause of every stretch between a delivery's acceptance and its outcome. Pure: no store, no clock."""

from collections.abc import Iterable, Iterator
from itertools import accumulate
from typing import Literal, NamedTuple

from waybill.audit.wait_causes import Cause, Conditions
from waybill.audit.wording import in_words, length, reply_in_words
from waybill.domain.events import (
    Attempted,
    BroughtForward,
    Correction,
    Deferred,
    DeliveryRequested,
    Event,
    Failed,
    Quarantined,
    Reason,
    State,
    Step,
)
from waybill.domain.lifecycle import FINAL, PARKED, TRANSITIONS, state_of
from waybill.domain.retry import DelaySource

Kind = Literal["ready", "attempt", "deferral", "parked"]

_ENDINGS = tuple({row.step for row in TRANSITIONS if state_of(row.after) in FINAL | PARKED})
_SCHEDULED = Cause(Reason.SCHEDULED.value, in_words(Reason.SCHEDULED))
_CHOICES: dict[str, str] = {
    DelaySource.RETRY_AFTER: "as the provider asked",
    DelaySource.CAPPED: "the longest that the settings allow",
    DelaySource.BACKOFF: "by backoff",
    DelaySource.MALFORMED: "by backoff, because Retry-After could not be read",
    DelaySource.PAST: "by backoff, because Retry-After was already past",
    DelaySource.HOLD: "while sending through the provider was held",
    DelaySource.SPLIT: "to try again in a smaller batch",
    DelaySource.LINKS: "to try again with its files as links",
    DelaySource.RECHECK: "to learn whether this email or the account is at fault",
    DelaySource.INTERRUPTED: "after its worker stopped in mid-attempt",
}


class Wait(NamedTuple):
    start: int
    end: int
    kind: Kind
    cause: str
    detail: str
    queue: str


def steps_of(events: Iterable[Event]) -> list[DeliveryRequested | Step]:
    """In the order that they happened, each once."""
    steps = (event for event in events if isinstance(event, DeliveryRequested | Step))
    by_seq = {step.seq if isinstance(step, Step) else 0: step for step in steps}
    return [by_seq[seq] for seq in sorted(by_seq)]


def waits(events: Iterable[Event], conditions: Conditions, shard: int, now: int) -> list[Wait]:
    """From one delivery's events, in any order. Each wait starts where the one before it ends.

    They run to the outcome, or to `now` if the delivery is open. Parking is an outcome until someone acts.
    """
    steps = steps_of(events)
    # Clocks differ and step back. A step never counts as earlier than the one before it.
    times = list(accumulate([*(step.at for step in steps), now], max))
    if isinstance(steps[-1], _ENDINGS):
        times.pop()
    found: list[Wait] = []
    deferral = _SCHEDULED
    suspect = any(isinstance(step, DeliveryRequested) and step.suspect for step in steps)
    for step, start, end in zip(steps, times, times[1:], strict=False):
        if isinstance(step, Deferred):
            deferral = _deferral(step)
        suspect = suspect and not isinstance(step, Quarantined)  # whoever releases it vouches for it
        for kind, (since, until, cause) in _after(step, start, end, deferral, conditions, shard, suspect):
            _extend(found, Wait(since, until, kind, *cause, step.queue))
    return found


def _after(
    step: DeliveryRequested | Step,
    start: int,
    end: int,
    deferral: Cause,
    conditions: Conditions,
    shard: int,
    suspect: bool,
) -> Iterator[tuple[Kind, tuple[int, int, Cause]]]:
    match step:
        case Attempted():
            cause = Cause(Reason.IN_PROGRESS.value, f"attempt {step.attempt} was with {step.provider}")
            for piece in conditions.while_in(shard, step.queue, start, end, cause):
                yield "attempt", piece
        case Failed():
            yield "parked", (start, end, Cause(str(step.reason), f"set aside: {in_words(step.reason)}"))
        case Quarantined():
            yield "parked", (start, end, Cause(State.QUARANTINED.value, f"in quarantine ({step.reason})"))
        case _:
            due = min(max(_due(step), start), end)
            yield "deferral", (start, due, deferral)
            for piece in conditions.while_ready(shard, step.queue, due, end, suspect=suspect):
                yield "ready", piece


def _due(step: DeliveryRequested | Step) -> int:
    match step:
        case DeliveryRequested():
            return step.send_at
        case Deferred() | BroughtForward() | Correction():
            return step.next_attempt_at
        case _:
            return 0


def _extend(found: list[Wait], wait: Wait) -> None:
    if wait.start == wait.end:
        return
    if found and found[-1][2:] == wait[2:]:
        found[-1] = found[-1]._replace(end=wait.end)
    else:
        found.append(wait)


def _deferral(event: Deferred) -> Cause:
    if event.reason == Reason.SCHEDULED:
        return _SCHEDULED
    if event.delay_source == DelaySource.STAFF_RESERVE:
        return Cause(event.reason, "the rest of that day's quota was kept for staff mail")
    asked = f"Retry-After: {event.retry_after}" if event.retry_after else ""
    reply = ", ".join(filter(None, (reply_in_words(event.status, event.error_name), asked)))
    delay = f"delayed {length(event.delay_ms)} {_CHOICES.get(event.delay_source, '')}".strip()
    return Cause(str(event.reason), f"{in_words(event.reason)}{f' ({reply})' if reply else ''}; {delay}")
