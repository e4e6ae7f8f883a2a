"""The guarantees, judged at the end of a run against the providers' own ledgers."""

import asyncio
from collections import Counter, defaultdict
from itertools import combinations

from msgspec.structs import replace

from tests.simulation.causes import judge_waits
from tests.simulation.history import NEWS_S, SETTLED, kind
from tests.simulation.world import DAY, HOUR
from waybill.domain.control import Hold
from waybill.domain.events import TO_VISITOR, Discarded, Failed, Intervention, Reissued, Sent
from waybill.schemas import topics
from waybill.shard_state.open_work import kept_work

_OVERDUE_S = 400
"""A hold is probed every two minutes, and a fallback's may have to lift first."""
_MOST_BUSY_S = 1_800


async def judge(world):
    """To be called once the faults have stopped."""
    await run_out(world)
    accepted = defaultdict(list)
    for service in world.services.values():
        for email in service.account.ledger.emails:
            accepted[email.delivery_id].append((service.name, email))
    require = world.history.require
    require(accepted.keys() <= world.history.tracks.keys(), "sent but never admitted")
    _submissions(world)
    _commands(world)
    for delivery_id, track in world.history.tracks.items():
        _once(world, track, accepted[delivery_id])
        _as_pinned(world, track, accepted[delivery_id])
        for life in track.lives:
            _doubt_sticks(world, life)
        for step in track.steps:
            if isinstance(step, Failed):
                _failure_is_earned(world, track, step)
            elif isinstance(step, Reissued):
                _reissue_is_earned(world, track, step)
    judge_waits(world)
    await _kept(world)
    world.history.check()


def _unfinished(world):
    """When each thing that is still to happen is due."""
    history = world.history
    linked = {event.ref for event in history.of_kind("Duplicate")}
    due = {each: 0 for each in world.acknowledged if each not in history.tracks and each not in linked}
    due |= {each: track.due for each, track in history.tracks.items() if track.is_open}
    answers = Counter(event.command_id for event in history.of_kind("CommandApplied"))
    due |= {c.command_id: 0 for c in world.commands if answers[c.command_id] < world.broker.shards}
    return due | {name: 0 for name, service in world.services.items() if service.under_way}


async def run_out(world):
    calm_since, busy = world.now(), 0
    while (due := _unfinished(world)) and not world.history.broken:
        first = min(due, key=due.get)
        wait = (max(due[first], calm_since) - world.now()) / 1_000
        if wait > 20:
            await world.loop.doze(wait - 2, wakings=1)
            calm_since = world.now()
        else:
            await asyncio.sleep(1)
            busy += 1
        late = -wait > _OVERDUE_S or busy > _MOST_BUSY_S
        world.history.require(not late, "never finished", first, world.history.tracks.get(first))


def _submissions(world):
    history, acknowledged = world.history, world.acknowledged
    firsts = {event.ref: event.delivery_id for event in history.of_kind("Duplicate")}
    alike = defaultdict(list)
    for each, pinned in acknowledged.items():
        history.require((each in firsts) != (each in history.tracks), "not one delivery or duplicate", each)
        if track := history.tracks.get(each):
            history.require(replace(track.pinned, offset=-1) == pinned.request.event, "repinned", each)
            if not (_leaves_room_for_a_repeat(track) or _was_erased(world, track)):
                alike[pinned.key, pinned.request.content].append(pinned.request)
        elif each in firsts:
            first = acknowledged[firsts[each]]
            same = (first.key, first.request.content) == (pinned.key, pinned.request.content)
            linked = same and firsts[each] in history.tracks and _within_window(first.request, pinned.request)
            history.require(linked, "a false duplicate", each)
    if all(abs(step) < HOUR for step in world.clock_steps):
        for requests in alike.values():
            for pair in combinations(requests, 2):
                history.require(not _within_window(*pair), "a repeat was admitted", *pair)


def _leaves_room_for_a_repeat(track):
    """Nobody will read it, or its key was another form's and may have been freed since."""
    reasons = {getattr(step, "reason", "") for step in track.steps}
    return kind(track.last) == "Discarded" or bool(reasons & {"over_rate_limit", "key_reused"})


def _within_window(first, second):
    return abs(first.event.at - second.event.at) <= (DAY if first.keyed else 600) * 1_000


def _commands(world):
    history, commands = world.history, {command.command_id: command for command in world.commands}
    answers = Counter((event.command_id, event.shard) for event in history.of_kind("CommandApplied"))
    history.require(set(answers.values()) <= {1}, "a command was carried out twice", answers)
    ordered = [e for e in history.events if isinstance(e, Intervention) and e.actor != "waybill"]
    actions = Counter((e.command_id, e.delivery_id) for e in ordered)
    history.require(set(actions.values()) <= {1}, "a command was carried out twice", actions)
    for answer in history.of_kind("CommandApplied"):
        if (command := commands.get(answer.command_id)) is None:
            history.require(
                any(c.command_id == answer.command_id for c in world.responses), "an unasked answer"
            )
            continue
        for target in command.targets:
            track, objection = history.tracks.get(target), answer.refused.get(target)
            if track is None or track.shard != answer.shard:
                history.require(objection == "settled", "a false answer to a command", answer, target)
            elif objection == "settled":
                history.require(kind(track.last) in SETTLED, "a command missed its target", answer, track)
            elif command.action != "erase":
                acted = (command.command_id, target) in actions
                history.require(acted != bool(objection), "a false answer to a command", answer, target)


def _once(world, track, accepted):
    require, last = world.history.require, track.last
    chosen = sum(getattr(step, "action", "") == "send_again" for step in track.steps)
    reissues = [step for step in track.steps if isinstance(step, Reissued)]
    require(len(reissues) <= 1, "reissued twice", *track.steps)
    preferred = sum(
        world.services[attempt.event.provider].keyless
        and world.settings.queues[attempt.event.queue].prefer_duplicate
        and getattr(attempt.outcome, "in_doubt", False)
        for attempt in track.attempts
    )
    require(len(accepted) <= 1 + chosen + preferred + len(reissues), "accepted twice", *track.steps)
    if isinstance(last, Discarded):
        require(
            last.in_doubt == bool(chosen or _was_in_doubt(track.steps[:-1])),
            "doubt misreported",
            *track.steps,
        )
    if isinstance(last, Sent):
        proof = (last.provider, last.provider_message_id) in [(name, email.id) for name, email in accepted]
        require(proof, "called sent, and not accepted", *track.steps)
    elif kind(last) != "MarkedSent" and not track.is_open and not _was_in_doubt(track.steps):
        require(len(accepted) <= chosen, "called unsent, and accepted", *track.steps)


def _was_in_doubt(steps):
    """By what the last of them to speak of it said."""
    for step in reversed(steps):
        if kind(step) in ("Deferred", "Discarded", "Failed"):
            reissued = any(isinstance(each, Reissued) for each in steps)
            return (
                reissued
                or getattr(step, "in_doubt", False)
                or getattr(step, "reason", "") == "outcome_unknown"
            )
        if kind(step) in ("Replayed", "Reassigned"):
            break
    return any(isinstance(step, Reissued) for step in steps)


def _as_pinned(world, track, accepted):
    tried = [(list(a.recipients), a.template_revision, a.event.request_key) for a in track.attempts]
    for _, email in accepted:
        to, revision = email.json["to"], email.json["subject"].split()[-1]
        if track.pinned.source == "api":  # it has no template, and its addresses are content
            given = world.acknowledged[track.pinned.delivery_id].request.content.message
            world.history.require(tuple(to) == given.to, "not sent as pinned", email)
            continue
        to = list(track.owned.recipients) if track.pinned.cause in TO_VISITOR else to
        allowed = any((to, revision, email.key or key) == (*pinned, key) for *pinned, key in tried)
        world.history.require(allowed, "not sent as pinned", email, *track.steps)
    for attempt in track.attempts:
        if attempt.exchange:
            reissued = any(isinstance(step, Reissued) for step in track.steps[: attempt.event.seq])
            marked = track.pinned.delivery_id in attempt.exchange.possible_repeats
            world.history.require(
                marked == (reissued and not track.folded.goes_outside),
                "a repeat was not marked truly",
                attempt,
            )


def _is_doubtful(attempt):
    """Its reply was unclear, or its worker failed before the reply was recorded."""
    if getattr(attempt.outcome, "error_name", "") == "interrupted":
        # A commit can land after its worker has died.
        return attempt.by.dead or attempt.by.last_mishap >= attempt.committed_at
    return attempt.exchange is not None and attempt.exchange.doubtful


def _doubt_sticks(world, life):
    require, doubted, body = world.history.require, None, None
    for attempt in life:
        event, exchange, outcome = attempt.event, attempt.exchange, attempt.outcome
        envelope = event.provider, event.request_key, event.batch_size, event.queue
        doubted = doubted or (envelope if _is_doubtful(attempt) else None)
        if doubted:
            body = body or (exchange and exchange.body)
            require(envelope == doubted and (not exchange or exchange.body == body), "doubt slipped", *life)
        if kind(outcome) == "Deferred":
            require(outcome.in_doubt == bool(doubted), "doubt misreported", *life)


def _life_before(track, step):
    lives = [life for life in track.lives if life and life[0].event.seq < step.seq]
    return [attempt for attempt in (lives[-1] if lives else []) if attempt.event.seq < step.seq]


def _reissue_is_earned(world, track, step):
    life = _life_before(track, step)
    doubts = [attempt for attempt in life if _is_doubtful(attempt)]
    exchanges = [attempt.exchange for attempt in life if attempt.exchange]
    earned = (
        doubts
        and _is_keyed_emergency(world, doubts[0])
        and _cannot_go_again(world, doubts[0], exchanges, step)
    )
    world.history.require(earned, "reissued needlessly", *life, step)


def _is_keyed_emergency(world, attempt):
    event = attempt.event
    return world.settings.queues[event.queue].priority == 0 and not world.services[event.provider].keyless


def _was_erased(world, track):
    return any(
        c.action == "erase" and {track.pinned.delivery_id, track.pinned.case} & {*c.targets}
        for c in world.commands
    )


def _failure_is_earned(world, track, failed):
    require, queue = world.history.require, world.settings.queues[failed.queue]
    life = _life_before(track, failed)
    exchanges = [attempt.exchange for attempt in life if attempt.exchange]
    charged = [a for a in life if a.exchange and not a.exchange.account_fault and not _was_free(world, a)]
    exhausted = len(charged) >= queue.max_attempts
    old = bool(life) and _age_ms(world, life, failed) + world.settings.retry.max_delay * 1.1 > queue.max_age
    doubts = [attempt for attempt in life if _is_doubtful(attempt)]
    rejected = exchanges and (
        exchanges[-1].status in (200, 202, 422) or _looked_like_its_own_fault(world, track, life[-1])
    )
    reissued = any(isinstance(step, Reissued) for step in track.steps[: failed.seq])
    if failed.reason == "outcome_unknown":
        require(doubts or reissued, "unknown with no doubt", *life, failed)
        if not doubts:
            earned = exhausted or old or rejected
        elif _is_keyed_emergency(world, doubts[0]) and not reissued and not _was_erased(world, track):
            earned = False
        else:
            earned = exhausted or old or _cannot_go_again(world, doubts[0], exchanges, failed)
    else:
        earned = {
            "attempts_exhausted": exhausted,
            "too_old": old,
            "rejected": rejected,
            "suppressed": any(
                step.reason == "rejected" and world.history.tracks[step.delivery_id].folded.goes_outside
                for step in world.history.committed_at
            ),
            "key_reused": world.acknowledged[track.pinned.case].request.keyed,
        }.get(failed.reason)
    require(earned, "given up needlessly", *life, failed)


def _was_free(world, attempt):
    """A probe spends no attempt, unless it may have delivered a copy."""
    keyless = world.services[attempt.event.provider].keyless
    return attempt.probe and not (keyless and attempt.exchange.doubtful)


def _looked_like_its_own_fault(world, track, last):
    """A refusal in words that blame nothing counts against an email only when it has had one before."""
    service = world.services[last.event.provider]
    alike = [
        a
        for a in track.attempts
        if a.exchange and (a.exchange.provider, a.exchange.status) == (service.name, 403)
    ]
    return service.kind == "smtp" and service.cryptic and last in alike[1:]


def _cannot_go_again(world, doubted, exchanges, failed):
    if world.services[doubted.event.provider].keyless:
        if not world.settings.queues[failed.queue].prefer_duplicate:
            return True
    elif (
        failed.at - doubted.event.at - 1_000 * sum(min(s, 0) for s in world.clock_steps) > 23.5 * HOUR * 1_000
    ):
        return True
    return bool(exchanges) and (
        exchanges[-1].status == 422
        or getattr(failed, "status", 0) == 554
        or (exchanges[-1].replayed and exchanges[-1].status >= 400)
    )


def _age_ms(world, life, failed):
    """Since the first attempt, or the end of the last pause or hold that the worker had time to hear of."""
    decided_at = world.history.committed_at[failed]
    ends = {}
    for at, entry in world.history.stoppages:
        subject, end = (
            (entry.provider, entry.lifted_at) if isinstance(entry, Hold) else (entry.queue, entry.until)
        )
        if subject not in (failed.provider, "main", failed.queue):
            continue
        if at < decided_at - NEWS_S:
            ends[subject] = end or failed.at - NEWS_S * 1_000
        elif at <= decided_at and end and subject in ends:  # the clock may have stepped since it ended
            ends[subject] = min(ends[subject], end)
    return failed.at - max([life[0].event.at, *ends.values()])


async def _kept(world):
    """What the events call parked is still in the log with its content, and nothing else is."""
    await asyncio.sleep(0.1)
    partitions, history = topics.work_topics(world.history.control_state.queues), world.history
    kept = [
        member
        for shard in range(world.broker.shards)
        async for batch in kept_work(world.log, shard, partitions)
        for member in batch.members
        if not member.timer
    ]
    found = Counter(member.pinned.delivery_id for member in kept)
    wanted = Counter(each for each, track in history.tracks.items() if kind(track.last) not in SETTLED)
    history.require(found == wanted, "the log and its events disagree", found - wanted, wanted - found)
    for member in kept:
        content = world.acknowledged[member.pinned.case].request.content
        content = member.content if member.pinned.cause in TO_VISITOR else content
        history.require(member.erased or member.content == content, "content was lost", member)
