"""The audit says of a delivery what the state machine says, on every path through its table."""

from contextlib import aclosing
from typing import get_args

import msgspec
from msgspec.structs import replace

from tests.support.clickhouse_trail import HOUR, T0, Trail, example, projecting
from waybill.adapters.clickhouse import ClickHouse
from waybill.audit import Filters
from waybill.audit.event_sentences import describe
from waybill.audit.timeline import entries, timeline
from waybill.config.audit import ClickHouseSettings
from waybill.domain import events as e
from waybill.domain.lifecycle import FINAL, PARKED, TRANSITIONS, Phase, phase_after, state_of

LONGEST_PATH = 3
LATER = T0 + HOUR


def every_step():
    """Enough kinds of step that each row of the table takes one."""
    for cls, action in dict.fromkeys((row.step, row.by) for row in TRANSITIONS):
        kinds = [{"reason": "because", "next_attempt_at": LATER}]
        if cls is e.Deferred:
            kinds.append(kinds[0] | {"in_doubt": True})
        elif cls is e.Failed:
            kinds += [{"reason": "outcome_unknown"}, {"reason": "lost"}]
        elif issubclass(cls, e.Correction):
            kinds.append({})
        yield from (example(cls, queue="leasing", action=action, **kind) for kind in kinds)


def paths(phase=Phase.WAITING, due=0, steps=()):
    """Each with the state that it ends in. Failing over leaves the time alone."""
    yield steps, phase, state_of(phase, due)
    for step in every_step() if len(steps) < LONGEST_PATH else ():
        if after := phase_after(phase, step):
            next_due = due if isinstance(step, e.FailedOver) else getattr(step, "next_attempt_at", 0)
            yield from paths(after, next_due, (*steps, step))


def trail_of(number, steps):
    trail = Trail(T0 + number)
    trail.events += [
        replace(step, delivery_id=trail.id, seq=seq, at=trail.start + seq)
        for seq, step in enumerate(steps, 1)
    ]
    return trail


def test_the_paths_take_every_row_from_every_phase():
    taken = {
        (type(step), getattr(step, "action", None), phase)
        for steps, phase, _ in paths()
        for step in every_step()
        if len(steps) < LONGEST_PATH and phase_after(phase, step)
    }
    assert taken == {(row.step, row.by, phase) for row in TRANSITIONS for phase in row.before}


async def test_the_view_why_the_filters_and_the_figures_agree_with_the_table(log, tmp_path):
    walked = [(trail_of(number, steps), state) for number, (steps, _, state) in enumerate(paths())]
    expected = {trail.id: state for trail, state in walked}
    async with aclosing(ClickHouse(ClickHouseSettings(), tmp_path)) as store, projecting(log, store) as world:
        await world.project(*(trail for trail, _ in walked))
        rows = {row["id"]: row async for row in world.audit.find(Filters())}
        stories = await world.audit.stories(list(expected))
        counts = {state: await world.audit.count(Filters(state=state)) for state in e.State}
        queue = (await world.audit.figures()).queues["leasing"]

    assert {key: row["state"] for key, row in rows.items()} == expected
    assert {story["id"]: story["state"] for story in stories} == expected
    for story in stories:
        for name in ("reason", "next_attempt_at"):
            assert story[name] == (rows[story["id"]][name] or None)
        still_waits = bool(story["waits"]) and story["waits"][-1]["to"] > story["events"][-1]["at"]
        assert still_waits == (story["state"] not in FINAL | PARKED)
        assert entries(story)
    assert counts == {state: [*expected.values()].count(state) for state in e.State}
    assert (queue.open, queue.deferred) == (counts["pending"] + counts["deferred"], counts["deferred"])
    assert (queue.dead_letters + queue.unknown_outcomes, queue.quarantined) == (
        counts["failed"],
        counts["quarantined"],
    )


def test_every_event_about_a_delivery_has_a_sentence():
    added_by_why = {"past_allowance": False, "fate": None}
    for cls in get_args(e.Event):
        if not issubclass(cls, e.Notice):
            fields = msgspec.to_builtins(example(cls, cause="copy"))
            assert describe({"type": cls.__name__, **fields, **added_by_why}) != f"{cls.__name__}."


async def test_why_does_not_blame_the_provider_for_an_address_that_waybill_suppressed(log, tmp_path):
    whole, part = Trail(T0), Trail(T0 + 1)
    whole.failed(10, "suppressed")
    left_out = {"feedback": "suppressed", "recipients": ("outside",)}
    part.remark(e.Feedback, 5, "suppressed", provider="waybill", provider_message_id="", **left_out)
    part.attempted(10)
    part.sent(20)
    async with aclosing(ClickHouse(ClickHouseSettings(), tmp_path)) as store, projecting(log, store) as world:
        await world.project(whole, part)
        failed, sent = [timeline(await world.audit.why(trail.id)) for trail in (whole, part)]
    assert "the address is suppressed" in failed
    assert "provider" not in failed
    assert "Waybill left out the recipients that are suppressed: 1." in sent
    assert "reported" not in sent
