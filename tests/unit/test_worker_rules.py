"""The pure rules of retrying, freezing, deciding, holding, pacing and correcting."""

from collections import Counter

import pytest
from msgspec.structs import replace

from waybill.domain import holds, pacing
from waybill.domain.attempts import may_resend, request_key, room_for
from waybill.domain.commands import Command, Objection
from waybill.domain.content import Content, File
from waybill.domain.control import ControlState, Demand, Hold, Pace, Pause, QueueDefinition
from waybill.domain.corrections import correct
from waybill.domain.events import DeliveryRequested, Reason
from waybill.domain.lifecycle import apply_steps, evolve
from waybill.domain.outcomes import INTERRUPTED, Situation, decide
from waybill.domain.priority import PriorityScheduler
from waybill.domain.replies import Processed, Refusal, Traits, Verdict
from waybill.domain.retry import RetryPolicy, next_delay
from waybill.domain.work import MAX_BATCH_BYTES, Delivery, FrozenRequest
from waybill.schemas import topics

NOW, HOUR = 1_800_000_000_000, 3_600_000  # Fri, 15 Jan 2027 08:00:00 GMT
POLICY = RetryPolicy(1_000, 60_000)
QUEUE = QueueDefinition(
    name="q", owner="o", priority=3, objective_ms=HOUR, max_attempts=3, max_age_ms=HOUR, provider="main"
)
KEYED = Traits(endpoint="api", max_batch=100, key_memory_ms=24 * HOUR, max_in_flight=8)
FROZEN = FrozenRequest(
    provider="main", endpoint="api", request_key="k", body=b"", worker="w", attempted_at=NOW, frozen_at=NOW
)
DOUBTED = replace(FROZEN, doubt_since=NOW)
GIVEN = Situation(NOW, 0, QUEUE, POLICY, KEYED, 0, 0.0)
THROTTLED = Refusal(reason=Reason.RATE_LIMITED, status=429)
BAD_KEY = Refusal(reason=Reason.ACCOUNT_FAULT, status=401, remembered=True)


def delivery(name="a", **state):
    pinned = DeliveryRequested(
        delivery_id=name,
        at=1,
        form="f",
        queue="q",
        owner="o",
        recipients=("o@example.com",),
        rule="r",
        settings_revision="s",
        template_revision="t1",
        delivery_key=name,
    )
    return replace(Delivery(pinned, Content(), 100, first_attempt_at=NOW), **state)


def decided(members, frozen, outcome, given):
    return apply_steps(members, decide(members, frozen, outcome, given), frozen)


def corrected(member, action):
    return evolve(member, correct(member, command(action), NOW))


def command(action, **details):
    return Command(command_id="c", at=1, action=action, actor="ops", note="", targets=("a",), **details)


@pytest.mark.parametrize(
    ("asked", "delay"),
    [
        ("7", (7_000, "retry_after")),
        ("Fri, 15 Jan 2027 08:00:07 GMT", (7_000, "retry_after")),
        ("Friday, 15-Jan-27 08:00:07 GMT", (7_000, "retry_after")),
        ("Fri Jan 15 08:00:07 2027", (7_000, "retry_after")),
        ("61", (60_000, "capped")),
        ("", (100, "backoff")),
        ("-3", (100, "malformed_retry_after")),
        ("²", (100, "malformed_retry_after")),
        ("Fri, 15 Jan 2027 07:00:00 GMT", (100, "past_retry_after")),
    ],
)
def test_the_providers_word_wins_up_to_the_cap_and_jitter_only_adds(asked, delay):
    refusal = replace(THROTTLED, retry_after=asked)
    assert next_delay(refusal, 1, POLICY, NOW, 0.0) == delay
    assert next_delay(refusal, 1, POLICY, NOW, 1.0).ms > delay[0]


def test_a_date_is_measured_against_the_replys_own_clock():
    refusal = replace(
        THROTTLED, retry_after="Mon, 04 Jan 2027 00:00:09 GMT", date="Mon, 04 Jan 2027 00:00:00 GMT"
    )
    assert next_delay(refusal, 1, POLICY, NOW, 0.0).ms == 9_000


def test_backoff_doubles_up_to_the_cap():
    assert [POLICY.backoff(n, 1.0) for n in (1, 2, 3, 7, 10_000)] == [1_000, 2_000, 4_000, 60_000, 60_000]


def test_a_key_depends_on_the_members_and_their_generations_alone():
    a, b = delivery("a"), delivery("b")
    assert (request_key([a]), request_key([replace(a, generation=2)])) == ("a", "a-g2")
    assert request_key([a, b]) == request_key([replace(a, attempt=9), b])
    assert len({request_key(members) for members in ([a, b], [b, a], [a, replace(b, generation=1)])}) == 3


def test_a_request_closes_at_its_count_its_bytes_or_a_file():
    plain, large = delivery(), delivery(size=MAX_BATCH_BYTES // 2)
    filed = delivery(content=Content(files=(File("a.txt", "text/plain", 1, "0"),)))
    waiting = (
        [plain] * 9,
        [large] * 3,
        [plain, filed],
        [filed, plain],
        [replace(plain, max_batch=2), plain, plain],
    )
    assert [room_for(each, [], 5) for each in waiting] == [5, 2, 1, 1, 2]


def test_doubt_goes_again_only_where_the_key_is_surely_remembered_or_a_duplicate_is_preferred():
    keyless = replace(KEYED, key_memory_ms=0)
    assert may_resend(DOUBTED, KEYED, QUEUE, NOW + 23 * HOUR)
    assert not may_resend(DOUBTED, KEYED, QUEUE, NOW + 24 * HOUR - 60_000)
    for traits in (None, keyless, replace(KEYED, endpoint="elsewhere")):
        assert not may_resend(DOUBTED, traits, QUEUE, NOW)
    assert may_resend(DOUBTED, keyless, replace(QUEUE, prefer_duplicate=True), NOW)


def test_only_the_refused_member_of_a_batch_fails_and_takes_a_new_key():
    outcome = Processed(verdicts=(Verdict(True, "m1"), Verdict(False)))
    (sent, failed), kept = decided([delivery("a"), delivery("b")], FROZEN, outcome, GIVEN)
    assert (sent.provider_message_id, failed.delivery_id, failed.reason) == ("m1", "b", "rejected")
    assert [(member.parked, member.generation) for member in kept.members] == [("rejected", 1)]


def test_a_batch_refused_whole_is_halved_and_fails_nothing():
    kept = decided([delivery(n) for n in "abcde"], FROZEN, Refusal(reason=Reason.REJECTED), GIVEN).kept
    assert {(member.max_batch, member.parked, member.charged) for member in kept.members} == {(3, "", 0)}


@pytest.mark.parametrize("refusal", [THROTTLED, BAD_KEY, INTERRUPTED])
def test_no_later_refusal_ends_doubt_or_changes_the_key(refusal):
    kept = decided([delivery()], DOUBTED, refusal, GIVEN).kept
    assert (kept.frozen, kept.members[0].generation) == (DOUBTED, 0)


def test_an_envelope_in_doubt_goes_on_until_every_member_is_at_its_limit():
    spent = delivery(charged=2)
    assert decided([spent, delivery("b")], DOUBTED, THROTTLED, GIVEN).kept.frozen
    assert decided([spent], DOUBTED, THROTTLED, GIVEN).events[0].reason == "outcome_unknown"
    assert decided([spent], FROZEN, THROTTLED, GIVEN).events[0].reason == "attempts_exhausted"


def test_an_accounts_fault_spends_neither_attempts_nor_age():
    old = delivery(charged=2, first_attempt_at=NOW - 9 * HOUR)
    (kept,) = decided([old], FROZEN, BAD_KEY, GIVEN).kept.members
    assert (kept.parked, kept.charged, kept.generation) == ("", 2, 1)


def test_age_runs_from_the_end_of_the_last_pause_or_hold_and_not_during_one():
    old, control_state = delivery(first_attempt_at=NOW - 9 * HOUR), ControlState()
    hold = Hold(provider="main", reason="daily_quota", since=1, probe_at=2)
    reasons = []
    for entry in (
        replace(hold, lifted_at=5),
        hold,
        replace(hold, lifted_at=5),
        Pause(queue="q", since=1, actor="", note=""),
    ):
        control_state.apply(entry)
        given = GIVEN._replace(last_stoppage=control_state.last_stoppage("q", ["spare", "main"], NOW))
        reasons.append(decided([old], FROZEN, THROTTLED, given).events[0].reason)
    assert reasons == ["too_old", "rate_limited", "too_old", "rate_limited"]


def test_one_email_that_the_provider_chokes_on_is_no_outage():
    streak, error = holds.Streak(), Refusal(reason=Reason.PROVIDER_ERROR)
    for name in "aaaaaaab":
        streak.add(error, name, NOW)
    assert not streak.is_outage
    streak.add(error, "c", NOW)
    assert streak.is_outage


def test_probes_back_off_to_two_minutes_and_do_not_miss_a_reset():
    hold, waits = holds.hold_after(BAD_KEY, "main", None, NOW), []
    for _ in range(8):
        waits.append((hold.probe_at - NOW) // 1_000)
        hold = holds.probing(hold, NOW)
    assert waits == [2, 4, 8, 16, 32, 64, 120, 120]
    quota = Refusal(reason=Reason.DAILY_QUOTA, status=429, retry_after="9")
    assert holds.hold_after(quota, "main", hold, NOW).probe_at == NOW + 9_000


def test_emergencies_take_nine_slots_in_ten_and_the_other_shards_share_the_rest():
    demands = {shard: Demand("main", 1, urgent_since=int(shard == 0)) for shard in (0, 1, 3)}
    owners = Counter(pacing.slot_owner(slot, 10, demands, 4) for slot in range(1_000, 1_400))
    assert owners == {0: 360, 1: 20, 3: 20}


def test_a_429_slows_everyone_and_a_quiet_spell_takes_up_only_what_is_spare():
    pace = pacing.slowed(Pace(provider="main", at=0, limit=10, rate=8.0), THROTTLED, NOW, 60_000)
    assert (pace.rate, pacing.stop_left(pace, NOW)) == (6, 1_000)
    rates = [pacing.recovered(pace, spare, 1, NOW).rate for spare in (0, 2, 9)]
    assert rates == pytest.approx([6, 7.6, 9.5])


def test_queues_go_by_priority_and_none_is_passed_over_for_ever():
    waiting, turns, taken = (
        [replace(QUEUE, name=str(n), priority=n) for n in (0, 2, 3)],
        PriorityScheduler(),
        "",
    )
    for _ in range(20):
        turns.taken(queue := turns.next(waiting), waiting)
        taken += queue.name
    assert taken == "00000000020000000003"


def test_a_replay_keeps_the_key_and_starts_the_limits_afresh():
    dead = delivery(parked="attempts_exhausted", charged=3)
    event = correct(dead, command("replay", templates={"q": "t2"}), NOW)
    revived = evolve(dead, event)
    assert (request_key([revived]), revived.parked, revived.charged, revived.first_attempt_at) == (
        "a",
        "",
        0,
        0,
    )
    assert (event.previous_template_revision, event.template_revision) == ("t1", "t2")
    assert correct(revived, command("replay", templates={"q": "t2"}), NOW) is Objection.NOT_APPLICABLE


def test_an_unknown_outcome_needs_an_explicit_choice():
    unknown = delivery(parked="outcome_unknown")
    for action in ("replay", "reassign", "discard", "expire"):
        assert correct(unknown, command(action), NOW) is Objection.NEEDS_CHOICE
    assert request_key([corrected(unknown, "send_again")]) == "a-g1"
    assert correct(corrected(unknown, "erase"), command("send_again"), NOW) is Objection.ERASED


@pytest.mark.parametrize(
    ("wait_ms", "tier"),
    [(-5, "250ms"), (749, "250ms"), (750, "1s"), (29_499, "10s"), (29_500, "30s"), (10**9, "6h")],
)
def test_a_wait_takes_the_longest_tier_that_overshoots_it_by_half_a_second_at_most(wait_ms, tier):
    assert topics.tier_for(wait_ms) == f"delay.{tier}"
