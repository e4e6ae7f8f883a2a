"""Repeats, pinning, restarts and damaged records, on the real broker."""

import shutil
from collections import Counter
from datetime import UTC, datetime, timedelta

import pytest
from msgspec.structs import replace

from tests.support.waiting import eventually
from waybill.domain.submission import Submission
from waybill.errors import SettingsError
from waybill.ports import Place, Write
from waybill.sandbox import Fault
from waybill.schemas import codec, topics


async def test_repeats_are_linked_even_after_the_local_index_is_lost(pipeline, sandbox):
    await pipeline.start_worker()
    keyed, plain = await pipeline.submit("a", key="ticket-1"), await pipeline.submit("b")
    await pipeline.finished(keyed, plain)
    await pipeline.stop_workers()
    shutil.rmtree(pipeline.settings.data_dir / "index")
    repeats = await pipeline.submit("a", key="ticket-1"), await pipeline.submit("b")
    reused = await pipeline.submit("other words", key="ticket-1")
    reused_again = await pipeline.submit("other words", key="ticket-1")
    await pipeline.start_worker()
    await pipeline.until(lambda: len(pipeline.notices("Duplicate")) == 3)
    links = {event.ref: event.delivery_id for event in pipeline.notices("Duplicate")}
    assert links == {repeats[0]: keyed, repeats[1]: plain, reused_again: reused}
    assert (await pipeline.first(reused, "Failed")).reason == "key_reused"
    assert sandbox.deliveries == {keyed: 1, plain: 1}


async def test_a_retry_survives_a_restart_and_an_edit_of_its_template_and_recipients(pipeline, sandbox):
    sandbox.script(Fault(status=429, retry_after=3))
    await pipeline.start_worker()
    waiting = await pipeline.submit()
    deferred = await pipeline.first(waiting, "Deferred")
    await pipeline.stop_workers()
    (pipeline.folder / "templates/maintenance.subject.txt").write_text("Edited")
    pipeline.configure(queues={"maintenance": {"to": ["new@example.com"]}})
    await pipeline.start_worker()
    await pipeline.finished(waiting)
    await pipeline.finished(await pipeline.submit())
    refused, resent, _ = sandbox.requests
    assert refused.body_hash == resent.body_hash
    assert resent.at * 1000 >= deferred.next_attempt_at
    assert [email.json["subject"] == "Edited" for email in sandbox.emails] == [False, True]


async def test_stopping_finishes_what_is_in_flight(pipeline, sandbox):
    sandbox.script(Fault("delay", seconds=1))
    await pipeline.start_worker()
    delivery_id = await pipeline.submit()
    await pipeline.until(lambda: sandbox.requests)
    await pipeline.stop_workers()
    await pipeline.finished(delivery_id)
    assert pipeline.history(delivery_id) == ["Attempted", "Sent"]
    assert await pipeline.log.owners() == {}


async def test_a_worker_that_joins_takes_a_share_and_interrupts_nothing(pipeline, sandbox):
    sandbox.configure(rate=5, latency=0.1)
    ids = await pipeline.submit_many(2000)
    await pipeline.start_worker()
    await pipeline.until(lambda: sandbox.emails)
    await pipeline.start_worker()
    await pipeline.finished(*ids)
    await pipeline.until(lambda: len({event.worker for event in pipeline.notices("ShardTaken")}) == 2)
    assert sandbox.deliveries == Counter(ids)
    assert not [event for event in pipeline.notices("Deferred") if event.in_doubt]


async def test_a_scheduled_delivery_waits_for_its_time(pipeline, sandbox):
    send_at = datetime.now(UTC) + timedelta(seconds=2.5)
    delivery_id = await pipeline.submit(send_at=send_at)
    await pipeline.start_worker()
    await pipeline.finished(delivery_id)
    assert pipeline.steps(delivery_id)[0].reason == "scheduled"
    assert sandbox.requests[0].at >= send_at.timestamp()


async def test_an_undecodable_record_stops_no_partition(pipeline, sandbox):
    await pipeline.acceptance.open()
    cut = pipeline.acceptance.pin("contact", Submission({"message": "cut short"})).value[:40]
    damaged = [topics.REQUESTS, topics.COMMANDS, topics.queue("maintenance"), "delay.1s"]
    await pipeline.log.append(
        [Write(topic, shard, junk) for topic in damaged for shard in (0, 1) for junk in (b"junk", cut)]
        + [Write(topics.OUTBOX, 0, b"junk"), Write(topics.CONTROL, 0, b"junk", b"key")]
    )
    ids = await pipeline.submit_many(20)
    await pipeline.start_worker()
    await pipeline.finished(*ids)
    await pipeline.until(lambda: len(pipeline.notices("SetAside")) == 16)
    assert Counter(event.topic for event in pipeline.notices("SetAside")) == dict.fromkeys(damaged, 4)
    assert sandbox.deliveries == Counter(ids)


@pytest.mark.parametrize(
    ("field", "reason"), [("queue", "unknown_queue"), ("template_revision", "unknown_template")]
)
async def test_a_request_that_names_something_unknown_is_parked(pipeline, field, reason):
    await pipeline.start_worker()
    request = pipeline.acceptance.pin("contact", Submission({"message": "hello"})).request
    request = replace(request, event=replace(request.event, **{field: "nonesuch"}))
    await pipeline.log.append([Write(topics.REQUESTS, 0, codec.encode(request), b"key")])
    assert (await pipeline.first(request.event.delivery_id, "Failed")).reason == reason


async def test_the_backlog_of_a_removed_queue_and_provider_still_goes(pipeline, sandbox):
    parking = {"owner": "parking-team", "to": ["parking@example.com"], "provider": "old"}
    before = pipeline.document
    pipeline.configure(queues={"parking": parking}, providers={"old": {"sender": "a@example.com"}})
    delivery_id = await pipeline.submit(category="parking")
    pipeline.document = before
    pipeline.configure()
    await pipeline.start_worker()
    await pipeline.finished(delivery_id)
    assert sandbox.emails[0].json["to"] == ["parking@example.com"]


async def test_staging_redirects_every_recipient(pipeline, sandbox):
    pipeline.configure(redirect_all_to="staging@example.com")
    await pipeline.start_worker()
    await pipeline.finished(await pipeline.submit(category="emergency"))
    assert sandbox.emails[0].json["to"] == ["staging@example.com"]


async def test_a_shard_whose_checkpoint_is_gone_refuses_to_send_it_all_again(pipeline, sandbox):
    await pipeline.start_worker()
    await pipeline.finished(*await pipeline.submit_many(10))
    await pipeline.stop_workers()
    places = [Place(topics.OUTBOX, shard) for shard in (0, 1)]

    async def emptied():
        await pipeline.log.trim({place: at.end for place, at in (await pipeline.log.bounds(places)).items()})
        return all(at.start == at.end for at in (await pipeline.log.bounds(places)).values())

    await eventually(emptied)
    await pipeline.start_worker()
    with pytest.raises(SettingsError, match="no checkpoint"):
        await pipeline.until(lambda: False)
    with pytest.raises(SettingsError):
        await pipeline.stop_workers()
    assert len(sandbox.emails) == 10
