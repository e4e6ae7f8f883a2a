"""A form is acknowledged, or it escalates: once, never early, and whatever fails meanwhile."""

import asyncio
import re
from contextlib import suppress
from datetime import UTC, datetime
from itertools import count

import pytest

from tests.simulation.cases import CaseWorld, judge_cases, staffed
from tests.simulation.damage import DamagedWorld
from tests.simulation.history import MARKER, BrokenGuaranteeError
from tests.simulation.loop import run, simulated
from tests.simulation.test_outages import break_provider
from tests.simulation.world import DAY, HOUR
from waybill.consumers.shard import cases, duties, linking
from waybill.consumers.shard.recall import NotYetError, Recall, nothing_stored
from waybill.control import Control
from waybill.domain.cases import Case
from waybill.domain.commands import Action
from waybill.domain.control import Restored
from waybill.domain.links import read_ack_token
from waybill.sandbox import Fault
from waybill.schemas import topics

CHAIN = {
    "emergency": {"acknowledge_within": "60s", "escalate_to": "duty"},
    "duty": staffed("duty", escalate_to="director"),
    "director": staffed("director"),
    "pager": staffed("pager"),
}


class DamagedCaseWorld(CaseWorld, DamagedWorld):
    def shard_of(self, delivery_id):
        return 0


async def started(kind=CaseWorld, kinds=("iresendly",), **emergency):
    world = kind(shards=1, kinds=kinds, queues=CHAIN)
    world.configure(queues={"emergency": emergency})
    await world.start_workers()
    return world


async def report(world, **options):
    (form,) = await world.submit(1, "emergency", **options)
    await asyncio.sleep(1)
    return form


async def answer(world, action, target):
    """Gives the objection, if any."""
    await world.respond(action, target)
    await asyncio.sleep(1)
    result = world.history.of_kind("CommandApplied")[-1]
    assert result.command_id == world.responses[-1].command_id
    return result.refused.get(target)


def mailed(world):
    return [email.json["to"][0].partition("@")[0] for email in world.mail()]


def ends(events):
    return [(event.queue, event.reason, event.obstacle) for event in events]


@simulated
async def test_an_unanswered_form_goes_down_the_chain_and_its_end_is_recorded():
    world = await started(copy_to=["pager"])
    form = await report(world)
    await asyncio.sleep(200)
    assert mailed(world) == ["emergency", "pager", "duty", "director"]
    accepted = world.acknowledged[form].request.event.at / 1_000
    for email, due in zip(world.mail()[2:], (60, 120), strict=True):
        assert due <= email.at - accepted < due + 1
    assert ends(world.history.of_kind("EscalationEnded")) == [("director", "unacknowledged", "end_of_chain")]
    await judge_cases(world)


@pytest.mark.parametrize("action", [Action.ACKNOWLEDGE, Action.CLOSE])
@pytest.mark.parametrize("by", ["emergency", "pager", "duty"])
@simulated
async def test_an_answer_to_any_of_its_emails_stops_the_chain_and_a_second_changes_nothing(action, by):
    world = await started(copy_to=["pager"])
    form = await report(world)
    await asyncio.sleep(70)
    (email,) = world.mail_to(by)
    assert await answer(world, action, email.delivery_id) is None
    assert await answer(world, action, form) == "not_applicable"
    await judge_cases(world)
    assert mailed(world) == ["emergency", "pager", "duty"]
    (event,) = world.history.of_kind("Acknowledged") + world.history.of_kind("Closed")
    assert (event.delivery_id, event.via) == (form, email.delivery_id)


@simulated
async def test_an_acknowledgement_rewrites_no_delay_topic():
    world = await started(acknowledge_within="5h")
    forms = await world.submit(300, "emergency")
    await world.finished(forms)
    tiers = [
        partition for place, partition in world.broker.partitions.items() if place.topic in topics.TIERS_MS
    ]
    before = [tier.end for tier in tiers]
    assert await answer(world, Action.ACKNOWLEDGE, forms[-1]) is None
    assert [tier.end for tier in tiers] == before


@simulated
async def test_an_acknowledgement_made_while_no_worker_ran_counts_even_with_the_index_lost():
    world = await started()
    early, late, unanswered = [await report(world) for _ in range(3)]
    await answer(world, Action.ACKNOWLEDGE, early)
    world.nodes[0].kill()
    await world.respond(Action.ACKNOWLEDGE, late)
    await world.loop.doze(3 * DAY, wakings=1)
    await world.start_workers()
    await asyncio.sleep(5)
    assert [event.delivery_id for event in world.history.of_kind("Linked")] == [unanswered]
    await judge_cases(world)


@pytest.mark.parametrize(("undone_after", "escalates_after"), [(10, 60), (100, 160)])
@simulated
async def test_an_undo_lets_the_deadline_run_again(undone_after, escalates_after):
    world = await started()
    form = await report(world)
    await answer(world, Action.CLOSE, form)
    await asyncio.sleep(undone_after - 2)
    assert await answer(world, Action.REOPEN, form) is None
    await judge_cases(world)
    first, escalation, _ = world.mail()
    assert escalation.at - first.at == pytest.approx(escalates_after, abs=1)


@simulated
async def test_not_ours_sends_it_to_review_once_and_does_not_stop_the_chain():
    world = await started()
    form = await report(world)
    assert [await answer(world, Action.DISOWN, form) for _ in range(2)] == [None, "not_applicable"]
    (copy,) = world.mail_to("review")
    assert MARKER in copy.json["text"]
    assert await answer(world, Action.DISOWN, copy.delivery_id) == "not_applicable"
    await judge_cases(world)
    assert mailed(world) == ["emergency", "review", "duty", "director"]


@pytest.mark.parametrize("within", ["60s", None])
@pytest.mark.parametrize("reason", ["bounced", "failed", "outcome_unknown"])
@simulated
async def test_a_failure_escalates_at_once_and_its_deadline_does_not_do_so_again(reason, within):
    world = await started(kinds=["smtp"], acknowledge_within=within)
    faults = {"failed": [Fault(status=422)], "outcome_unknown": [Fault("drop")], "bounced": []}
    world.main.account.script(*faults[reason])
    form = await report(world)
    if reason == "bounced":
        await world.respond(Action.BOUNCE, form, form)
    await world.until(lambda: world.mail_to("duty"), within=2)
    assert world.history.of_kind("Linked")[0].reason == reason
    await judge_cases(world)
    assert len(world.mail_to("duty")) == 1


async def stored(world):
    """From then on, a worker reads a form back from the content store."""
    await world.insist(world.admin.archiver.save)
    await asyncio.sleep(1)


@pytest.mark.parametrize(
    ("actions", "owed"),
    [([Action.DISOWN], "review"), ([Action.BOUNCE], "duty"), ([Action.ACKNOWLEDGE, Action.REOPEN], "duty")],
)
@simulated
async def test_what_needs_the_content_store_waits_for_it_across_a_crash_and_happens_once(actions, owed):
    world = await started(acknowledge_within="60s" if Action.REOPEN in actions else "1h")
    form = await report(world)
    await stored(world)
    world.admin.shelf.down = True
    for action in actions:
        assert await answer(world, action, form) is None
        await asyncio.sleep(70)
    world.nodes[0].kill()
    await world.start_workers()
    await world.submit(1, "leasing")
    await asyncio.sleep(30)
    assert mailed(world) == ["emergency", "leasing"]
    world.admin.shelf.down = False
    await world.until(lambda: world.mail_to(owed), within=35)
    await judge_cases(world)
    (email,) = world.mail_to(owed)
    assert MARKER in email.json["text"]


@simulated
async def test_a_crowd_of_cases_that_each_ask_every_ten_seconds_all_get_their_answer():
    world = await started()
    recall, waiting = Recall(world.log, nothing_stored, 0), {f"case{number}" for number in range(100)}
    for case_id in sorted(waiting) * 8:
        await asyncio.sleep(0.1)
        if case_id in waiting:
            with suppress(NotYetError):
                recall.take(case_id, (), 0)
                waiting.remove(case_id)
    assert not waiting


@simulated
async def test_a_bounce_with_the_content_store_down_still_escalates_by_its_deadline():
    world = await started()
    form = await report(world)
    await stored(world)
    world.admin.shelf.down = True
    await answer(world, Action.BOUNCE, form)
    await world.until(lambda: world.mail_to("duty"), within=60)
    await judge_cases(world)
    assert mailed(world) == ["emergency", "duty", "director"]


@pytest.mark.parametrize(("action", "owed"), [(Action.DISOWN, "review"), (Action.BOUNCE, "duty")])
@simulated
async def test_a_forward_is_still_sent_on_once_its_original_has_expired(action, owed):
    world = await started()
    (form,) = await world.submit(1, "leasing")
    request = world.acknowledged[form].request
    pinned = world.writer.pinner.forward(request.event, request.content, "emergency", world.now(), shard=0)
    (forward,) = await world.accept([pinned])
    await asyncio.sleep(1)
    await stored(world)
    await world.admin.store.delete({form})
    await answer(world, action, forward)
    await world.until(lambda: world.mail_to(owed), within=5)


@simulated
async def test_the_deadline_runs_while_the_provider_is_held():
    world = CaseWorld(shards=1, kinds=["iresendly", "resend"], queues=CHAIN)
    world.configure(queues={"duty": {"provider": "spare"}})
    break_provider(world.main, "quota")
    await world.start_workers()
    await report(world)
    await asyncio.sleep(61)
    assert mailed(world) == ["duty"]


@simulated
async def test_a_copys_failure_is_recorded_once_and_starts_no_chain():
    world = await started(copy_to=["pager"])
    world.configure(queues={"pager": {"acknowledge_within": "1s", "escalate_to": "director"}})
    await world.nodes[0].reload()
    form = await report(world)
    (copy,) = world.mail_to("pager")
    await world.respond(Action.BOUNCE, copy.delivery_id, copy.delivery_id)
    await asyncio.sleep(30)
    assert [(e.delivery_id, e.queue, e.reason) for e in world.history.of_kind("CopyFailed")] == [
        (form, "pager", "bounced")
    ]
    assert mailed(world) == ["emergency", "pager"]


@simulated
async def test_a_scheduled_form_is_copied_and_timed_from_its_send_time():
    world = await started(copy_to=["pager"])
    send_at = datetime.fromtimestamp(world.true_time() + 2 * HOUR, UTC)
    await report(world, send_at=send_at)
    await world.command("discard", [await report(world, send_at=send_at)])
    await judge_cases(world)
    assert sorted(mailed(world)) == ["director", "duty", "emergency", "pager"]
    assert min(email.at for email in world.mail()) >= send_at.timestamp() - 0.01


@simulated
async def test_a_quarantined_form_has_a_deadline_only_from_its_release():
    world = CaseWorld(shards=1, queues=CHAIN | {"leasing": CHAIN["emergency"] | {"copy_to": ["pager"]}})
    await world.start_workers()
    released, _ = await world.submit(2, "leasing", suspect="honeypot")
    await asyncio.sleep(300)
    assert not world.mail()
    await world.command("replay", [released])
    await asyncio.sleep(58)
    assert sorted(mailed(world)) == ["leasing", "pager"]
    await judge_cases(world)
    assert mailed(world)[2:] == ["duty", "director"]


@pytest.mark.parametrize(
    ("before", "after", "escalates"), [("emergency", "review", False), ("review", "emergency", True)]
)
@simulated
async def test_a_reassigned_form_takes_its_new_queues_deadline(before, after, escalates):
    world = await started()
    await world.pause(before)
    forms = await world.submit(1, before)
    await asyncio.sleep(20)
    await world.command("reassign", forms, queue=after, owner="x", recipients=(f"{after}@example.com",))
    await asyncio.sleep(55)
    assert mailed(world) == [after]
    await asyncio.sleep(10)
    assert mailed(world) == [after, "duty"][: 1 + escalates]


@pytest.mark.parametrize("admitted", [True, False])
@pytest.mark.parametrize("action", ["discard", "erase"])
@simulated
async def test_a_discarded_or_erased_form_never_escalates(action, admitted):
    world = CaseWorld(shards=1, queues=CHAIN)
    world.configure(queues={"emergency": {"copy_to": [] if admitted else ["pager"]}})
    await world.pause("emergency")
    if admitted:
        await world.start_workers()
    await world.command(action, [await report(world)])
    await world.start_workers()
    await judge_cases(world)
    assert not world.mail()


@pytest.mark.parametrize("fault", [Fault(status=422), None])
@simulated
async def test_discarding_the_first_email_of_a_form_that_has_escalated_does_not_end_its_chain(fault):
    world = await started()
    if fault:
        world.main.account.script(fault)
    else:
        await world.pause("emergency")
    form = await report(world)
    await world.until(lambda: world.mail_to("duty"), within=65)
    await world.command("discard", [form])
    await judge_cases(world)
    assert [event.delivery_id for event in world.history.of_kind("Discarded")] == [form]
    assert mailed(world)[-2:] == ["duty", "director"]
    assert ends(world.history.of_kind("EscalationEnded")) == [("director", "unacknowledged", "end_of_chain")]
    assert await answer(world, Action.ACKNOWLEDGE, form) is None


@pytest.mark.parametrize(("paused_days", "within"), [(0, "10m"), (0, "90d"), (60, "10m")])
@simulated
async def test_a_link_outlasts_the_sending_of_its_email_and_its_deadline(paused_days, within):
    world = CaseWorld(shards=1, intake={"public_url": "https://forms.example.com"}, content_retention="1h")
    world.configure(queues={"emergency": {"acknowledge_within": within}})
    await world.pause("emergency")
    await world.start_workers()
    pinned = world.acknowledged[await report(world)].request.event
    await world.loop.doze(paused_days * DAY + 1, wakings=1)
    await world.resume("emergency")
    (email,) = await world.until(world.mail)
    (token,) = re.findall(r"/ack/([\w-]+)", email.json["text"])
    control = Control(world.log)
    await control.catch_up()
    link = read_ack_token(control.state.signing_keys, token)
    needed_until = max(world.now(), pinned.at + pinned.acknowledge_within_ms)
    expired = [link.has_expired(needed_until + days * DAY * 1_000, retention_ms=0) for days in (28, 36)]
    assert expired == [False, True]


async def discard_the_one_in(world, queue):
    await world.command(
        "discard", [e.delivery_id for e in world.history.of_kind("DeliveryRequested") if e.queue == queue]
    )
    await asyncio.sleep(1)
    assert world.history.of_kind("Discarded")[-1].queue == queue


@simulated
async def test_discarding_an_escalation_that_has_not_gone_ends_its_chain_with_an_alert():
    world = await started()
    await world.pause("duty")
    await report(world)
    await asyncio.sleep(65)
    await discard_the_one_in(world, "duty")
    assert ends(world.history.of_kind("EscalationEnded")) == [("duty", "unacknowledged", "discarded")]
    await judge_cases(world)
    assert mailed(world) == ["emergency"]


@simulated
async def test_an_undo_after_an_escalation_was_discarded_still_has_a_deadline_to_run():
    world = await started()
    await world.pause("duty")
    form = await report(world)
    await asyncio.sleep(65)
    await answer(world, Action.ACKNOWLEDGE, form)
    await discard_the_one_in(world, "duty")
    assert not world.history.of_kind("EscalationEnded")
    await answer(world, Action.REOPEN, form)
    await judge_cases(world)
    assert mailed(world) == ["emergency", "director"]


@pytest.mark.parametrize("queue", ["pager", "leasing"])
@simulated
async def test_discarding_a_copy_or_a_forward_leaves_the_forms_own_chain_alone(queue):
    world = await started(copy_to=["pager"])
    world.configure(queues={"leasing": {"acknowledge_within": "10m"}})
    await world.pause(queue)
    request = world.acknowledged[await report(world)].request
    if queue == "leasing":
        await world.accept(
            [world.writer.pinner.forward(request.event, request.content, queue, world.now(), shard=0)]
        )
        await asyncio.sleep(1)
    await discard_the_one_in(world, queue)
    await judge_cases(world)
    assert ends(world.history.of_kind("EscalationEnded")) == [("director", "unacknowledged", "end_of_chain")]


@simulated
async def test_an_erasure_takes_the_content_from_deadlines_and_waiting_escalations():
    world = await started()
    await world.pause("duty")
    form = await report(world)
    await asyncio.sleep(65)
    assert await world.timers()
    await world.command("erase", [form])
    await asyncio.sleep(1)
    assert not await world.timers()
    assert await answer(world, Action.DISOWN, form) == "erased"
    await world.resume("duty")
    await judge_cases(world)
    assert mailed(world) == ["emergency"]


@simulated
async def test_a_long_deadline_does_not_keep_an_acknowledged_forms_content():
    world = await started(acknowledge_within="5d")
    await answer(world, Action.ACKNOWLEDGE, await report(world))
    await world.loop.doze(7 * HOUR, wakings=3)
    await asyncio.sleep(2)
    assert not await world.timers()


@simulated
async def test_a_suspect_form_is_neither_copied_nor_escalated_to_a_pager():
    world = CaseWorld(shards=1, queues=CHAIN)
    hook = {"kind": "webhook", "url": "http://127.0.0.1/hook"}
    world.services["hook"] = world.main
    paged = {"provider": "hook"}
    world.configure(
        providers={"hook": hook}, queues={"pager": paged, "duty": paged, "emergency": {"copy_to": ["pager"]}}
    )
    await world.start_workers()
    await report(world, suspect="honeypot")
    await asyncio.sleep(65)
    assert [event.queue for event in world.history.of_kind("DeliveryRequested")] == ["emergency", "director"]


@simulated
async def test_a_forward_to_a_queue_with_a_deadline_reopens_the_case_for_that_queue_alone():
    world = await started()
    world.configure(queues={"leasing": {"acknowledge_within": "10m", "escalate_to": "director"}})
    form = await report(world)
    await answer(world, Action.ACKNOWLEDGE, form)
    request = world.acknowledged[form].request
    await world.accept(
        [world.writer.pinner.forward(request.event, request.content, "leasing", world.now(), shard=0)]
    )
    await asyncio.sleep(605)
    assert mailed(world) == ["emergency", "leasing", "director"]


@simulated
async def test_after_a_restore_an_overdue_deadline_is_reported_and_a_later_one_still_escalates():
    world = await started()
    overdue = await report(world)
    await asyncio.sleep(50)
    later = await report(world)
    world.nodes[0].kill()
    await asyncio.sleep(30)
    await world.publish(Restored(world.now()))
    await world.start_workers()
    await asyncio.sleep(40)
    (ended,) = world.history.of_kind("EscalationEnded")
    assert (ended.delivery_id, ended.obstacle) == (overdue, "restored")
    assert [event.delivery_id for event in world.history.of_kind("Linked")] == [later]


@pytest.mark.parametrize("topic", ["delay.30s", topics.OUTBOX, topics.EVENTS, topics.REPEATS])
@simulated
async def test_a_damaged_log_loses_no_deadline_and_doubles_no_escalation(topic):
    world = await started(DamagedCaseWorld, acknowledge_within="100s", escalate_to="director")
    answered = await report(world)
    await world.respond(Action.ACKNOWLEDGE, answered)
    unanswered = [await report(world) for _ in range(6)]
    await world.crash()
    assert world.cut(topic, 0, 0.3)
    await world.start_workers()
    await asyncio.sleep(110)
    assert world.events("LogDamaged")
    words = {
        world.acknowledged[form].request.content.fields[1].value: form for form in [answered, *unanswered]
    }
    escalated = [
        form
        for email in world.mail_to("director")
        for text, form in words.items()
        if text + "\n" in email.json["text"] + "\n"
    ]
    assert sorted(escalated) == sorted(unanswered)


async def killed_at(step):
    """Gives whether the worker got as far as that step."""
    world = CaseWorld(shards=1, queues=CHAIN)
    world.configure(queues={"emergency": {"acknowledge_within": "200ms", "escalate_to": "director"}})
    answered, _ = await world.submit(2, "emergency")
    await world.respond(Action.ACKNOWLEDGE, answered)
    node = world.start_worker()
    node.at_step(step, node.kill)
    await world.until(lambda: not node.process.trap or world.history.of_kind("EscalationEnded"))
    reached, node.process.trap = not node.process.trap, None
    await world.start_workers()
    await judge_cases(world)
    assert len(world.mail_to("director")) == 1
    return reached


def test_a_worker_can_be_killed_at_any_point_of_an_escalation():
    assert next(step for step in count(0, 3) if not run(killed_at(step))) > 60


def a_deadline_that_ignores_answers(monkeypatch):
    monkeypatch.setattr(
        Case, "running", property(lambda case: [*filter(None, map(case.deadline, case.deadlines))])
    )


def an_escalation_made_twice(monkeypatch):
    escalate = duties.Duties._escalate
    monkeypatch.setattr(duties.Duties, "_escalate", lambda *given: escalate(*given) + escalate(*given))


def a_deadline_that_is_cut_short(monkeypatch):
    start = linking.Linker.start
    monkeypatch.setattr(
        linking.Linker, "start", lambda self, form, at, case=None: start(self, form, at - 1_000, case)
    )


def a_timer_that_is_lost(monkeypatch):
    monkeypatch.setattr(cases.Cases, "_is_needless", lambda *_: True)


@pytest.mark.parametrize(
    ("mistake", "rule"),
    [
        (a_deadline_that_ignores_answers, "escalated after an acknowledgement"),
        (an_escalation_made_twice, "escalated twice"),
        (a_deadline_that_is_cut_short, "escalated early"),
        (a_timer_that_is_lost, "never escalated"),
    ],
)
def test_a_mistake_put_in_on_purpose_is_caught(monkeypatch, mistake, rule):
    mistake(monkeypatch)

    async def story():
        world = await started(acknowledge_within="7s")
        answered, _ = await world.submit(2, "emergency")
        await answer(world, Action.ACKNOWLEDGE, answered)
        await judge_cases(world)

    with pytest.raises(BrokenGuaranteeError) as broken:
        run(story())
    assert rule in broken.value.rules
