"""One form is one case, however many deliveries it takes to reach a person."""

import csv
import io
from contextlib import aclosing
from datetime import UTC
from types import SimpleNamespace

import pytest
import pytest_asyncio

from tests.support.clickhouse_trail import HOUR, T0, Trail, projecting
from tests.support.starter import own_topics
from waybill.adapters.clickhouse import ClickHouse
from waybill.adapters.kafka import KafkaLog
from waybill.admin.operations.case_actions import Acknowledge
from waybill.audit import Audit, Filters, open_counts
from waybill.audit.status_figures import Named
from waybill.audit.timeline import entries, summary, timeline
from waybill.audit.wording import iso
from waybill.config.audit import ClickHouseSettings
from waybill.domain import events as e

pytestmark = pytest.mark.asyncio(loop_scope="module")

MINUTE = 60_000


@pytest_asyncio.fixture(scope="module", loop_scope="module")
async def world(broker, tmp_path_factory):
    folder = tmp_path_factory.mktemp("cases")
    async with (
        aclosing(KafkaLog(own_topics(broker), folder)) as log,
        aclosing(ClickHouse(ClickHouseSettings(), folder)) as store,
        projecting(log, store) as projection,
    ):
        yield projection


def sent(trail):
    return trail.attempted(5).sent(9)


async def found(world, **filters):
    return {row["id"] async for row in world.audit.find(Filters(**filters))}


async def test_why_follows_a_form_down_its_chain_until_it_is_closed(world):
    form = sent(Trail(queue="maintenance", form="chain", reference="7K7K7K7K")).deadline(1)
    pager = form.linked(2, "pager", "copy").attempted(5).failed(9)
    form.case_remark(e.CopyFailed, 11, pager, queue="pager", reason="failed")
    duty = sent(form.linked(10 * MINUTE, "duty", "escalation", reason="unacknowledged"))
    form.deadline(10 * MINUTE + 1, duty)
    boss = sent(form.linked(20 * MINUTE, "boss", "escalation", duty, "unacknowledged"))
    await world.project(form, pager, duty, boss)
    story = await world.audit.why("7k7k 7k7k")
    assert [(each["id"], each["queue"], each["cause"], each["state"]) for each in story["linked"]] == [
        (pager.id, "pager", "copy", "failed"),
        (duty.id, "duty", "escalation", "sent"),
        (boss.id, "boss", "escalation", "sent"),
    ]
    assert (story["acknowledged_at"], story["closed_at"]) == (None, None)
    assert "Nobody has acknowledged it, and it has been escalated" in summary(story)

    await world.project(
        form.answered(e.Acknowledged, 21 * MINUTE, boss).answered(e.Closed, HOUR, actor="amy")
    )
    story = await world.audit.why(form.id)
    assert [text for _, text, _ in entries(story)][-5:] == [
        f"In the duty queue, sent: accepted by the provider as m-{duty.id}.",
        f"Escalated to the boss queue as {boss.id}, because nobody had acknowledged it in time.",
        f"In the boss queue, sent: accepted by the provider as m-{boss.id}.",
        "Acknowledged by link, from the boss queue's message.",
        "Closed by amy.",
    ]
    assert "Closed at 2026-01-05 10:00:00 UTC." in timeline(story, UTC)
    escalation = await world.audit.why(duty.id)
    for each in (story, escalation, await world.audit.delivery(duty.id)):
        assert (each["acknowledged_at"], each["closed_at"]) == (iso(T0 + 21 * MINUTE), iso(T0 + HOUR))
    assert (escalation["case_id"], [each["id"] for each in escalation["linked"]]) == (form.id, [boss.id])
    assert f"Escalated from {form.id}" in timeline(escalation) and "Closed by amy." in timeline(escalation)
    assert await world.audit.linked_to([form.id, "none"]) == {
        form.id: [pager.id, duty.id, boss.id],
        "none": [],
    }


async def test_the_filters_and_the_figures_follow_what_people_do_and_undo(world):
    audit = Audit(world.store, world.log, SimpleNamespace(now=lambda: T0 + 2 * HOUR))
    form = lambda n: sent(Trail(T0 + n, "gas", form="handling")).deadline(10)  # noqa: E731
    waiting, ended, restored, taken, closed, undone, withdrawn, moved = forms = [*map(form, range(8))]
    for trail, obstacle in ((ended, "end_of_chain"), (restored, "restored"), (taken, "end_of_chain")):
        trail.case_remark(e.EscalationEnded, HOUR, queue="gas", reason="unacknowledged", obstacle=obstacle)
    taken.answered(e.Acknowledged, HOUR + 1)
    closed.answered(e.Closed, 20)
    undone.answered(e.Closed, 20).answered(e.Reopened, 30)
    withdrawn.remark(e.Erased, 20, "c1", actor="ops", note="asked")
    moved.case_remark(e.EscalationCancelled, 20, reason="reassigned")
    waiting.case_remark(e.ReceiptWithheld, 20, reason="daily_cap")
    closed.case_remark(e.ReceiptWithheld, 40, reason="address_limit")
    await world.project(*forms, *forms, sent(Trail(queue="gas", form="handling")))
    for handling, trails in {
        "unacknowledged": [waiting, ended, restored, undone],
        "acknowledged": [taken, closed],
        "closed": [closed],
    }.items():
        assert await found(world, form="handling", handling=handling) == {trail.id for trail in trails}

    figures = await audit.figures()
    queue, cases = figures.queues["gas"], figures.cases
    assert (queue.unacknowledged, queue.overdue, queue.oldest_unacknowledged_at) == (4, 2, iso(T0))
    assert cases.unanswered == Named(1, [ended.id], ended.start + HOUR)
    assert cases.overdue_after_restore == Named(1, [restored.id], restored.start + HOUR)
    assert cases.receipts_capped_at == iso(T0 + 20)

    pager = undone.linked(40, "pager", "copy")
    undone.case_remark(e.CopyFailed, HOUR, pager, queue="pager", reason="bounced")
    await world.project(ended.answered(e.Acknowledged, HOUR + 1), undone, pager)
    figures = await audit.figures()
    assert (figures.queues["gas"].unacknowledged, figures.cases.unanswered) == (3, Named())
    assert pager.id in figures.cases.failed_copies.ids


async def test_an_unanswered_report_stays_an_alert_until_someone_takes_it_or_a_deadline_runs(world):
    audit = Audit(world.store, world.log, SimpleNamespace(now=lambda: T0 + 2 * HOUR))
    before = (await audit.figures()).cases.unanswered.count
    discarded, disowned, undone, handed_on = forms = [
        Trail(T0 + 100 + n, "lift", form="ended").deadline(1) for n in range(4)
    ]
    duties = [sent(form.linked(10, "duty", "escalation")) for form in forms]
    for form, duty in zip(forms, duties, strict=True):
        ended = {"queue": "duty", "reason": "unacknowledged", "obstacle": "end_of_chain"}
        form.deadline(11, duty).case_remark(e.EscalationEnded, HOUR, duty, **ended)
    discarded.acted(e.Discarded, 20)
    disowned.answered(e.Disowned, HOUR + 1)
    for form in (undone, handed_on):
        form.answered(e.Acknowledged, HOUR + 1).answered(e.Reopened, HOUR + 3)
    forward = handed_on.linked(HOUR + 2, "lift", "forward")
    handed_on.deadline(HOUR + 2, forward)
    await world.project(*forms, *duties, forward)

    unanswered = (await audit.figures()).cases.unanswered
    assert (unanswered.count - before, unanswered.ids[:3]) == (3, [undone.id, disowned.id, discarded.id])
    assert await found(world, form="ended", handling="unacknowledged") == {form.id for form in forms}
    assert "Nobody has acknowledged it" in summary(await audit.why(discarded.id))
    assert Acknowledge.refusal(await audit.delivery(discarded.id)) is None
    await world.project(*(form.answered(e.Closed, HOUR + 9) for form in forms))


async def test_a_scheduled_form_is_unacknowledged_only_from_its_send_time(world):
    now = T0 + HOUR
    audit = Audit(world.store, world.log, SimpleNamespace(now=lambda: now))
    forms = [Trail(T0 + n, "later", form="later", send_at=T0 + n * HOUR) for n in (2, 3)]
    await world.project(*(form.deadline(1, within_ms=4 * HOUR) for form in forms))
    for due in ([], forms[:1], forms):
        assert (await audit.figures()).queues["later"].unacknowledged == len(due)
        listed = audit.find(Filters(form="later", handling="unacknowledged"))
        assert [row["id"] async for row in listed] == [form.id for form in due]
        told = [form for form in forms if "Nobody has acknowledged" in summary(await audit.why(form.id))]
        assert told == due
        now += HOUR


async def test_a_customers_bounce_is_not_counted_as_a_staff_mailboxs(world):
    audit = Audit(world.store, world.log, SimpleNamespace(now=lambda: T0 + HOUR))
    form, email = (
        sent(Trail(queue="both", form="bounce")),
        sent(Trail(queue="both", form="bounce", source="api")),
    )
    receipt = sent(form.linked(1, "both", "receipt"))
    await world.project(*(each.feedback(20, "bounced") for each in (form, email, receipt)))
    assert (await audit.figures()).queues["both"].bounces == 1


async def test_review_empties_as_its_forms_are_forwarded_or_closed(world, monkeypatch):
    monkeypatch.setattr(open_counts, "SPAN_SIZE", 1)  # so that what is linked is counted apart

    async def to_review():
        ids = await found(world, handling="to_review")
        assert (await world.audit.figures()).cases.to_review == len(ids)
        return ids

    first, second = (sent(Trail(T0 + n, "review", form="review")) for n in range(2))
    spam = Trail(queue="review", form="review").step(e.Quarantined, 1, reason="honeypot")
    stray = sent(Trail(T0 - 9 * HOUR, form="review")).answered(e.Disowned, 20)
    back = sent(stray.linked(HOUR, "review", "forward", reason="disowned"))
    await world.project(first, second, spam, stray, back)
    assert await to_review() == {first.id, second.id, back.id}
    copy = sent(first.forwarded(2 * HOUR, "leasing"))
    await world.project(first, copy, second.answered(e.Closed, 30), stray)
    assert await to_review() == {back.id}
    await world.project(stray.answered(e.Closed, 2 * HOUR, back))
    assert await to_review() == set()
    await world.project(copy.feedback(40, "bounced"))
    assert await to_review() == {first.id}
    await world.project(second.answered(e.Reopened, 50))
    assert await to_review() == {first.id, second.id}


async def test_the_report_and_the_export_count_a_form_once_and_time_it_for_each_building(world):
    form = lambda building: sent(Trail(form="timed", audit_fields={"Building": building}))  # noqa: E731
    forms = [
        form("Maple Court").answered(e.Acknowledged, MINUTE).answered(e.Closed, HOUR),
        form("maple court").answered(e.Closed, 3 * MINUTE).feedback(20, "bounced"),
        form("Maple Court"),
        form("Oak House").answered(e.Acknowledged, 30 * MINUTE),
    ]
    linked = [
        forms[0].linked(1, "maintenance", "copy").attempted(5).failed(9),
        forms[0].linked(2, "receipts", "receipt").attempted(2 * HOUR).sent(2 * HOUR),
        sent(forms[3].linked(10 * MINUTE, "maintenance", "escalation")),
    ]
    await world.project(*forms, *linked)

    def figures(line):
        times = (line.acknowledged, line.median_acknowledge_seconds, line.closed, line.median_close_seconds)
        return line.queue, line.forms, line.missed, *times

    asked = Filters(form="timed")
    assert [*map(figures, await world.audit.report(asked))] == [("leasing", 4, 1, 3, 180, 2, 1_890)]
    assert [
        (line.group.lower(), *figures(line)) for line in await world.audit.report(asked, by="building")
    ] == [
        ("maple court", "leasing", 3, 1, 2, 120, 2, 1_890),
        ("oak house", "leasing", 1, 0, 1, 1_800, 0, None),
    ]
    total = (await world.audit.report(asked, totals=True, by="building"))[-1]
    assert (total.group, *figures(total)) == (None, "", 4, 1, 3, 180, 2, 1_890)
    assert await world.audit.field_values("building") == ["Maple Court", "Oak House"]

    file = b"".join([piece async for piece in (await world.audit.export(asked, "csv")).pieces])
    rows = {row["delivery_id"]: row for row in csv.DictReader(io.StringIO(file.decode("utf-8-sig")))}
    columns = ("outcome", "acknowledge_seconds", "close_seconds", "closed_at_office", "escalation_count")
    assert [[rows[trail.id][name] for name in columns] for trail in (forms[0], forms[3], *linked[1:])] == [
        ["met", "60", "3600", "2026-01-05 10:00:00", "0"],
        ["met", "1800", "", "", "1"],
        *[["linked", "", "", "", "0"]] * 2,
    ]
