"""Each row of the reply table and each kind of Retry-After, judged by what the provider received."""

import asyncio
from collections import Counter

import pytest

from waybill.sandbox import Fault


def requests_of(pipeline, delivery_id):
    return [request for request in pipeline.sandbox.requests if request.key.startswith(delivery_id)]


def assert_retried_once_unchanged_and_not_early(pipeline, delivery_id):
    first, second = requests_of(pipeline, delivery_id)
    assert (first.key, first.body_hash) == (second.key, second.body_hash)
    assert first.key == delivery_id
    assert second.at * 1000 >= pipeline.steps(delivery_id, "Deferred")[0].next_attempt_at
    assert pipeline.history(delivery_id) == ["Attempted", "Deferred", "Attempted", "Sent"]
    assert pipeline.sandbox.deliveries[delivery_id] == 1


async def test_an_accepted_email_is_sent_singly_under_its_delivery_key(pipeline, sandbox):
    await pipeline.start_worker()
    delivery_id = await pipeline.submit("The tap drips")
    (sent,) = await pipeline.finished(delivery_id)
    (email,), (request,) = sandbox.emails, sandbox.requests
    assert (request.path, request.key) == ("/emails", delivery_id)
    assert email.json["to"] == ["maintenance@example.com"]
    assert "The tap drips" in email.json["text"]
    assert (sent.provider_message_id, sent.replayed) == (email.id, False)


async def test_a_backlog_goes_in_full_batches(pipeline, sandbox):
    ids = await pipeline.submit_many(1000)
    await pipeline.start_worker()
    steps = await pipeline.finished(*ids)
    assert sandbox.deliveries == Counter(ids)
    assert len([request for request in sandbox.requests if request.batch_size > 1]) <= 16
    assert len(sandbox.requests) <= 16 + 2 * 4  # single emails go first, until one is accepted
    assert {email.delivery_id: email.id for email in sandbox.emails} == {
        step.delivery_id: step.provider_message_id for step in steps
    }


@pytest.mark.parametrize(
    ("fault", "reason", "in_doubt", "replayed"),
    [
        (Fault(status=429), "rate_limited", False, False),
        (Fault(status=429, name="never_heard_of_it"), "rate_limited", False, False),
        (Fault(status=429, name="daily_quota_exceeded"), "daily_quota", False, False),
        (Fault(status=429, name="monthly_quota_exceeded"), "monthly_quota", False, False),
        (Fault(status=500), "provider_error", True, False),
        (Fault("html", status=502, accept=True), "provider_error", True, True),
        (Fault("drop"), "no_reply", True, False),
        (Fault("drop", accept=True), "no_reply", True, True),
        (Fault("hang", accept=True, seconds=30), "no_reply", True, True),
        (Fault("unreadable"), "no_reply", True, True),
        (Fault(status=409), "in_progress", True, False),
    ],
    ids=lambda value: f"{value.kind}-{value.status}-{value.name}" if isinstance(value, Fault) else None,
)
async def test_a_passing_fault_defers_and_the_email_goes_once(
    pipeline, sandbox, fault, reason, in_doubt, replayed
):
    if fault.kind == "hang":
        pipeline.configure(providers={"main": {"timeout": "5s"}})
    sandbox.script(fault)
    await pipeline.start_worker()
    delivery_id = await pipeline.submit()
    (sent,) = await pipeline.finished(delivery_id)
    (deferred,) = pipeline.steps(delivery_id, "Deferred")
    assert (deferred.reason, deferred.in_doubt, sent.replayed) == (reason, in_doubt, replayed)
    assert_retried_once_unchanged_and_not_early(pipeline, delivery_id)


@pytest.mark.parametrize(
    ("fault", "source", "least_ms", "most_ms"),
    [
        (Fault(status=429, retry_after=1), "retry_after", 1000, 1100),
        (Fault(status=503, retry_after=1), "retry_after", 1000, 1100),
        (Fault(status=503, retry_after=1, date_form="imf"), "retry_after", 1000, 2200),
        (Fault(status=503, retry_after=1, date_form="rfc850"), "retry_after", 1000, 2200),
        (Fault(status=503, retry_after=1, date_form="asctime"), "retry_after", 1000, 2200),
        (Fault(status=503, retry_after=-60, date_form="imf"), "past_retry_after", 100, 200),
        (Fault(status=429, retry_after="soon"), "malformed_retry_after", 100, 200),
        (Fault(status=429), "backoff", 100, 200),
        (Fault(status=503, retry_after=86400), "capped", 2000, 2200),
    ],
)
async def test_retry_after_is_honoured_up_to_the_cap(pipeline, sandbox, fault, source, least_ms, most_ms):
    pipeline.configure(retry={"max_delay": "2s"})
    sandbox.script(fault)
    await pipeline.start_worker()
    delivery_id = await pipeline.submit()
    await pipeline.finished(delivery_id)
    (deferred,) = pipeline.steps(delivery_id, "Deferred")
    assert deferred.delay_source == source
    assert least_ms <= deferred.delay_ms == deferred.next_attempt_at - deferred.at <= most_ms
    assert bool(deferred.retry_after) == (fault.retry_after is not None)
    assert_retried_once_unchanged_and_not_early(pipeline, delivery_id)


async def test_a_provider_that_cannot_be_reached_defers_without_doubt(pipeline, sandbox):
    await asyncio.to_thread(sandbox.stop)
    await pipeline.start_worker()
    delivery_id = await pipeline.submit()
    deferred = await pipeline.first(delivery_id, "Deferred")
    await asyncio.to_thread(sandbox.start)
    await pipeline.finished(delivery_id)
    assert (deferred.reason, deferred.in_doubt) == ("unreachable", False)
    assert sandbox.deliveries == {delivery_id: 1}


async def test_a_miscounted_batch_is_resent_whole_under_its_key(pipeline, sandbox):
    ids = await pipeline.submit_many(40)
    sandbox.script(Fault("miscount", path="/emails/batch"))
    await pipeline.start_worker()
    await pipeline.finished(*ids)
    spoiled = next(request for request in sandbox.requests if request.fault)
    assert [r.body_hash for r in sandbox.requests if r.key == spoiled.key] == [spoiled.body_hash] * 2
    assert sandbox.deliveries == Counter(ids)


@pytest.mark.parametrize("fault", ["revoked", "suspended"])
async def test_an_account_fault_holds_everything_and_spends_no_attempts(pipeline, sandbox, fault):
    pipeline.configure(queues={"maintenance": {"max_attempts": 1, "max_age": "1ms"}})
    sandbox.configure(**{fault: True})
    await pipeline.start_worker()
    first = await pipeline.submit()
    assert (await pipeline.first(first, "Deferred")).reason == "account_fault"
    await pipeline.stop_workers()
    rest = await pipeline.submit_many(50)
    await pipeline.start_worker()

    def sends():
        return [request for request in sandbox.requests if request.method == "POST"]

    await pipeline.until(lambda: len(sends()) >= 2 and sends()[1].status)
    assert (await pipeline.control_state()).hold("main").reason == "account_fault"
    assert {request.batch_size for request in sends()} == {1}
    sandbox.configure(**{fault: False})
    await pipeline.finished(first, *rest)
    assert sandbox.deliveries == Counter([first, *rest])
    assert len({request.key for request in sends()}) == len(sends())
    assert (await pipeline.control_state()).hold("main") is None


async def test_what_is_left_of_a_quota_is_used_before_the_hold(pipeline, sandbox):
    sandbox.configure(daily_quota=7)
    await pipeline.submit_many(40)
    await pipeline.start_worker()
    await pipeline.until(lambda: pipeline.notices("Held"))
    assert len(sandbox.emails) == 7
    assert not pipeline.notices("Failed")


async def test_one_refused_address_fails_that_delivery_alone(pipeline, sandbox):
    sandbox.configure(refused_addresses=["nobody@example.com"])
    good = await pipeline.submit_many(30)
    pipeline.configure(queues={"maintenance": {"to": ["nobody@example.com"]}})
    bad = await pipeline.submit()
    await pipeline.start_worker()
    failed, *_ = await pipeline.finished(bad, *good)
    assert (failed.reason, pipeline.steps(bad, "Attempted")[0].batch_size > 1) == ("rejected", True)
    assert sandbox.deliveries == Counter(good)


async def test_a_batch_refused_whole_is_split_until_the_culprit_stands_alone(pipeline, sandbox):
    sandbox.script(Fault(status=422, containing="poison", times=None))
    good = await pipeline.submit_many(30)
    bad = await pipeline.submit("poison")
    await pipeline.start_worker()
    failed, *_ = await pipeline.finished(bad, *good)
    assert (failed.reason, failed.status) == ("rejected", 422)
    assert sandbox.deliveries == Counter(good)


@pytest.mark.parametrize(
    ("limits", "fault", "reason", "attempts"),
    [
        ({"max_attempts": 2}, Fault(status=429, times=None), "attempts_exhausted", 2),
        ({"max_age": "1s"}, Fault(status=429, retry_after=5), "too_old", 1),
        ({"max_attempts": 2}, Fault(status=500, times=None), "outcome_unknown", 2),
    ],
)
async def test_retries_end_at_the_queues_limit(pipeline, sandbox, limits, fault, reason, attempts):
    pipeline.configure(queues={"maintenance": limits})
    sandbox.script(fault)
    await pipeline.start_worker()
    (failed,) = await pipeline.finished(await pipeline.submit())
    assert (failed.reason, failed.attempt, len(sandbox.requests)) == (reason, attempts, attempts)
    assert not sandbox.emails
