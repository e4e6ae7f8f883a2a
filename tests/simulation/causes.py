"""What `why` says of each wait, judged against what the simulation did."""

from itertools import pairwise

from waybill.audit.wait_causes import Conditions
from waybill.audit.waits import waits
from waybill.domain.control import Hold, Pause
from waybill.domain.events import Notice

_SLACK_MS = 200


def explained(world):
    notices = [event for event in world.history.events if isinstance(event, Notice)]
    conditions = Conditions(notices, dict.fromkeys(world.settings.queues, "main"))
    return lambda track: waits([track.pinned, *track.steps], conditions, track.shard, world.now())


def judge_waits(world):
    """Causes are compared only where the clocks were good enough to say when things happened."""
    waits_of, require = explained(world), world.history.require
    comparable = not world.clock_steps and world.skew_ms < _SLACK_MS / 2
    pauses, holds = _stoppages(world, Pause), _stoppages(world, Hold)
    for track in world.history.tracks.values():
        found = waits_of(track)
        end = max(step.at for step in (track.pinned, *track.steps))
        edges = [(0, track.pinned.at), *(wait[:2] for wait in found), (end, 0)]
        joined = all(before[1] == after[0] for before, after in pairwise(edges))
        require(joined or track.is_open, "a gap or overlap in why", *found)
        for wait in found if comparable else ():
            require(_is_true(world, track, wait, pauses, holds), "a false cause in why", wait, *track.steps)


def _is_true(world, track, wait, pauses, holds):
    if wait.kind == "deferral":
        return wait.end <= max(getattr(step, "next_attempt_at", 0) for step in track.steps)
    if wait.kind != "ready":
        return True
    paused = sum(
        max(0, min(wait.end, end) - max(wait.start, start))
        for pause, start, end in pauses
        if pause.queue == wait.queue
    )
    if wait.cause == "paused":
        return any(pause.queue == wait.queue and start <= wait.end + _SLACK_MS for pause, start, _ in pauses)
    if paused > _SLACK_MS:
        return False
    if "on hold" in wait.detail or "was held" in wait.detail:
        return any(hold.reason == wait.cause for hold, _, _ in holds)
    if wait.cause == "no_worker":
        taken = [event.at for event in world.history.of_kind("ShardTaken") if event.shard == track.shard]
        return max(taken) >= wait.end
    if wait.cause == "draining":
        return any(
            e.queue == wait.queue and e.rate and e.at <= wait.end for e in world.history.of_kind("Resumed")
        )
    return True


def _stoppages(world, cls):
    """Each with its start and its end, as the last word on it gave them."""
    last_words = {
        (entry.queue if cls is Pause else (entry.provider, entry.reason), entry.since): entry
        for _, entry in world.history.stoppages
        if isinstance(entry, cls)
    }
    found = []
    for (subject, since), entry in last_words.items():
        followers = [start for other, start in last_words if other == subject and start > since]
        found.append(
            (
                entry,
                since,
                min([*followers, (entry.until if cls is Pause else entry.lifted_at) or world.now()]),
            )
        )
    return found
