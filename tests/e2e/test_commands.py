"""Operators' commands, as a shard's owner carries them out."""

import asyncio
from collections import Counter
from itertools import pairwise

from waybill.cli.wiring.backup import run_mark_restored
from waybill.domain.control import Pause
from waybill.sandbox import Fault
from waybill.schemas import topics
from waybill.shard_state.open_work import kept_work
from waybill.upkeep.patience import patiently


async def pause(pipeline, queue="maintenance"):
    await patiently(pipeline.writer.open)
    await pipeline.control.publish([Pause(queue=queue, since=1, actor="ops", note="test")])


async def resume(pipeline, queue="maintenance", **details):
    ended = Pause(queue=queue, since=1, actor="ops", note="test", until=2, resumed=True, **details)
    await pipeline.control.publish([ended])


async def kept(pipeline):
    partitions = topics.work_topics(pipeline.settings.queues)
    batches = [batch for shard in (0, 1) async for batch in kept_work(pipeline.log, shard, partitions)]
    return [member.pinned.delivery_id for batch in batches for member in batch.members]


async def test_waiting_deliveries_are_corrected_and_withdrawn_and_the_rest_keep_their_order(
    pipeline, sandbox
):
    await pause(pipeline)
    ids = await pipeline.submit_many(600)
    await pipeline.start_worker()
    await pipeline.until(lambda: len(pipeline.notices("DeliveryRequested")) == 600)
    assert await pipeline.command("discard", ids[300]) == {}
    leasing = {"queue": "leasing", "owner": "leasing-team", "recipients": ("leasing@example.com",)}
    assert await pipeline.command("reassign", ids[10], ids[300], **leasing) == {ids[300]: "settled"}
    await pipeline.finished(ids[10])
    assert [email.json["to"] for email in sandbox.emails] == [["leasing@example.com"]]
    assert sandbox.requests[0].key == ids[10]
    waiting = await kept(pipeline)
    assert sorted(waiting) == sorted(set(ids) - {ids[10], ids[300]})
    positions = [ids.index(each) for each in waiting]
    assert sum(a > b for a, b in pairwise(positions)) == 1  # where the shard changes
    await resume(pipeline)
    await pipeline.finished(*ids)
    assert sandbox.deliveries == Counter(set(ids) - {ids[300]})


async def test_a_form_withdrawn_while_no_worker_ran_is_never_sent(pipeline, sandbox):
    withdrawn, other = await pipeline.submit(), await pipeline.submit()
    discarding = asyncio.create_task(pipeline.command("discard", withdrawn))
    await asyncio.sleep(0)
    await pipeline.start_worker()
    assert await discarding == {}
    await pipeline.finished(withdrawn, other)
    assert sandbox.deliveries == {other: 1}


async def test_replaying_dead_letters_twice_at_once_sends_each_once_under_a_new_key(pipeline, sandbox):
    sandbox.configure(refused_addresses=["maintenance@example.com"])
    await pipeline.start_worker()
    await pipeline.finished(first := await pipeline.submit(category="leasing"))  # until then, no batches
    lone = await pipeline.submit()
    await pipeline.finished(lone)
    ids = [lone, *await pipeline.submit_many(150)]
    await pipeline.finished(*ids)
    sandbox.configure(refused_addresses=[])
    await asyncio.gather(pipeline.command("replay", *ids), pipeline.command("replay", *ids))
    await pipeline.until(lambda: len(pipeline.notices("Sent")) == len(ids) + 1)
    assert sandbox.deliveries == Counter([first, *ids])
    assert len(pipeline.notices("Replayed")) == len(ids)
    assert not any(request.replayed for request in sandbox.requests)
    assert await pipeline.command("replay", lone) == {lone: "settled"}


async def test_what_is_in_doubt_cannot_be_corrected_and_an_unknown_outcome_needs_a_choice(pipeline, sandbox):
    pipeline.configure(queues={"leasing": {"max_attempts": 1}})
    sandbox.script(Fault(status=503, retry_after=600), Fault(status=500, times=2))
    await pipeline.start_worker()
    doubtful = await pipeline.submit()
    await pipeline.first(doubtful, "Deferred")
    assert await pipeline.command("discard", doubtful) == {doubtful: "in_doubt"}
    await pipeline.finished(gone := await pipeline.submit(category="leasing"))
    await pipeline.finished(lost := await pipeline.submit(category="leasing"))
    assert await pipeline.command("replay", gone, lost) == {gone: "needs_choice", lost: "needs_choice"}
    assert await pipeline.command("mark_sent", gone) == await pipeline.command("send_again", lost) == {}
    await pipeline.first(lost, "Sent")
    assert pipeline.history(gone)[-1] == "MarkedSent"
    assert [email.key for email in sandbox.emails] == [f"{lost}-g1"]


async def test_spam_is_kept_until_it_is_replayed_but_an_emergency_goes(pipeline, sandbox):
    await pipeline.start_worker()
    spam = await pipeline.submit(suspect="honeypot")
    emergency = await pipeline.submit(category="emergency", suspect="honeypot")
    await pipeline.finished(spam, emergency)
    assert sandbox.deliveries == {emergency: 1}
    await pipeline.command("replay", spam)
    await pipeline.first(spam, "Sent")
    assert pipeline.history(spam) == ["Quarantined", "Replayed", "Attempted", "Sent"]


async def test_a_controlled_drain_keeps_to_its_rate_and_then_ends(pipeline, sandbox):
    await pause(pipeline)
    ids = await pipeline.submit_many(40)
    await pipeline.start_worker()
    await pipeline.until(lambda: len(pipeline.notices("DeliveryRequested")) == 40)
    await resume(pipeline, rate=20.0)
    await pipeline.finished(*ids)
    started = min(event.at for event in pipeline.notices("Blocked") if event.cause == "draining")
    for count, at in enumerate(sorted(event.at for event in pipeline.notices("Attempted")), start=1):
        assert count <= 20 * (at - started) / 1000 + 3

    async def ended():
        return not (await pipeline.control_state()).drain("maintenance")

    await pipeline.until(ended)


async def test_work_that_was_open_in_a_restored_backup_is_not_sent_blindly(pipeline, sandbox):
    before = await pipeline.submit()
    await asyncio.sleep(0.002)
    await asyncio.to_thread(run_mark_restored, pipeline.settings)
    after = await pipeline.submit()
    await pipeline.start_worker()
    failed, _ = await pipeline.finished(before, after)
    assert (failed.reason, failed.error_name) == ("outcome_unknown", "restored")
    assert sandbox.deliveries == {after: 1}
