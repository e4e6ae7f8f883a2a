"""What stored format 2 adds to the audit: references, hazards and new steps, over tables that format 1 made."""

from contextlib import aclosing

import pytest
import pytest_asyncio

from tests.support.clickhouse_trail import HOUR, T0, Trail, projecting
from tests.support.starter import own_topics
from waybill.adapters import clickhouse
from waybill.adapters.clickhouse import ClickHouse
from waybill.adapters.kafka import KafkaLog
from waybill.audit import AmbiguousError, Filters, NotFoundError
from waybill.audit.timeline import timeline
from waybill.config.audit import ClickHouseSettings
from waybill.domain import events as e
from waybill.errors import WaybillError
from waybill.schemas.clickhouse import migrations

pytestmark = pytest.mark.asyncio(loop_scope="module")

OLD = Trail(T0 - HOUR, form="old").attempted(5).sent(9)


@pytest_asyncio.fixture(scope="module", loop_scope="module")
async def world(broker, tmp_path_factory):
    """The migration is cut short after each of its statements in turn before it is let finish."""
    folder, known = tmp_path_factory.mktemp("format"), migrations()
    async with aclosing(KafkaLog(own_topics(broker), folder)) as log:
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(clickhouse, "migrations", lambda: {1: known[1]})
            async with aclosing(ClickHouse(ClickHouseSettings(), folder)) as store:
                async with projecting(log, store) as projection:
                    await projection.project(OLD)
                for done in range(1, len(known[2]) + 1):
                    cut = {1: [], 2: [*known[2][:done], "SELECT throwIf(true, 'cut short')"]}
                    patch.setattr(clickhouse, "migrations", lambda cut=cut: cut)
                    with pytest.raises(WaybillError, match="cut short"):
                        await store.restore_schema()
        async with (
            aclosing(ClickHouse(ClickHouseSettings(), folder)) as store,
            projecting(log, store) as projection,
        ):
            yield projection


async def told(world, trail):
    await world.project(trail)
    story = await world.audit.why(trail.id)
    row = await world.audit.delivery(trail.id)
    assert [story[key] or None for key in ("state", "reason", "next_attempt_at", "seq", "hazard")] == [
        row[key] or None for key in ("state", "reason", "next_attempt_at", "seq", "hazard")
    ]
    return story, timeline(story)


async def test_tables_of_format_1_open_whole_with_their_objectives(world):
    story = await world.audit.why(OLD.id)
    assert (story["state"], story["reference"], story["attempt_count"]) == ("sent", None, 1)
    [line] = await world.audit.report(Filters(form="old"))
    assert (line.met, line.objective_seconds) == (1, 3_600)
    assert len(await world.audit.sql("SELECT * FROM objectives")) == 3


async def test_a_short_reference_finds_the_form_and_not_its_repeat_or_forward(world):
    first, repeat = Trail(reference="7K2M9Q01").attempted(5).sent(9), Trail(T0 + 1, reference="7K2M9Q01")
    await world.log.append([repeat.request()])
    await world.project(first.remark(e.Duplicate, 1, repeat.id), first.forwarded(HOUR, "review"))
    for typed in ("7K2M9Q01", " 7k2m 9qol ", "#7K2M-9Q0I", "\u202a7K2M\u20119Q01\u202c"):
        assert (await world.audit.why(typed))["id"] == first.id
        assert [row["id"] async for row in world.audit.find(Filters(ids=(typed,)))] == [first.id]
    with pytest.raises(NotFoundError):
        await world.audit.why("7K2M9Q02")


async def test_a_reference_that_two_forms_share_names_neither_alone(world):
    forms = [Trail(T0 + days * 24 * HOUR, reference="SAME0000") for days in (0, 3)]
    await world.project(*forms)
    both = f"{forms[0].id} .2026-01-05.*{forms[1].id} .2026-01-08"
    with pytest.raises(AmbiguousError, match=both):
        await world.audit.why("same 0000")
    with pytest.raises(AmbiguousError, match=both):
        await world.audit.count(Filters(ids=("same0000",)))
    assert await world.audit.named(["same0000"], several=True) == {"same0000": [form.id for form in forms]}


async def test_a_deferral_ends_when_it_is_brought_forward(world):
    trail = Trail().attempted(5).deferred(9, HOUR, reason="provider_error")
    trail.step(e.BroughtForward, 60_000, provider="main", next_attempt_at=T0 + 60_000)
    story, text = await told(world, trail)
    assert (story["state"], story["reason"]) == ("deferred", "provider_error")
    assert story["next_attempt_at"] == "2026-01-05T09:01:00.000Z" and "Brought forward" in text
    story, _ = await told(world, trail.attempted(62_000).sent(62_000))
    assert [(wait["kind"], wait["seconds"]) for wait in story["waits"][-2:]] == [
        ("deferral", 59.991),
        ("ready", 2),
    ]


async def test_an_emergency_that_goes_once_more_is_pending_and_says_so(world):
    trail = Trail(hazard="gas", rule="rule:hazard").attempted(5).deferred(9, in_doubt=True)
    story, text = await told(world, trail.step(e.Reissued, 24 * HOUR, provider="main"))
    assert (story["state"], story["next_attempt_at"]) == ("pending", None)
    assert "marked as a possible repeat" in text
    assert "by the rule hazard. It reads as a hazard: a gas leak." in text


async def test_a_possible_hazard_can_be_found_and_is_named(world):
    story, text = await told(world, Trail(possible_hazard="flood"))
    assert "may be about a hazard (uncontained water)" in text
    assert [row["id"] async for row in world.audit.find(Filters(possible_hazard=True))] == [story["id"]]


async def test_an_emergency_past_the_allowance_is_told_from_other_spam(world):
    for quarantined in (False, True):
        trail = Trail(suspect="honeypot", quarantined=quarantined).step(e.Quarantined, 0, reason="honeypot")
        _, text = await told(world, trail)
        assert ("the allowance for those was used up" in text) == (not quarantined)


async def test_only_suspects_are_said_to_wait_for_what_blocks_suspects(world):
    start = T0 + 9 * HOUR
    await world.project(
        e.Blocked(at=start, shard=0, queue="suspect.review", cause="daily_quota", detail="kept")
    )
    for suspect, cause in (("honeypot", "daily_quota"), ("", "queued")):
        story, _ = await told(world, Trail(start, "review", suspect=suspect).attempted(900).sent(900))
        assert [wait["cause"] for wait in story["waits"]] == [cause]


async def test_a_lost_form_is_not_said_to_be_kept(world):
    _, text = await told(world, Trail().step(e.Failed, 5, attempt=0, reason="lost"))
    assert "the log was damaged" in text and "It is kept" not in text


async def test_a_refusal_inside_an_accepted_batch_shows_no_200(world):
    refusal = {"reason": "rejected", "status": 200, "error_name": "validation_error"}
    _, text = await told(world, Trail().attempted(5).step(e.Failed, 9, attempt=1, **refusal))
    assert "the provider refused it (validation_error)." in text


async def test_a_form_that_the_spam_check_could_not_judge_is_not_called_spam(world):
    trail = Trail(suspect=e.SPAM_CHECK_UNAVAILABLE, quarantined=True)
    _, text = await told(world, trail.step(e.Quarantined, 0, reason=e.SPAM_CHECK_UNAVAILABLE))
    assert "could not judge it" in text and "like spam" not in text and "likely spam" not in text


async def test_a_forward_says_what_became_of_the_copy(world):
    form = Trail().attempted(5).sent(9)
    await world.project(
        form.forwarded(10, "review").acted(e.Discarded, 5),
        form.forwarded(20, "review").attempted(5).sent(9).feedback(20, "bounced"),
        form.forwarded(30, "review").attempted(5).sent(9),
    )
    story, text = await told(world, form)
    assert [event["fate"] for event in story["events"][-3:]] == ["discarded", "bounced", "sent"]
    assert "a copy that was discarded" in text and "a copy that bounced" in text
