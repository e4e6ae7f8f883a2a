"""Audit trails to order: events as a worker would write them, and a projection to put them in."""

import asyncio
import json
import os
from contextlib import asynccontextmanager, suppress
from itertools import count

import msgspec

from tests.support.waiting import eventually
from waybill.adapters.clock import SystemClock
from waybill.audit import Audit
from waybill.config.values import format_duration
from waybill.consumers.projector.loop import Projector, log_places
from waybill.control import Control
from waybill.domain import events as e
from waybill.domain.content import Content, Field, Request
from waybill.domain.control import QueueDefinition, SettingsRevision, TemplateRevision
from waybill.domain.ids import new_id
from waybill.journal import record_events
from waybill.ports import Write
from waybill.schemas import codec, topics
from waybill.upkeep.patience import patiently

T0 = 1_767_603_600_000  # 2026-01-05T09:00:00Z
HOUR = 3_600_000


def settings_with(revision, **objectives):
    queues = {queue: {"objective": format_duration(ms)} for queue, ms in objectives.items()}
    return SettingsRevision(revision=revision, document=json.dumps({"queues": queues}))


DEFINITIONS = [
    *(
        QueueDefinition(
            name=name,
            owner=f"{name}-team",
            priority=2,
            objective_ms=HOUR,
            max_attempts=5,
            max_age_ms=HOUR,
            provider="main",
        )
        for name in ("leasing", "maintenance", "review")
    ),
    TemplateRevision(revision="t1", name="default", subject="Hello", text="{{ message }}", html="<p>"),
    settings_with("s1", leasing=HOUR, maintenance=HOUR, review=HOUR),
]


def example(cls, **given):
    """With an empty value in each field that has no default."""
    empty = {
        f.name: (getattr(f.type, "__origin__", f.type))() for f in msgspec.structs.fields(cls) if f.required
    }
    return cls(**empty | {name: value for name, value in given.items() if name in cls.__struct_fields__})


class Trail:
    """One delivery. Each method adds a step, at a number of milliseconds after acceptance."""

    def __init__(self, at=T0, queue="leasing", **pinned):
        self.id, self.start, self.queue, self.attempt = new_id(at, os.urandom(16)), at, queue, 0
        self._seq = count(1)
        usual = {
            "form": "contact",
            "owner": f"{queue}-team",
            "recipients": (f"{queue}@example.com",),
            "rule": f"category:{queue}",
            "settings_revision": "s1",
            "template_revision": "t1",
            "delivery_key": self.id,
        }
        self.events = [e.DeliveryRequested(delivery_id=self.id, at=at, queue=queue, **usual | pinned)]

    def step(self, cls, after, **fields):
        place = {
            "delivery_id": self.id,
            "seq": next(self._seq),
            "at": self.start + after,
            "queue": self.queue,
        }
        self.events.append(cls(**place, **fields))
        return self

    def attempted(self, after):
        self.attempt += 1
        fields = {"provider": "main", "request_key": self.id, "batch_size": 1, "worker": "w1"}
        return self.step(e.Attempted, after, attempt=self.attempt, **fields)

    def deferred(self, after, delay_ms=2_000, **fields):
        usual = {
            "reason": "rate_limited",
            "delay_source": "retry_after",
            "status": 429,
            "status_class": "4xx",
            "error_name": "rate_limit_exceeded",
            "retry_after": "2",
            "next_attempt_at": self.start + after + delay_ms,
        }
        return self.step(e.Deferred, after, attempt=self.attempt, delay_ms=delay_ms, **usual | fields)

    def sent(self, after):
        return self.step(
            e.Sent, after, attempt=self.attempt, provider="main", provider_message_id=f"m-{self.id}"
        )

    def failed(self, after, reason="rejected"):
        return self.step(e.Failed, after, attempt=self.attempt, reason=reason, status=422, status_class="4xx")

    def acted(self, cls, after, **fields):
        who = {"command_id": "c1", "action": cls.__name__.lower(), "actor": "ops", "note": "asked to"}
        return self.step(cls, after, **who, **fields)

    def corrected(self, after, queue=None, next_attempt_at=0):
        previous, self.queue = self.queue, queue or self.queue
        return self.acted(
            e.Reassigned if queue else e.Replayed,
            after,
            owner=f"{self.queue}-team",
            recipients=(f"{self.queue}@example.com",),
            template_revision="t2",
            previous_queue=previous,
            previous_owner=f"{previous}-team",
            previous_template_revision="t1",
            next_attempt_at=next_attempt_at,
        )

    def remark(self, cls, after, ref, **fields):
        self.events.append(cls(delivery_id=self.id, ref=ref, at=self.start + after, **fields))
        return self

    def feedback(self, after, word):
        return self.remark(e.Feedback, after, word, provider="main", provider_message_id="m", feedback=word)

    def forwarded(self, after, queue):
        """Gives the copy."""
        first = self.events[0]
        copy = Trail(self.start + after, queue, forwarded_from=self.id, reference=first.reference)
        self.remark(e.Forwarded, after, copy.id, queue=queue, actor="ops", note="not ours")
        return copy

    def case_remark(self, cls, after, via=None, ref=None, **fields):
        return self.remark(cls, after, ref or f"r{after}", via=(via or self).id, **fields)

    def deadline(self, after, via=None, within_ms=600_000):
        due = {"due_at": self.start + after + within_ms, "within_ms": within_ms, "escalate_to": "duty"}
        return self.case_remark(e.DeadlineSet, after, via, queue=(via or self).queue, **due)

    def answered(self, cls, after, via=None, actor="link"):
        return self.case_remark(cls, after, via, actor=actor, note="")

    def linked(self, after, queue, cause, via=None, reason=""):
        """Gives the new delivery, as a shard's owner makes it."""
        first = self.events[0]
        shared = {
            name: getattr(first, name) for name in ("form", "reference", "audit_fields", "possible_hazard")
        }
        made = Trail(
            self.start + after, queue, case_id=self.id, cause=cause, forwarded_from=(via or self).id, **shared
        )
        self.case_remark(e.Linked, after, via, made.id, queue=queue, cause=cause, reason=reason)
        return made

    def request(self, shard=0, message="a private message"):
        request = Request(self.events[0], Content(fields=(Field("message", message),)))
        return Write(topics.REQUESTS, shard, codec.encode(request), self.id.encode())


class Projection:
    def __init__(self, log, store):
        self.log, self.store, self.audit = log, store, Audit(store, log, SystemClock())

    async def write(self, *items, shard=0):
        """Takes trails and single events."""
        events = [event for item in items for event in getattr(item, "events", [item])]
        await record_events(self.log, events, shard)

    async def caught_up(self):
        async def nothing_left():
            return not (await patiently(self.audit.lag)).records

        await eventually(nothing_left)

    async def project(self, *items, shard=0):
        await self.write(*items, shard=shard)
        await self.caught_up()


@asynccontextmanager
async def projecting(log, store):
    await patiently(lambda: Control(log).open(DEFINITIONS))
    await patiently(lambda: log.bounds(log_places(log.shards)))
    projection = Projection(log, store)
    projection.projector = Projector(log, store, SystemClock(), turn_ms=30)
    running = asyncio.create_task(projection.projector.run())
    try:
        yield projection
    finally:
        running.cancel()
        with suppress(asyncio.CancelledError):
            await running
