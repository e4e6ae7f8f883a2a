"""Repeats, pinning, restarts and damaged records, on the real broker."""

import shutil
from collections import Counter
from contextlib import closing
from datetime import UTC, datetime, timedelta
from random import Random

import pytest
from msgspec.structs import replace

from tests.support.waiting import eventually
from waybill.adapters.kafka.connection import Connection
from waybill.config.load import load_settings
from waybill.domain.submission import Submission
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
    await pipeline.start_worker()
    await pipeline.finished(
        *await pipeline.submit_many(8)
    )  # so that the worker's start uses up none of the wait
    send_at = datetime.now(UTC) + timedelta(seconds=6)
    delivery_id = await pipeline.submit(send_at=send_at)
    await pipeline.finished(delivery_id)
    assert pipeline.steps(delivery_id)[0].reason == "scheduled"
    assert sandbox.requests[-1].at >= send_at.timestamp()


async def test_an_undecodable_record_stops_no_partition(pipeline, sandbox):
    await pipeline.writer.open()
    cut = pipeline.writer.pin("contact", Submission({"message": "cut short"})).value[:40]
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
    request = pipeline.writer.pin("contact", Submission({"message": "hello"})).request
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


async def test_a_shard_whose_checkpoint_is_gone_does_not_send_it_all_again(pipeline, sandbox):
    await pipeline.start_worker()
    await pipeline.finished(*await pipeline.submit_many(10))
    await pipeline.stop_workers()
    places = [Place(topics.OUTBOX, shard) for shard in (0, 1)]

    async def emptied():
        await pipeline.log.trim({place: at.end for place, at in (await pipeline.log.bounds(places)).items()})
        return all(at.start == at.end for at in (await pipeline.log.bounds(places)).values())

    await eventually(emptied)
    await pipeline.start_worker()
    await pipeline.until(lambda: len(pipeline.notices("LogDamaged")) == 2)
    await pipeline.finished(*await pipeline.submit_many(10))
    assert list(sandbox.deliveries.values()) == [1] * 20


async def test_deleting_the_groups_offsets_resends_nothing_and_skips_nothing(pipeline, sandbox, tmp_path):
    await pipeline.start_worker()
    await pipeline.finished(*(before := await pipeline.submit_many(20)))
    await pipeline.stop_workers()
    waiting = await pipeline.submit_many(20)
    connection = Connection(pipeline.settings.kafka, tmp_path)
    with closing(connection.admin()) as admin:
        assert admin.list_group_offsets(connection.group)[connection.group]
        admin.delete_groups([connection.group])
        assert not admin.list_group_offsets(connection.group)[connection.group]
    await pipeline.start_worker()
    await pipeline.finished(*waiting)
    assert sandbox.deliveries == Counter(before + waiting)


async def test_a_hundred_of_the_largest_forms_get_through_every_topic(pipeline, sandbox):
    """Random text that escaping inflates and compression cannot shrink."""
    chance = Random(0)
    forms = [
        {name: "".join(chance.choices("<>&'\"\x01abcdefgh", k=131_000)) for name in "ab"} for _ in range(10)
    ]
    pinned = [pipeline.writer.pin("contact", Submission({**forms[n % 10], "n": n})) for n in range(100)]
    await pipeline.writer.append(pinned)
    ids = [each.receipt.id for each in pinned]
    sandbox.script(Fault(status=429), Fault(status=500), Fault(status=422, containing=ids[-1], times=None))
    await pipeline.start_worker()
    *_, failed = await pipeline.finished(*ids)
    assert sandbox.deliveries == Counter(ids[:-1])
    assert failed.reason in ("rejected", "outcome_unknown")
    assert {event.reason for event in pipeline.notices("Deferred")} >= {"rate_limited", "provider_error"}


async def test_a_key_in_a_file_is_replaced_by_a_reload(pipeline, sandbox, monkeypatch):
    def settings_with(key):
        (pipeline.folder / "key").write_text(f"{key}\n")
        return pipeline.settings.model_copy(
            update={"providers": load_settings(pipeline.folder / "waybill.toml").providers}
        )

    monkeypatch.setenv("WAYBILL_PROVIDERS__MAIN__API_KEY_FILE", "key")
    monkeypatch.setenv("WAYBILL_PROVIDERS__MAIN__URL", sandbox.url)
    sandbox.configure(api_key="new")
    pipeline.settings = settings_with("revoked")
    running = await pipeline.start_worker()
    delivery_id = await pipeline.submit()
    assert (await pipeline.first(delivery_id, "Deferred")).reason == "account_fault"
    await running.reload(settings_with("new"))
    await pipeline.finished(delivery_id)
    assert sandbox.deliveries == {delivery_id: 1}
