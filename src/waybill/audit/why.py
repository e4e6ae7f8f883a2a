"""A delivery's whole story as JSON, with what was linked to it and what people did."""

import asyncio
from collections.abc import Iterator, Mapping
from itertools import accumulate, pairwise

import msgspec

from waybill.audit.cases import handling_of
from waybill.audit.filters import UNDELIVERED
from waybill.audit.history import KAFKA_PATIENCE_S, History, read_histories, read_waits
from waybill.audit.lag import measure_lag
from waybill.audit.references import named, printable
from waybill.audit.waits import Wait
from waybill.audit.wording import iso, iso_or_none
from waybill.domain.events import (
    Attempted,
    CaseRemark,
    Correction,
    Deferred,
    Duplicate,
    Erased,
    Event,
    Failed,
    Feedback,
    Forwarded,
    Intervention,
    Linked,
    Quarantined,
    Remark,
    Response,
    Sent,
)
from waybill.errors import UnavailableError, WaybillError
from waybill.ports import Log
from waybill.schemas.clickhouse import Row, Store, Workload

_TIMES = ("at", "send_at", "next_attempt_at", "due_at")
_OUTCOMES = (Deferred, Sent, Failed, Feedback, Forwarded, Intervention)

Known = Mapping[str, History]


class NotFoundError(WaybillError):
    """What was named is not in the audit, or is no longer kept."""


async def why(store: Store, log: Log, reference: str, now: int) -> Row:
    history = await _look_up(store, reference) or await _not_found(store, log, reference, now)
    [story] = await stories(store, log, "lookup", [history], now)
    return story


async def stories(
    store: Store, log: Log, workload: Workload, histories: list[History], now: int
) -> list[Row]:
    known = await _with_relatives(store, workload, histories)
    waited = await read_waits(store, log, workload, histories, now)
    handled = [each.id for each in known.values() if any(isinstance(e, CaseRemark) for e in each.events)]
    handling = await handling_of(store, workload, handled, now)
    return [
        _story(history, waited[history.id], known) | handling[history.requested.case] for history in histories
    ]


async def _with_relatives(store: Store, workload: Workload, histories: list[History]) -> dict[str, History]:
    """These, their cases' first deliveries, and all that is linked to either."""
    known: dict[str, History] = {}
    while histories:
        known |= {each.id: each for each in histories}
        named_there = {ref for each in histories for ref in (each.requested.case, *_links(each))}
        histories = await read_histories(store, workload, named_there - known.keys())
    return known


def _links(history: History) -> list[str]:
    return [event.ref for event in history.events if isinstance(event, Linked | Forwarded)]


def _made_from(history: History, known: Known) -> list[History]:
    """At every remove, oldest first."""
    found = {history.id: history}
    for each in (queue := [history]):
        for ref in (*_links(each), *_links(known.get(each.requested.case, each))):
            if ref in known and ref not in found and known[ref].requested.forwarded_from == each.id:
                queue.append(found.setdefault(ref, known[ref]))
    return sorted(queue[1:], key=lambda each: (each.requested.at, each.id))


def _linked(history: History) -> Row:
    return {
        "id": history.id,
        "queue": history.latest["queue"],
        "cause": history.cause,
        "state": history.latest["state"],
        "reason": history.reason or None,
        "feedback": history.feedback or None,
        "at": iso(history.requested.at),
    }


def _linked_events(history: History, linked: list[History], known: Known) -> Iterator[Row]:
    """What happened elsewhere in its case: how its linked deliveries fared and, if it is one, what people did."""
    for each in linked:
        for event in _in_order(each):
            if isinstance(event, _OUTCOMES):
                yield _event(event, each, known) | {"linked": _linked(each)}
    if (first := known.get(history.requested.case, history)) is not history:
        concerned = {history.id, *(each.id for each in linked)}
        for event in first.events:
            if isinstance(event, Response) or (isinstance(event, CaseRemark) and event.via in concerned):
                yield _event(event, first, known)


async def _look_up(store: Store, reference: str) -> History | None:
    """Most are a delivery's own id, which takes one query."""
    histories = await read_histories(store, "lookup", [printable(reference)])
    if not histories and (meant := await named(store, "lookup", [reference])):
        histories = await read_histories(store, "lookup", meant[reference])
    return next(iter(histories), None)


async def _not_found(store: Store, log: Log, reference: str, now: int) -> History:
    missing = f"The audit has no delivery with the reference {printable(reference).strip()!r}."
    try:
        async with asyncio.timeout(3 * KAFKA_PATIENCE_S):
            lag = await measure_lag(store, log, now)
    except (UnavailableError, TimeoutError):
        advice = "Kafka did not answer, so it is not known how far behind the audit is."
        raise NotFoundError(f"{missing} {advice}") from None
    # The projector may have passed it between the look-up and the measuring.
    if history := await _look_up(store, reference):
        return history
    raise NotFoundError(f"{missing} {lag.in_words()}")


def _story(history: History, waited: list[Wait], known: Known) -> Row:
    requested, latest, events = history.requested, history.latest, history.events
    ownership, linked = list(_ownership(history)), _made_from(history, known)
    sent = next((event for event in events if isinstance(event, Sent)), None)
    return {
        "id": requested.delivery_id,
        "reference": requested.reference or None,
        "state": latest["state"],
        "reason": history.reason or None,
        "seq": max(row["seq"] for row in history.rows),
        **{key: ownership[-1][key] for key in ("queue", "owner", "recipients", "template_revision")},
        "form": requested.form,
        "rule": requested.rule,
        "hazard": requested.hazard or None,
        "possible_hazard": requested.possible_hazard or None,
        "suspect": requested.suspect or None,
        "settings_revision": requested.settings_revision,
        "delivery_key": requested.delivery_key,
        "audit_fields": requested.audit_fields,
        "accepted_at": iso(requested.at),
        "attempt_count": sum(isinstance(event, Attempted) for event in events),
        "next_attempt_at": iso_or_none(latest["due"]),
        "provider_message_id": sent.provider_message_id if sent else None,
        "feedback": history.feedback or None,
        "feedback_events": [_event(event, history, known) for event in events if isinstance(event, Feedback)],
        "duplicates": [event.ref for event in events if isinstance(event, Duplicate)],
        "forwarded_from": requested.forwarded_from or None,
        "forwarded_as": [event.ref for event in events if isinstance(event, Forwarded)],
        "source": requested.source or None,
        "case_id": requested.case_id or requested.forwarded_from or None,
        "cause": history.cause or None,
        "linked": [*map(_linked, linked)],
        "erased": any(isinstance(event, Erased) for event in events),
        "admitted": history.admitted,
        "shard": history.shard,
        "offset": requested.offset,
        "ownership": ownership,
        "events": [_event(event, history, known) for event in _in_order(history)],
        "linked_events": [*_linked_events(history, linked, known)],
        "waits": [_wait(wait) for wait in waited],
    }


def _in_order(history: History) -> list[Event]:
    """Steps keep their order whatever the clocks say, and remarks go among them by time."""
    steps: list[Event] = [event for event in history.events if not isinstance(event, Remark)]
    timed = list(zip(accumulate((step.at for step in steps), max), steps, strict=True))
    # Feedback has the provider's time, and cannot be earlier than the attempt or the answer that it follows.
    offered = [at for at, step in timed if isinstance(step, Attempted)][:1]
    answered = [at for at, step in timed if isinstance(step, Sent) and not step.replayed]
    taken_at = max([steps[0].at, *offered, *answered])
    timed += [
        (max(remark.at, taken_at if isinstance(remark, Feedback) else steps[0].at), remark)
        for remark in history.events[len(steps) :]
    ]
    return [event for _, event in sorted(timed, key=lambda pair: pair[0])]


def _ownership(history: History) -> Iterator[Row]:
    pins = [history.requested, *(event for event in history.events if isinstance(event, Correction))]
    for pin, following in pairwise([*pins, None]):
        assert pin is not None
        correction = pin if isinstance(pin, Correction) else None
        yield {
            "from": iso(pin.at),
            "to": iso(following.at) if following else None,
            "queue": pin.queue,
            "owner": pin.owner,
            "recipients": list(pin.recipients),
            "template_revision": pin.template_revision,
            "rule": correction.action if correction else history.requested.rule,
            "actor": correction.actor if correction else None,
            "note": correction.note if correction else None,
        }


def _event(event: Event, history: History, known: Known) -> Row:
    fields = msgspec.json.decode(msgspec.json.encode(event))
    del fields["delivery_id"]
    if isinstance(event, Quarantined):  # acceptance quarantines all else that is suspect
        fields["past_allowance"] = bool(history.requested.suspect) and not history.requested.quarantined
    if isinstance(event, Forwarded):
        fields["fate"] = _fate(known[event.ref]) if event.ref in known else None
    if isinstance(event, CaseRemark) and event.via != history.id and event.via in known:
        fields["via_queue"] = known[event.via].latest["queue"]
    times = {name: iso_or_none(fields[name]) for name in _TIMES if name in fields}
    return {"type": type(event).__name__, "at": None, **fields, **times}


def _fate(copy: History) -> str:
    """Its state, or the provider's word that it reached no mailbox."""
    return copy.feedback if copy.feedback in UNDELIVERED else str(copy.latest["state"])


def _wait(wait: Wait) -> Row:
    return {
        "from": iso(wait.start),
        "to": iso(wait.end),
        "seconds": (wait.end - wait.start) / 1000,
        "cause": wait.cause,
        "detail": wait.detail,
        "kind": wait.kind,
        "queue": wait.queue,
    }
