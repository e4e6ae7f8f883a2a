"""One delivery's whole story, as JSON."""

import asyncio
from collections.abc import Iterator
from itertools import accumulate, pairwise

import msgspec

from waybill.audit.filters import UNDELIVERED
from waybill.audit.history import KAFKA_PATIENCE_S, History, read_conditions, read_histories
from waybill.audit.lag import measure_lag
from waybill.audit.references import named, printable
from waybill.audit.waits import Wait, waits
from waybill.audit.wording import iso, iso_or_none
from waybill.domain.events import (
    Attempted,
    Correction,
    Duplicate,
    Erased,
    Event,
    Feedback,
    Forwarded,
    Quarantined,
    Remark,
    Sent,
)
from waybill.errors import UnavailableError, WaybillError
from waybill.ports import Log
from waybill.schemas.clickhouse import Row, Store

_TIMES = ("at", "send_at", "next_attempt_at")


class NotFoundError(WaybillError):
    """What was named is not in the audit, or is no longer kept."""


async def why(store: Store, log: Log, reference: str, now: int) -> Row:
    history = await _look_up(store, reference) or await _not_found(store, log, reference, now)
    conditions = await read_conditions(store, log, "lookup", [history], now)
    fates = await _fates(store, [event.ref for event in history.events if isinstance(event, Forwarded)])
    story = _story(history, waits(history.events, conditions, history.shard, now))
    for event in story["events"]:
        if event["type"] == Forwarded.__name__:
            event["fate"] = fates.get(event["ref"])
    return story


async def _fates(store: Store, copies: list[str]) -> dict[str, str]:
    """Each one's state, or the provider's word that it reached no mailbox."""
    return {
        copy.requested.delivery_id: copy.feedback if copy.feedback in UNDELIVERED else copy.latest["state"]
        for copy in (await read_histories(store, "lookup", copies) if copies else ())
    }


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


def _story(history: History, waited: list[Wait]) -> Row:
    requested, latest, events = history.requested, history.latest, history.events
    ownership = list(_ownership(history))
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
        "feedback_events": [_event(event, history) for event in events if isinstance(event, Feedback)],
        "duplicates": [event.ref for event in events if isinstance(event, Duplicate)],
        "forwarded_from": requested.forwarded_from or None,
        "forwarded_as": [event.ref for event in events if isinstance(event, Forwarded)],
        "erased": any(isinstance(event, Erased) for event in events),
        "admitted": history.admitted,
        "shard": history.shard,
        "offset": requested.offset,
        "ownership": ownership,
        "events": [_event(event, history) for event in _in_order(history)],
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


def _event(event: Event, history: History) -> Row:
    fields = msgspec.json.decode(msgspec.json.encode(event))
    del fields["delivery_id"]
    if isinstance(event, Quarantined):  # acceptance quarantines all else that is suspect
        fields["past_allowance"] = bool(history.requested.suspect) and not history.requested.quarantined
    times = {name: iso_or_none(fields[name]) for name in _TIMES if name in fields}
    return {"type": type(event).__name__, "at": None, **fields, **times}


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
