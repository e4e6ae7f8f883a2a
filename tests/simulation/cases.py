"""A world with deadlines, copies and receipts, and its verdict: judged by the providers' own ledgers."""

import asyncio
from collections import Counter, defaultdict

from msgspec.structs import replace

from tests.simulation.history import MARKER, kind
from tests.simulation.judge import judge, run_out
from tests.simulation.world import DAY, World
from waybill.domain.commands import Action, case_command
from waybill.domain.events import TO_VISITOR, CaseRemark, Response
from waybill.ports import Write
from waybill.schemas import codec, topics
from waybill.shard_state.open_work import kept_work

VISITORS = [f"visitor{number}@example.org" for number in range(12)]
_UNDOING = (Action.REOPEN, Action.DISOWN)


def staffed(name, **settings):
    return {"owner": f"{name}-team", "to": [f"{name}@example.com"], **settings}


def some_escalations(chance):
    """`emergency` to `duty` to `director`, with a pager. And `leasing`, which may have nobody after it."""
    waits = ("300ms", "2s", "7s", "40s", "3h")
    return {
        "queues": {
            "emergency": {
                "acknowledge_within": chance.choice(waits),
                "escalate_to": "duty",
                "copy_to": ["pager"],
            },
            "leasing": {
                "acknowledge_within": chance.choice(waits),
                "escalate_to": chance.choice(("", "director")),
            },
            "duty": staffed("duty", escalate_to="director"),
            "director": staffed("director", acknowledge_within=chance.choice(waits)),
            "pager": staffed("pager"),
            "receipts": {"owner": "office", "template": "default"},
        },
        "forms": {"contact": {"receipt": chance.random() < 0.5}},
        "receipts": {"daily_cap": chance.choice((8, 500))},
    }


class CaseWorld(World):
    def form(self, queue="leasing", **options):
        form = super().form(queue, **options)
        return replace(form, fields=form.fields | {"email": self.chance.choice(VISITORS)})

    async def respond(self, action, *targets):
        """As a link or an operator does: to each target's own shard."""
        while self.broker.out_of_disk:
            await asyncio.sleep(0.2)
        for target in targets:
            command = case_command(action, (target,), self.now(), self.chance.randbytes(16))
            self.responses.append(command)
            self.broker.append([Write(topics.COMMANDS, self.shard_of(target), codec.encode(command))], None)

    def shard_of(self, delivery_id):
        track = self.history.tracks.get(delivery_id)
        return track.shard if track else self.acknowledged[delivery_id].shard(self.broker.shards)

    def mail(self):
        return [email for service in self.services.values() for email in service.account.ledger.emails]

    def mail_to(self, name):
        address = name if "@" in name else f"{name}@example.com"
        return [email for email in self.mail() if address in email.json["to"]]

    async def timers(self):
        return [
            member
            for shard in range(self.broker.shards)
            async for batch in kept_work(self.log, shard, topics.TIERS_MS)
            for member in batch.members
            if member.timer
        ]


async def judge_cases(world):
    """To be called once the faults have stopped. It lets every deadline pass first."""
    calm = 0
    for _ in range(200):
        await run_out(world)
        seen, timers = len(world.history.events), await world.timers()
        calm = calm + 1 if not timers and _all_answered(world) and seen == len(world.history.events) else 0
        if calm == 2:  # one look can miss a timer that moves to another tier meanwhile
            break
        wait = (min((timer.next_attempt_at for timer in timers), default=0) - world.now()) / 1_000
        await (world.loop.doze(wait - 2, wakings=1) if wait > 20 else asyncio.sleep(max(wait, 0) + 3))
    else:
        world.history.require(False, "a timer never finished", timers)
    await judge(world)
    cases = defaultdict(list)
    for track in world.history.tracks.values():
        cases[track.pinned.case].append(track)
    remarks = defaultdict(list)
    for event in world.history.events:
        if isinstance(event, CaseRemark):
            remarks[event.delivery_id].append(event)
    mailed = defaultdict(list)
    for email in world.mail():
        mailed[email.delivery_id].append(email)
    for case_id, tracks in cases.items():
        _Verdict(world, tracks, sorted(remarks[case_id], key=lambda each: each.turn), mailed).give(case_id)
    _receipts(world, mailed)
    world.history.check()


def _all_answered(world):
    return {c.command_id for c in world.responses} <= {
        e.command_id for e in world.history.of_kind("CommandApplied")
    }


class _Verdict:
    """On one case."""

    def __init__(self, world, tracks, remarks, mailed):
        self._world, self._tracks, self._remarks, self._mailed = world, tracks, remarks, mailed
        self._require = world.history.require
        ids = {track.pinned.delivery_id for track in tracks}
        self._asked = [c for c in (*world.responses, *world.commands) if not ids.isdisjoint(c.targets)]

    def give(self, case_id):
        first = self._world.history.tracks[case_id]
        self._no_escalation_while_acknowledged()
        for track in self._tracks:
            self._require(track.shard == first.shard, "a linked delivery left its shard", track.pinned)
            if track.pinned.cause in ("copy", *TO_VISITOR):
                self._require(
                    not self._made_from(track, "escalation"), "a copy started a chain", track.pinned
                )
            elif not any(kind(step) == "Reassigned" for step in track.steps):
                self._once_and_never_early(track)
                self._as_it_must(track)

    def _made_from(self, track, cause):
        via = track.pinned.delivery_id
        return [t for t in self._tracks if (t.pinned.forwarded_from, t.pinned.cause) == (via, cause)]

    def _no_escalation_while_acknowledged(self):
        status = "open"
        for remark in self._remarks:
            if isinstance(remark, Response):
                self._require(kind(remark) != status or status == "Disowned", "two results", *self._remarks)
                status = kind(remark)
            elif kind(remark) == "EscalationEnded" or getattr(remark, "cause", "") == "escalation":
                is_late = status in ("Acknowledged", "Closed")
                self._require(not is_late, "escalated after an acknowledgement", *self._remarks)

    def _once_and_never_early(self, track):
        pinned, escalations = track.pinned, self._made_from(track, "escalation")
        self._require(len(escalations) <= 1, "escalated twice", *self._remarks)
        self._require(
            len(self._made_from(track, "copy")) <= len(pinned.copy_to), "copied twice", *self._remarks
        )
        has_failed = any(kind(step) == "Failed" for step in track.steps) or any(
            c.action == Action.BOUNCE and pinned.delivery_id in c.targets for c in self._asked
        )
        due = max(pinned.at, pinned.send_at) + pinned.acknowledge_within_ms
        for escalation in escalations if not has_failed else ():
            self._require(escalation.pinned.at >= due, "escalated early", pinned, *self._remarks)
            if self._world.clock_steps:
                continue
            slack = 2 * self._world.skew_ms + 2
            for email in self._mailed[escalation.pinned.delivery_id]:
                self._require(email.at * 1_000 >= due - slack, "escalated early", pinned, email)
            is_in_time = any(
                c.action in (Action.ACKNOWLEDGE, Action.CLOSE) and c.at < due - slack for c in self._asked
            )
            is_undone = any(c.action in _UNDOING for c in self._asked)
            self._require(is_undone or not is_in_time, "escalated after an acknowledgement", *self._asked)

    def _as_it_must(self, track):
        pinned, escalations = track.pinned, self._made_from(track, "escalation")
        if [kind(step) for step in track.steps[:1]] == ["Quarantined"] and not track.attempts:
            was_released = any(kind(step) == "Replayed" for step in track.steps)
            self._require(
                was_released or len(self._tracks) == 1 or self._was_asked(Action.DISOWN),
                "spam went on",
                pinned,
            )
        if self._is_excused(track) or not pinned.acknowledge_within_ms:
            return
        ends = [r for r in self._remarks if kind(r) == "EscalationEnded" and r.via == pinned.delivery_id]
        wanted = (1, 0) if pinned.escalate_to else (0, 1)
        self._require((len(escalations), len(ends)) == wanted, "never escalated", pinned, *self._remarks)
        self._require(len(self._made_from(track, "copy")) == len(pinned.copy_to), "never copied", pinned)
        message = self._world.acknowledged[pinned.case].request.content.fields[1].value
        for escalation in escalations:
            emails = self._mailed[escalation.pinned.delivery_id]
            self._require(
                escalation.pinned.queue == pinned.escalate_to, "escalated elsewhere", escalation.pinned
            )
            self._require(
                all(message in email.json["text"] for email in emails), "escalated without its words", *emails
            )
            self._require(emails or kind(escalation.last) != "Sent", "never escalated", escalation.pinned)

    def _was_asked(self, *actions):
        return any(command.action in actions for command in self._asked)

    def _is_excused(self, track):
        responses = [kind(remark) for remark in self._remarks if isinstance(remark, Response)]
        return (
            responses[-1:] in (["Acknowledged"], ["Closed"])
            or self._was_asked(Action.ERASE)
            or kind(track.last) == "Discarded"
            or kind(track.last) == "Quarantined"
        )


def _receipts(world, mailed):
    require, settings = world.history.require, world.settings.receipts
    told, days = Counter(), Counter()
    times = defaultdict(list)
    for delivery_id, track in world.history.tracks.items():
        if track.pinned.cause in TO_VISITOR:
            form = world.acknowledged[track.pinned.case].request
            told[track.pinned.case, track.pinned.cause] += 1
            require(not form.event.suspect, "a receipt for a suspect form", track.pinned)
            for email in mailed[delivery_id]:
                require(MARKER.encode() not in email.raw, "a receipt relayed the visitor's words", email)
                require(email.json["to"] == [form.content.reply_to], "a receipt went astray", email)
            if track.pinned.cause == "receipt":
                times[form.content.reply_to, track.shard].append(track.pinned.at)
                days[track.pinned.at // (DAY * 1_000)] += 1
    require(set(told.values()) <= {1}, "two receipts", told)
    if world.now() - min(map(min, times.values()), default=0) < 12 * 3_600_000 and not world.clock_steps:
        require(max(map(len, times.values()), default=0) <= settings.per_address, "too many receipts", times)
        require(max(days.values(), default=0) <= settings.daily_cap, "too many receipts", days)
