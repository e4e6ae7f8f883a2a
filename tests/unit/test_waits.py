from itertools import pairwise

from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support.clickhouse_trail import T0, Trail
from waybill.audit.wait_causes import Conditions
from waybill.audit.waits import waits
from waybill.domain import events as e


def told(trail, *notices, now=100_000, unserved=None):
    conditions = Conditions(notices, {"leasing": "main"}, unserved)
    return [(w.start - T0, w.end - T0, w.cause) for w in waits(trail.events, conditions, 0, T0 + now)]


def blocked(after, cause, shard=0):
    return e.Blocked(at=T0 + after, shard=shard, queue="leasing", cause=cause, detail="")


def taken(idle, after):
    return e.ShardTaken(at=T0 + after, shard=0, worker="w2", idle_since=T0 + idle)


def paused(after, until=0):
    return e.Paused(at=T0 + after, queue="leasing", actor="amy", note="wrong", until=until and T0 + until)


def test_a_deferral_lasts_until_it_is_due_and_says_what_was_asked_and_applied():
    trail = Trail().attempted(10).deferred(30).attempted(2_100).sent(2_120)
    assert told(trail) == [
        (0, 10, "queued"),
        (10, 30, "in_progress"),
        (30, 2_030, "rate_limited"),
        (2_030, 2_100, "queued"),
        (2_100, 2_120, "in_progress"),
    ]
    detail = waits(trail.events, Conditions(), 0, T0)[2].detail
    assert "429 rate_limit_exceeded, Retry-After: 2" in detail and "delayed 2 s" in detail


def test_ready_work_waits_for_what_blocked_its_own_shard():
    notices = blocked(-5, "rate_limited"), blocked(10, "draining"), blocked(20, ""), blocked(25, "paused", 1)
    assert told(Trail(), *notices, now=30) == [
        (0, 10, "rate_limited"),
        (10, 20, "draining"),
        (20, 30, "queued"),
    ]


def test_a_pause_or_a_hold_explains_more_than_the_lack_of_a_worker():
    held = e.Held(at=T0 + 40, provider="main", reason="daily_quota", status=429, error_name="")
    notices = blocked(0, "rate_limited"), paused(20, until=30), held, taken(10, 50)
    assert told(Trail(), *notices, now=60) == [
        (0, 10, "rate_limited"),
        (10, 20, "no_worker"),
        (20, 30, "paused"),
        (30, 40, "no_worker"),
        (40, 50, "daily_quota"),
        (50, 60, "queued"),
    ]


def test_an_attempt_whose_worker_died_waits_for_the_next_worker():
    assert told(Trail().attempted(0), taken(5, 50), now=50) == [(0, 5, "in_progress"), (5, 50, "no_worker")]


def test_parking_is_an_outcome_until_someone_acts():
    trail = Trail().attempted(0).failed(10)
    assert told(trail) == [(0, 10, "in_progress")]
    assert told(trail.corrected(500), now=600)[1:] == [(10, 500, "rejected"), (500, 600, "queued")]


def test_a_correction_does_not_change_why_a_delivery_is_deferred():
    trail = Trail().attempted(0).deferred(0).corrected(500, "review", next_attempt_at=T0 + 2_000)
    assert told(trail, now=2_000) == [(0, 500, "rate_limited"), (500, 2_000, "rate_limited")]


def test_a_scheduled_delivery_waits_for_its_time_even_with_no_worker():
    trail = Trail(send_at=T0 + 50)
    assert told(trail, now=70, unserved={0: 0}) == [(0, 50, "scheduled"), (50, 70, "no_worker")]


moments = st.integers(-50, 5_000)
steps = st.lists(st.tuples(st.sampled_from(["attempted", "deferred", "failed", "corrected"]), moments))
notices = st.lists(
    st.builds(blocked, moments, st.sampled_from(["", "draining"]))
    | st.builds(taken, moments, moments)
    | st.builds(paused, moments, moments)
)


@settings(derandomize=True, deadline=None)
@given(steps, notices, st.randoms(use_true_random=False))
def test_waits_have_no_gap_or_overlap_whatever_the_clocks_and_the_order(steps, notices, random):
    trail = Trail()
    for name, after in steps:
        getattr(trail, name)(after)
    found = told(trail.sent(4_000), *notices)
    assert found[0][0] == 0 and found[-1][1] == max(event.at for event in trail.events) - T0
    assert all(start < end for start, end, _ in found)
    assert all(before[1] == after[0] for before, after in pairwise(found))
    trail.events = random.sample(trail.events * 2, len(trail.events) * 2)
    assert told(trail, *notices) == found


def test_a_hold_is_told_with_its_cause():
    hold = e.Blocked(
        at=T0, shard=0, queue="leasing", cause="account_fault", detail="the provider main is on hold"
    )
    [wait] = waits(Trail().events, Conditions([hold]), 0, T0 + 1_000)
    assert wait.detail == "the provider main is on hold: the provider refused the account or its key"
