"""What became durable and what went on the wire, with the rules that can be judged as it happens."""

import asyncio
from collections import defaultdict
from contextlib import suppress
from dataclasses import dataclass, field
from hashlib import sha256

from msgspec.structs import replace

from tests.simulation.loop import Process
from tests.simulation.providers import Exchange
from waybill.domain import events as ev
from waybill.domain.content import Content
from waybill.domain.control import ControlState, Hold, Pause, Setback
from waybill.domain.lifecycle import Phase, evolve, phase_after
from waybill.domain.work import Delivery, DeliveryBatch
from waybill.schemas import codec, topics

MARKER = "the-visitor-wrote-this"
NEWS_S = 10
"""Long enough for a working worker to hear of anything on the control state."""

_PARKED = {"Failed", "Quarantined"}
SETTLED = {"Sent", "Discarded", "MarkedSent"}


class BrokenGuaranteeError(AssertionError):
    def __init__(self, broken):
        self.rules = {rule for rule, _ in broken}
        rule, evidence = broken[0]
        super().__init__("\n  ".join([f"{rule} (of {sorted(self.rules)})", *map(repr, evidence)]))


def kind(event):
    return type(event).__name__


def _bare(delivery):
    """Less its content, which no event holds."""
    pinned = replace(delivery.pinned, offset=-1)
    return replace(delivery, pinned=pinned, content=Content(), erased=False, request=b"", size=0)


@dataclass
class Attempt:
    event: ev.Attempted
    by: Process
    committed_at: float
    due: int
    recipients: tuple[str, ...]
    template_revision: str
    probe: bool  # its provider had been on hold for so long that every worker knew
    exchange: Exchange | None = None
    outcome: ev.Step | None = None


@dataclass
class Track:
    """One delivery. A life ends when an operator revives it from `parked`, or it is reissued."""

    pinned: ev.DeliveryRequested
    shard: int
    owned: ev.DeliveryRequested | ev.Correction
    steps: list[ev.Step] = field(default_factory=list)
    lives: list[list[Attempt]] = field(default_factory=lambda: [[]])
    due: int = 0
    phase: Phase = Phase.WAITING
    folded: Delivery | None = None

    @property
    def last(self):
        return self.steps[-1] if self.steps else self.pinned

    @property
    def attempts(self):
        return [attempt for life in self.lives for attempt in life]

    @property
    def is_parked(self):
        return kind(self.last) in _PARKED

    @property
    def is_open(self):
        return not self.is_parked and kind(self.last) not in SETTLED


class History:
    def __init__(self, shards):
        self.tracks = {}
        self.events = []
        self.control_state = ControlState()
        self.stoppages = []  # each pause and hold, with the loop's time when it became durable
        self.recoveries = defaultdict(int)  # by provider and whether a hold ended, when it last came back
        self.committed_at = {}  # of each failure
        self.broken = []
        self.trace = sha256()
        self._shards = shards
        self._held_since = {}  # by provider, in the loop's time
        self._stopped = {}  # queue to the `since` of a pause that every shard has acknowledged

    def require(self, holds, rule, *evidence):
        if not holds:
            self.broken.append((rule, evidence))

    def check(self):
        if self.broken:
            raise BrokenGuaranteeError(self.broken)

    def of_kind(self, name):
        return [event for event in self.events if kind(event) == name]

    def durable(self, writes, writer):
        steps = defaultdict(list)
        for write in writes:
            self.trace.update(b"%d %b" % (asyncio.get_running_loop().microseconds, write.value))
            if write.topic in (topics.EVENTS, topics.CONTROL):
                self.require(MARKER.encode() not in write.value, "content in the audit", write.topic)
            if write.topic == topics.CONTROL:
                self._control(codec.decode_entry(write.value))
            elif write.topic == topics.EVENTS:
                for event in codec.decode_events(write.value):
                    self.events.append(event)
                    if isinstance(event, ev.DeliveryRequested):
                        self.require(event.delivery_id not in self.tracks, "admitted twice", event)
                        self.tracks[event.delivery_id] = track = Track(
                            event, write.shard, event, due=event.send_at
                        )
                        track.folded = _bare(Delivery(event, Content(), 0))
                    elif isinstance(event, ev.Step):
                        steps[event.delivery_id].append(event)
        for delivery_id, found in steps.items():
            for step in sorted(found, key=lambda step: step.seq):
                self._step(self.tracks[delivery_id], step, writer)
        for write in writes:
            self._snapshots(write)

    def _snapshots(self, write):
        """Each copy of a delivery that a shard writes is the fold of its events so far."""
        if write.topic != topics.OUTBOX and write.topic not in topics.work_topics(self.control_state.queues):
            return
        with suppress(codec.UndecodableError):  # a filler or a checkpoint
            for member in codec.decode(write.value, DeliveryBatch).members:
                if member.timer:
                    continue
                folded = self.tracks[member.pinned.delivery_id].folded
                self.require(_bare(member) == _bare(folded), "a snapshot is not its events", member, folded)

    def leaving(self, exchange, process, latest_reading):
        """`latest_reading` is the furthest that the sender's clock has got, in case it has stepped back."""
        self.trace.update(exchange.key.encode() + exchange.body)
        for delivery_id in exchange.ids:
            track = self.tracks.get(delivery_id)
            unused = [
                attempt
                for attempt in (track.attempts if track else ())
                if (attempt.by, attempt.exchange, attempt.event.request_key) == (process, None, exchange.key)
            ]
            self.require(unused, "a request without a committed attempt", delivery_id, exchange.key)
            if unused:
                attempt = unused[-1]
                attempt.exchange = exchange
                self.require(latest_reading >= attempt.due, "early", attempt)
                said = attempt.event.provider, attempt.event.batch_size
                self.require(said == (exchange.provider, len(exchange.ids)), "a false attempt", attempt)

    def _control(self, entry):
        self.control_state.apply(entry)
        if isinstance(entry, Pause | Hold):
            self.stoppages.append((asyncio.get_running_loop().time(), entry))
        if isinstance(entry, Hold) and entry.lifted_at:
            self._held_since.pop(entry.provider, None)
        elif isinstance(entry, Hold):
            self._held_since.setdefault(entry.provider, asyncio.get_running_loop().time())
        if isinstance(entry, Hold | Setback):
            at = entry.lifted_at if isinstance(entry, Hold) else entry.recovered_at
            key = entry.provider, isinstance(entry, Hold)
            self.recoveries[key] = max(self.recoveries[key], at)
        for queue, pause in self.control_state.pauses.items():
            answers = [status.stopped.get(queue) for status in self.control_state.shards.values()]
            if answers == [pause.since] * self._shards:
                self._stopped[queue] = pause.since

    def has_stopped(self, queue, now):
        pause = self.control_state.pause(queue, now)
        return pause is not None and self._stopped.get(queue) == pause.since

    def _step(self, track, step, writer):
        self.require(step.seq == len(track.steps) + 1, "a gap or repeat in seq", step)
        phase = phase_after(track.phase, step)
        self.require(phase, "an impossible step", track.phase, step)
        track.phase, track.folded = phase or track.phase, evolve(track.folded, step)
        if isinstance(track.last, ev.Attempted):
            track.attempts[-1].outcome = step
        if isinstance(step, ev.Correction):
            self._correction(track, step)
        elif isinstance(step, ev.Attempted):
            self._attempt(track, step, writer)
        elif isinstance(step, ev.BroughtForward):
            self._brought_forward(track, step)
        elif isinstance(step, ev.Reissued):
            track.lives.append([])
            track.due = 0
        self.require(step.queue == track.owned.queue, "ownership changed unrecorded", step)
        track.due = getattr(step, "next_attempt_at", track.due)
        track.steps.append(step)
        if isinstance(step, ev.Failed):
            self.committed_at[step] = asyncio.get_running_loop().time()

    def _correction(self, track, step):
        before = track.owned
        said = step.previous_queue, step.previous_owner, step.previous_template_revision
        was = before.queue, before.owner, before.template_revision
        self.require(said == was, "ownership changed unrecorded", step)
        if track.is_parked:
            track.lives.append([])
        else:
            self.require(step.next_attempt_at == track.due, "a correction moved the next attempt", step)
        track.owned = step

    def _brought_forward(self, track, step):
        """Only a backoff of Waybill's own, and only once the provider that caused it has come back."""
        attempt = track.attempts[-1]
        own = attempt.outcome.delay_source in ("backoff", "malformed_retry_after", "past_retry_after")
        urgent = self.control_state.queues[step.queue].priority == 0
        back_at = max(self.recoveries[step.provider, True], self.recoveries[step.provider, False] * urgent)
        recovered = step.provider == attempt.event.provider and back_at >= attempt.event.at
        self.require(own and recovered and step.next_attempt_at < track.due, "early", *track.steps, step)

    def _attempt(self, track, step, writer):
        self.require(step.at >= track.due, "early", track.last, step)
        self.require(step.attempt == len(track.attempts) + 1, "a miscounted attempt", step)
        self.require(not self.has_stopped(step.queue, step.at), "sent from a paused queue", step)
        now, owned = asyncio.get_running_loop().time(), track.owned
        probe = now - self._held_since.get(step.provider, now) > NEWS_S
        track.lives[-1].append(
            Attempt(step, writer, now, track.due, owned.recipients, owned.template_revision, probe)
        )
        track.due = 0
