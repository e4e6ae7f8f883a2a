"""The report as a record, and the lists and exports that must agree with it. Each test has its own form."""

import codecs
import csv
import io
import random
from collections import Counter
from contextlib import aclosing
from datetime import datetime
from functools import partial
from types import SimpleNamespace

import pytest
import pytest_asyncio
from msgspec.structs import replace

from tests.support.clickhouse_trail import DEFINITIONS, HOUR, T0, Trail, projecting, settings_with
from tests.support.starter import own_topics
from waybill.adapters.clickhouse import ClickHouse
from waybill.adapters.kafka import KafkaLog
from waybill.audit import Audit, Filters, in_time_queries, report, search
from waybill.audit.wording import milliseconds
from waybill.config.audit import ClickHouseSettings
from waybill.control import Control
from waybill.domain import events as e
from waybill.schemas.clickhouse import query

pytestmark = pytest.mark.asyncio(loop_scope="module")

DAY = 24 * HOUR
NEW_YORK = "America/New_York"
OBJECTIVES = {"leasing": 250, "maintenance": 45_000, "review": 90 * 60_000, "rent": 3 * DAY}


@pytest_asyncio.fixture(scope="module", loop_scope="module")
async def world(broker, tmp_path_factory):
    folder = tmp_path_factory.mktemp("report")
    async with (
        aclosing(KafkaLog(own_topics(broker), folder)) as log,
        aclosing(ClickHouse(ClickHouseSettings(), folder)) as store,
        projecting(log, store) as projection,
    ):
        await Control(log).open([settings_with("s2", **OBJECTIVES)])
        yield projection


def at(moment):
    return milliseconds(datetime.fromisoformat(moment))


async def figures(world, form, **filters):
    lines = await world.audit.report(Filters(form=form, **filters))
    return {line.queue: (line.met, line.missed, line.withheld, line.causes) for line in lines}


async def listed(audit, filters):
    return [row["id"] async for row in audit.find(filters)]


async def csv_of(world, filters):
    export = await world.audit.export(filters, "csv", NEW_YORK)
    return b"".join([piece async for piece in export.pieces])


def read(file):
    return list(csv.DictReader(io.StringIO(file.decode("utf-8-sig"), newline="")))


async def test_mail_that_reached_no_mailbox_is_a_miss(world):
    sent = lambda: Trail(form="bounces").attempted(5).sent(9)  # noqa: E731
    words = ("bounced", "suppressed", "failed", "delivered", "delayed", "complained")
    masked = sent().feedback(20, "bounced").feedback(30, "complained")
    refused = sent()
    refused.events[-1] = replace(refused.events[-1], refused_recipients=("gone@example.com",))
    await world.project(*(sent().feedback(20, word) for word in words), masked, refused)
    causes = {"bounced": 2, "suppressed": 1, "failed": 1, "recipient_refused": 1}
    assert await figures(world, "bounces") == {"leasing": (3, 5, 0, causes)}


async def test_a_form_counts_once_however_often_it_is_forwarded(world):
    bounced = Trail(queue="maintenance", form="forwards").attempted(5).sent(9).feedback(20, "bounced")
    again = bounced.forwarded(DAY, "maintenance").attempted(5).sent(9)
    reviewed = Trail(queue="review", form="forwards").attempted(5).sent(9)
    handed = reviewed.forwarded(40 * DAY, "leasing").attempted(5).sent(9)
    await world.project(bounced, again, reviewed, handed)
    assert await figures(world, "forwards") == {
        "maintenance": (0, 1, 0, {"bounced": 1}),
        "review": (1, 0, 0, {}),
    }
    copies = Filters(ids=(again.id, handed.id))
    assert (await world.audit.report(copies), await world.audit.count(copies)) == ([], 2)

    onward = handed.forwarded(DAY, "maintenance").attempted(5).failed(9)
    await world.project(handed, onward)
    both = {"maintenance": (0, 2, 0, {"bounced": 1, "rejected": 1})}
    assert await figures(world, "forwards") == await figures(world, "forwards", queue="maintenance") == both


async def test_neither_a_programs_email_nor_mail_to_the_visitor_counts_as_a_form(world):
    trail = partial(Trail, form="no-forms")
    form = trail().attempted(5).sent(9)
    emails = [trail(source="api").attempted(5).sent(9), trail(source="api").attempted(5).failed(9)]
    linked = partial(trail, case_id=form.id, forwarded_from=form.id)
    receipts = [linked(cause=cause).attempted(5).failed(9) for cause in ("receipt", "closing")]
    await world.project(form, trail(source="import").attempted(5).sent(9), *emails, *receipts)
    assert await figures(world, "no-forms") == {"leasing": (2, 0, 0, {})}
    assert await figures(world, "no-forms", queue="leasing") == {"leasing": (2, 0, 0, {})}
    assert await world.audit.count(Filters(form="no-forms", outcome="counted")) == 2
    assert await listed(world.audit, Filters(form="no-forms", outcome="missed")) == []
    rows = read(await csv_of(world, Filters(ids=tuple(each.id for each in emails))))
    assert [(row["outcome"], row["counted_in"], row["in_time"]) for row in rows] == [("api", "", "")] * 2


async def test_a_miss_stays_with_its_queue_whatever_is_done_later(world):
    late = [Trail(T0 + n, form="misses").attempted(5).deferred(9, 5 * HOUR) for n in range(2)]
    dead = [Trail(T0 + n, form="misses").attempted(5).failed(9) for n in range(2)]
    await world.project(*late, *dead)
    before = {"leasing": (0, 4, 0, {"rate_limited": 2, "rejected": 2})}
    assert await figures(world, "misses") == before
    await world.project(
        late[0].acted(e.Discarded, 2 * HOUR),
        late[1].corrected(2 * HOUR, "review").attempted(9 * DAY).sent(9 * DAY),
        dead[0].acted(e.Discarded, 20),
        dead[1].corrected(20).attempted(30).sent(40),
    )
    assert await figures(world, "misses") == await figures(world, "misses", queue="leasing") == before
    assert await figures(world, "misses", queue="review") == {}


async def test_what_is_withdrawn_or_handed_on_in_time_is_no_miss(world):
    trail = partial(Trail, form="in-time", settings_revision="s2")
    spam = lambda: trail(quarantined=True).step(e.Quarantined, 0, reason="honeypot")  # noqa: E731
    await world.project(
        trail().acted(e.Discarded, 200),
        trail().corrected(200, "rent").attempted(DAY).sent(DAY),
        trail(send_at=T0 + DAY).attempted(DAY).sent(DAY + 200),
        spam().acted(e.Discarded, 14 * DAY),
        spam().corrected(DAY).attempted(DAY).sent(DAY),
    )
    assert await figures(world, "in-time") == {
        "leasing": (1, 1, 2, {"quarantined": 1}),
        "rent": (1, 0, 0, {}),
    }


async def test_each_form_is_judged_by_the_objective_that_it_was_accepted_under(world):
    slow = lambda n, revision: (  # noqa: E731
        Trail(T0 + n, "maintenance", form="objectives", settings_revision=revision)
        .attempted(60_000)
        .sent(60_009)
    )
    await world.project(slow(0, "s1"), slow(1, "s2"))
    await Control(world.log).open([replace(DEFINITIONS[1], objective_ms=7 * DAY)])
    await world.project(slow(2, "another producer's"))
    [line] = await world.audit.report(Filters(form="objectives"))
    assert (line.met, line.missed, line.objective_seconds) == (2, 1, 7 * 86_400)
    assert line.earlier_objectives_seconds == [3_600, 45]
    rows = await world.audit.sql("SELECT queue, objective_ms FROM objectives WHERE settings_revision = 's2'")
    assert {row["queue"]: row["objective_ms"] for row in rows} == OBJECTIVES


async def test_the_report_and_the_export_have_the_same_month_at_the_office(world):
    moments = ("2025-12-01T04:59Z", "2025-12-01T05:00Z", "2026-01-01T04:59Z", "2026-01-01T05:00Z")
    await world.project(*(Trail(at(moment), form="months").attempted(5).sent(9) for moment in moments))
    lines = await world.audit.report(Filters(form="months", zone=NEW_YORK), totals=True)
    assert [(line.queue, line.period, line.since, line.until, line.forms) for line in lines[:4]] == [
        ("leasing", "2025-11-01", "2025-11-01", "2025-11-30", 1),
        ("leasing", "2025-12-01", "2025-12-01", "2025-12-31", 2),
        ("leasing", "2026-01-01", "2026-01-01", "2026-01-31", 1),
        ("leasing", "", "", "", 4),
    ]
    december = read(
        await csv_of(world, Filters(form="months", zone=NEW_YORK, since="2025-12", until="2025-12"))
    )
    assert [(row["accepted_at"], row["accepted_at_office"], row["office_timezone"]) for row in december] == [
        ("2025-12-01T05:00:00.000Z", "2025-12-01 00:00:00", NEW_YORK),
        ("2026-01-01T04:59:00.000Z", "2025-12-31 23:59:00", NEW_YORK),
    ]
    file = report.as_csv(lines, NEW_YORK)
    assert file.startswith(codecs.BOM_UTF8)
    assert [read(file)[-1][key] for key in ("queue", "period", "forms", "met")] == [
        "Total",
        "Total",
        "4",
        "4",
    ]


async def test_a_spreadsheet_gets_its_accents_whether_each_was_in_time_and_no_formula(world):
    trail = lambda n, building: Trail(T0 + n, form="excel", audit_fields={"Building": building})  # noqa: E731
    await world.project(
        trail(0, "Résidence; côté cour").attempted(5).sent(9),
        trail(1, " =1+1").attempted(5).failed(9),
        trail(2, 'Elm;=1+1;"@A1').acted(e.Discarded, 9),
    )
    file = await csv_of(world, Filters(form="excel"))
    assert file.startswith(codecs.BOM_UTF8 + b"delivery_id,state,") and file.count(codecs.BOM_UTF8) == 1
    assert [(row["field.Building"], row["in_time"], row["outcome"]) for row in read(file)] == [
        ("Résidence; côté cour", "yes", "met"),
        ("' =1+1", "no", "missed"),
        ("Elm;'=1+1;'\"@A1", "", "withheld"),
    ]


async def test_a_value_that_no_form_has_gets_the_nearest_and_a_variant_is_pointed_out(world):
    houses = ["St. Mary's House", "st. mary's house", "St. Mary's House", "Oak Court", "Élan", "Elan", "Elan"]
    await world.project(*(Trail(form="offers", audit_fields={"Block": house}) for house in houses))

    async def offered(typed):
        offers = await world.audit.offers(Filters(audit_fields={"block": typed}))
        return [(offer.is_held, list(offer.values.items())[:1]) for offer in offers]

    for typed in ("St Marys House", "saint marys house", "mary"):
        assert await offered(typed) == [(False, [("St. Mary's House", 3)])]
    assert await offered("élan") == [(True, [("Elan", 2)])]
    assert await offered("oak court") == []


async def test_a_count_by_field_has_each_form_once_and_no_repeat(world):
    first, repeat, other = (Trail(T0 + n, audit_fields={"Wing": wing}) for n, wing in enumerate("AAB"))
    await world.log.append([first.request(), repeat.request()])
    await world.project(other)
    wanted = Filters(audit_fields={"wing": "a"})
    assert await world.audit.count(wanted) == 2
    await world.project(first.attempted(5).sent(9).remark(e.Duplicate, 1, repeat.id))
    assert (await listed(world.audit, wanted), await world.audit.count(wanted)) == ([first.id], 1)


def chance_trails(dice, start):
    """A form and its forwards, with any steps that the state before allows."""
    spam = dice.random() < 0.15
    revision, queues = dice.choice(["s1", "s2"]), ["leasing", "maintenance", "review"]
    trail = Trail(start, dice.choice(queues), form="chance", settings_revision=revision, quarantined=spam)
    trails, after, state = [trail], 0, "open"
    if spam:
        trail.step(e.Quarantined, 0, reason="honeypot")
        state = "parked"
    while dice.random() < 0.8:
        after += dice.choice([1, 100, 30_000, HOUR])
        match state, dice.randrange(6):
            case "open", 0 | 1 | 2:
                trail.attempted(after).sent(after)
                state = "sent"
            case "open", 3:
                trail.attempted(after).failed(after)
                state = "parked"
            case (("open" | "parked"), 4):
                trail.acted(e.Discarded, after)
                break
            case (("open" | "parked"), _):
                trail.corrected(after, dice.choice([None, *queues]))
                state = "open"
            case _, 0 | 1:
                trails.append(trail := trail.forwarded(after, dice.choice(queues)))
                after, state = 0, "open"
            case _:
                trail.feedback(after, dice.choice(["delivered", "delayed", "bounced", "complained"]))
    return trails


async def test_in_any_history_a_miss_stays_and_each_figure_is_the_length_of_its_list(world, monkeypatch):
    dice, start = random.Random(15), at("2026-03-31T22:00Z")
    trails = [trail for _ in range(300) for trail in chance_trails(dice, start + dice.randrange(4 * HOUR))]
    events, asked = [event for trail in trails for event in trail.events], Filters(form="chance")
    monkeypatch.setattr(search, "SPAN_SIZE", 250)
    misses, then = {}, 0
    for now in range(start + HOUR, start + 6 * HOUR, 2 * HOUR):
        await world.project(*(event for event in events if then < event.at <= now))
        audit, then = Audit(world.store, world.log, SimpleNamespace(now=lambda now=now: now)), now
        found = {row["id"]: row["counted_in"] async for row in audit.find(replace(asked, outcome="missed"))}
        assert misses.items() < found.items()
        misses = found

    lines = await audit.report(replace(asked, since="5h"), "month", totals=True)
    assert lines[-1].forms == sum(not trail.events[0].forwarded_from for trail in trails)
    assert lines[-1].missed == len(misses) and lines[-1].undecided and lines[-1].withheld
    for line in (lines[0], lines[1], lines[-1]):
        place = replace(asked, counted_in=line.queue, since=line.since, until=line.until)
        for outcome, figure in {"met": line.met, "undecided": line.undecided, "counted": line.forms}.items():
            wanted = replace(place, outcome=outcome)
            assert len(await listed(audit, wanted)) == await audit.count(wanted) == figure
    for cause, figure in Counter(lines[-1].causes).most_common(2):
        assert len(await listed(audit, replace(asked, missed_for=cause))) == figure

    # SQL's short cut must say what the rules would have said.
    unsifted = lambda name, **slots: query(name, **slots).replace("o.objective_ms = 0", "true")  # noqa: E731
    monkeypatch.setattr(in_time_queries, "query", unsifted)
    assert unsifted("sifted", chosen="", request="") != query("sifted", chosen="", request="")
    assert await audit.report(replace(asked, since="5h"), "month", totals=True) == lines
