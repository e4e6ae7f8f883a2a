"""The drill's five kinds of 429, and what must follow each."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from waybill.domain.events import Attempted, Deferred, DeliveryRequested, Event, Failed, Sent
from waybill.domain.retry import DelaySource
from waybill.sandbox import Fault, Ledger

CAP_MS = 2_000


class Throttle(NamedTuple):
    name: str
    fault: Fault
    source: DelaySource
    least_ms: int


THROTTLES = (
    Throttle("seconds", Fault(status=429, retry_after=1), DelaySource.RETRY_AFTER, 1_000),
    Throttle("date", Fault(status=429, retry_after=2, date_form="imf"), DelaySource.RETRY_AFTER, 2_000),
    Throttle("malformed", Fault(status=429, retry_after="soon"), DelaySource.MALFORMED, 1),
    Throttle("none", Fault(status=429), DelaySource.BACKOFF, 1),
    Throttle("above the cap", Fault(status=429, retry_after=3_600), DelaySource.CAPPED, CAP_MS),
)


class Played(NamedTuple):
    key: str
    id: str
    repeat_id: str
    queue: str
    throttle: Throttle | None


class Verdict(NamedTuple):
    key: str
    queue: str
    throttle: str
    retry_after: str
    delay_ms: int | None  # from the refusal to `next_attempt_at`
    waited_ms: int | None  # between the two requests, as the sandbox saw them
    accepted: int
    breaches: list[str]


def judge(played: Played, events: Sequence[Event], ledger: Ledger) -> Verdict:
    deferred = next((event for event in events if isinstance(event, Deferred)), None)
    keys = {event.request_key for event in events if isinstance(event, Attempted)}
    arrivals = [round(request.at * 1_000) for request in ledger.requests if request.key in keys]
    accepted = ledger.deliveries[played.id] + ledger.deliveries[played.repeat_id]
    breaches = [*_singular(events, accepted), *_never_early(events, arrivals)]
    if played.throttle:
        breaches += _moved_forward(played.throttle, deferred)
    return Verdict(
        key=played.key,
        queue=played.queue,
        throttle=played.throttle.name if played.throttle else "",
        retry_after=deferred.retry_after if deferred else "",
        delay_ms=deferred.next_attempt_at - deferred.at if deferred else None,
        waited_ms=arrivals[1] - arrivals[0] if arrivals[1:] else None,
        accepted=accepted,
        breaches=breaches,
    )


def _singular(events: Sequence[Event], accepted: int) -> Iterator[str]:
    if failed := next((event for event in events if isinstance(event, Failed)), None):
        yield f"It failed as {failed.reason}. Check its template, and its queue's max_attempts and max_age."
        return
    if accepted != 1:
        yield f"The sandbox accepted it {accepted} times."
    for kind in (DeliveryRequested, Sent):
        if (count := sum(isinstance(event, kind) for event in events)) != 1:
            yield f"It has {count} {kind.__name__} events."


def _never_early(events: Sequence[Event], arrivals: list[int]) -> Iterator[str]:
    attempts = {event.attempt: event.at for event in events if isinstance(event, Attempted)}
    for deferred in (event for event in events if isinstance(event, Deferred)):
        due = deferred.next_attempt_at
        if early := due - min([due, attempts.get(deferred.attempt + 1, due), *arrivals[deferred.attempt :]]):
            yield f"It was claimed {early} ms before its next_attempt_at."


def _moved_forward(throttle: Throttle, deferred: Deferred | None) -> Iterator[str]:
    if deferred is None:
        yield "It was never deferred."
        return
    delay = deferred.next_attempt_at - deferred.at
    if not throttle.least_ms <= delay <= 2 * CAP_MS:
        yield f"Its next_attempt_at moved by {delay} ms, not by {throttle.least_ms} to {2 * CAP_MS} ms."
    if deferred.delay_source != throttle.source:
        yield f"Its delay was chosen as {deferred.delay_source}, not as {throttle.source}."
