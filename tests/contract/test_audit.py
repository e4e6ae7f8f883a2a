"""The audit's answers over one trail, on the embedded engine and by URL.

Every event is inserted twice, in two orders, and merges are stopped.
"""

import asyncio
import csv
import io
import json
import re
import socket
from contextlib import ExitStack, aclosing
from pathlib import Path
from types import SimpleNamespace

import pyarrow.parquet
import pytest
import pytest_asyncio

from tests.support.clickhouse_front import Front
from tests.support.clickhouse_trail import HOUR, T0, Trail, projecting
from tests.support.starter import own_topics
from waybill.adapters.clickhouse import ClickHouse
from waybill.adapters.clock import SystemClock
from waybill.adapters.kafka import KafkaLog
from waybill.audit import Audit, Filters, NotFoundError, open_counts, search
from waybill.audit.timeline import timeline
from waybill.config.audit import ClickHouseSettings
from waybill.domain import events as e
from waybill.errors import SettingsError, WaybillError

pytestmark = pytest.mark.asyncio(loop_scope="module")

DAY = 24 * HOUR
REPEAT = "01KE6P4YM0ZZZZZZZZZZZZZZZZ"
ODD_FIELDS = {"Building": "St. Mary's House", "=state": "@1-12"}
NOTICES = [
    e.Paused(at=T0 + DAY, queue="maintenance", actor="amy", note="wrong template"),
    e.Resumed(at=T0 + DAY + 2 * HOUR, queue="maintenance", actor="amy"),
    e.CommandApplied(at=T0, shard=1, command_id="c1", part=0, applied=1, refused={"x": "settled"}),
]


def trails():
    now = SystemClock().now()
    retried = (
        Trail(audit_fields={"building": "Élm 7"}).attempted(10).deferred(30).attempted(2_040).sent(2_060)
    )
    return SimpleNamespace(
        retried=retried.remark(e.Duplicate, 500, REPEAT),
        dead=Trail(T0 + 1, rule="=HYPERLINK(1)", audit_fields=ODD_FIELDS).attempted(5).failed(9),
        unknown=Trail(T0 + 2, rule="category:Rent due;diverted-from:accounting")
        .attempted(5)
        .failed(9, "outcome_unknown"),
        spam=Trail(T0 + 3, "review").step(e.Quarantined, 1, reason="honeypot"),
        moved=Trail(T0 + 4, "review").attempted(5).failed(9).corrected(50, "leasing").attempted(60).sent(70),
        withdrawn=Trail(T0 + 5).acted(e.Discarded, 9).remark(e.Erased, 9, "c1", actor="ops", note="asked"),
        late=Trail(T0 + DAY, "maintenance").attempted(2 * HOUR + 5).sent(2 * HOUR + 9),
        waiting=Trail(now - 60_000).attempted(5).deferred(9, HOUR),
        bounced=Trail(now - 50_000).attempted(5).sent(9).feedback(20, "bounced").feedback(-30, "delivered"),
    )


@pytest_asyncio.fixture(scope="module", loop_scope="module", params=["embedded", "url"])
async def world(request, broker, tmp_path_factory):
    folder = tmp_path_factory.mktemp("audit")
    kafka = own_topics(broker)
    with ExitStack() as stack:
        url = stack.enter_context(Front(folder / "server")).url if request.param == "url" else ""
        async with (
            aclosing(KafkaLog(kafka, folder)) as log,
            aclosing(
                ClickHouse(ClickHouseSettings(url=url, sql_timeout="5s", sql_memory_mb=64), folder)
            ) as store,
            projecting(log, store) as projection,
        ):
            await store.execute("SYSTEM STOP MERGES event_rows")
            projection.trails = trails()
            events = [event for trail in vars(projection.trails).values() for event in trail.events]
            await projection.project(*events, *NOTICES, shard=1)
            await projection.project(*reversed(events), *NOTICES, shard=1)
            yield projection


async def found(world, options=None, **filters):
    names = {trail.id: name for name, trail in vars(world.trails).items()}
    return [names[row["id"]] async for row in world.audit.find(Filters(**filters), **options or {})]


async def exported(world, file_format, **filters):
    export = await world.audit.export(Filters(**filters), file_format)
    return b"".join([piece async for piece in export.pieces])


async def test_the_views_count_each_event_once_though_the_table_holds_it_twice(world):
    written = sum(len(trail.events) for trail in vars(world.trails).values())
    [counts] = await world.audit.sql(
        "SELECT (SELECT count() FROM event_rows WHERE standing = 'logged') AS held, "
        "(SELECT count() FROM delivery_events) AS events, (SELECT count() FROM deliveries) AS deliveries"
    )
    assert counts == {"held": 2 * written, "events": written, "deliveries": 9}


async def test_why_agrees_with_the_deliveries_view(world):
    shared = (
        "state",
        "queue",
        "owner",
        "recipients",
        "template_revision",
        "attempt_count",
        "next_attempt_at",
    )
    rows = [row async for row in world.audit.find(Filters())]
    assert [row["state"] for row in rows] == (
        ["sent", "failed", "failed", "quarantined", "sent", "discarded", "sent", "deferred", "sent"]
    )
    for row in rows:
        story = await world.audit.why(row["id"])
        assert [story[key] for key in shared] == [row[key] for key in shared]
        assert (story["feedback"] or "", story["erased"], story["shard"]) == (
            row["feedback"],
            row["erased"],
            1,
        )
        assert "delivered" not in timeline(story) or story["feedback"]


async def test_either_reference_finds_the_delivery_however_it_is_typed(world):
    story = await world.audit.why(f" {REPEAT.lower()} ")
    assert (story["id"], story["duplicates"]) == (world.trails.retried.id, [REPEAT])
    deferred = story["events"][2]
    assert (deferred["type"], deferred["status"], deferred["retry_after"]) == ("Deferred", 429, "2")
    assert deferred["next_attempt_at"] == "2026-01-05T09:00:02.030Z"
    assert "accepted by the provider" in timeline(story)
    assert await found(world, ids=(REPEAT, world.trails.retried.id.lower())) == ["retried"]


async def test_why_shows_each_owner_and_who_paused(world):
    moved = await world.audit.why(world.trails.moved.id)
    assert [(o["owner"], o["actor"]) for o in moved["ownership"]] == [
        ("review-team", None),
        ("leasing-team", "ops"),
    ]
    first = (await world.audit.why(world.trails.late.id))["waits"][0]
    assert (first["cause"], first["seconds"], first["detail"]) == (
        "paused",
        7200,
        "paused by amy: wrong template",
    )


async def test_feedback_follows_the_sending_whatever_the_providers_clock_says(world):
    told = timeline(await world.audit.why(world.trails.bounced.id))
    assert (
        told.index("Attempt 1") < told.index("accepted by the provider as") < told.index("it was delivered")
    )


@pytest.mark.parametrize("reference", ["nope", "", "' OR 1 --", "a\\\udc80\0{x:String}"])
async def test_an_unknown_reference_is_not_found(world, reference):
    with pytest.raises(NotFoundError, match="up to date"):
        await world.audit.why(reference)


async def test_revisions_and_command_results_can_be_opened(world):
    assert (await world.audit.revision("t1"))["text"] == "{{ message }}"
    assert json.loads((await world.audit.revision("s1"))["settings"])["queues"]["review"] == {
        "objective": "1h"
    }
    assert await world.audit.command_results("c1") == NOTICES[2:]


async def test_filters(world):
    assert await found(world, state="Failed ", reason="rejected") == ["dead"]
    assert await found(world, state="deferred") == ["waiting"]
    assert await found(world, queue="review") == ["spam"]
    assert await found(world, feedback="bounced") == ["bounced"]
    assert await found(world, feedback="delivered") == []
    assert await found(world, audit_fields={"building": "élm 7"}) == ["retried"]
    assert await found(world, since="2026-01-06", until="2026-01-06") == ["late"]
    assert await found(world, since="1h") == ["waiting", "bounced"]
    assert await found(world, rule="' OR 1 --") == []


async def test_fields_and_rules_match_as_people_type_them(world):
    for name, value, wanted in [
        ("building", "st. mary’s  HOUSE", ["dead"]),
        (" BUILDING", "E\u0301LM ７", ["retried"]),
        ("=State", "@1 12", ["dead"]),
        ("=state", "@11-2", []),
        ("building", "St. Mary", []),
        ("building", "?", []),
        ("floor", "Élm 7", []),
    ]:
        assert await found(world, audit_fields={name: value}) == wanted, (name, value)
    assert await found(world, rule="Category: rent  DUE") == ["unknown"]


async def test_a_month_is_included_whole(world):
    in_january = await found(world, since="2026-01-01", until="2026-01-31")
    assert len(in_january) == 7
    assert await found(world, since="2026-01", until="2026-01") == in_january


async def test_an_empty_list_of_ids_matches_nothing(world):
    assert await found(world, ids=()) == await found(world, ids=(), queue="leasing") == []
    assert not (await world.audit.export(Filters(ids=()), "csv")).has_rows


async def test_a_corrected_delivery_is_found_by_its_present_queue_and_revision(world):
    assert await found(world, queue="leasing", rule="category:review", until="2026-01-31") == ["moved"]
    assert await found(world, template_revision="t2") == ["moved"]
    assert await found(world, queue="review", state="failed") == []
    assert await found(world, queue="leasing", state="failed") == ["dead", "unknown"]


async def test_a_search_for_what_is_rare_does_not_read_every_span(world, monkeypatch):
    monkeypatch.setattr(search, "SPAN_SIZE", 1)
    asked, rows = [], world.store.rows
    monkeypatch.setattr(world.store, "rows", lambda *call: asked.append(call[1]) or rows(*call))
    assert await found(world, queue="maintenance") == ["late"]
    assert sum("FROM deliveries" in sql for sql in asked) == 1


@pytest.mark.parametrize(
    ("filters", "cause"),
    [
        ({"since": "01/02/2026"}, "not a time"),
        ({"until": "2026-02-30"}, "day"),
        ({"state": "faild"}, "failed"),
        ({"since": "2026-13"}, "month"),
        ({"reason": "paused"}, "explains a wait"),
    ],
)
async def test_a_bad_filter_gets_its_cause(world, filters, cause):
    with pytest.raises(SettingsError, match=cause):
        world.audit.find(Filters(**filters))


async def test_spans_and_pages_miss_nothing_and_repeat_nothing(world, monkeypatch):
    monkeypatch.setattr(search, "SPAN_SIZE", 2)
    names = list(vars(world.trails))
    assert await found(world) == names
    assert await found(world, {"newest_first": True}) == names[::-1]
    assert await found(world, {"after": world.trails.dead.id, "limit": 3}) == names[2:5]
    assert await found(world, {"after": world.trails.unknown.id, "newest_first": True}) == names[1::-1]
    assert await world.audit.count(Filters(state="sent")) == 4


async def test_exports_hold_the_same_rows_and_no_formula(world):
    lines = [json.loads(line) for line in (await exported(world, "jsonl")).splitlines()]
    cells = list(csv.DictReader(io.StringIO((await exported(world, "csv")).decode("utf-8-sig"))))
    table = pyarrow.parquet.read_table(io.BytesIO(await exported(world, "parquet"))).to_pylist()
    ids = [trail.id for trail in vars(world.trails).values()]
    assert all([row["delivery_id"] for row in rows] == ids for rows in (lines, cells, table))
    assert (lines[1]["rule"], cells[1]["rule"]) == ("=HYPERLINK(1)", "'=HYPERLINK(1)")
    assert table[0]["accepted_at"].timestamp() * 1000 == T0
    assert (await exported(world, "csv", queue="none")).decode("utf-8-sig").strip() == ",".join(cells[0])
    assert list(cells[0])[-2:] == ["field.=state", "field.Building"]
    assert [(row["field.Building"], row["field.=state"]) for row in cells[:3]] == [
        ("Élm 7", ""),
        ("St. Mary's House", "'@1-12"),
        ("", ""),
    ]


async def test_the_report_gives_the_share_in_time_and_the_causes_of_misses(world):
    lines = await world.audit.report(Filters(until="2026-01-31"))
    assert [(x.queue, x.period, x.share_met, x.withheld, x.causes) for x in lines] == [
        ("leasing", "2026-01-01", 1 / 3, 1, {"rejected": 1, "outcome_unknown": 1}),
        ("maintenance", "2026-01-01", 0.0, 0, {"paused": 1}),
        ("review", "2026-01-01", 0.0, 1, {"rejected": 1}),
    ]


async def test_status_figures(world, monkeypatch):
    monkeypatch.setattr(open_counts, "SPAN_SIZE", 2)
    await world.store.execute(
        "INSERT INTO marks SELECT name, serial + 1, '' FROM marks WHERE name = 'generation'"
    )
    audit = Audit(world.store, world.log, SimpleNamespace(now=lambda: world.trails.waiting.start + 30_000))
    figures = await audit.figures()
    queue = figures.queues["leasing"]
    assert (queue.open, queue.deferred, queue.dead_letters, queue.unknown_outcomes, queue.bounces) == (1,) * 5
    assert queue.oldest_age_seconds == 30 and queue.attempts == {"2xx": 1, "4xx": 1}
    assert queue.oldest_due_at == (await audit.why(world.trails.waiting.id))["next_attempt_at"]
    assert (figures.queues["review"].quarantined, figures.requests_per_second) == (1, {"main": 2 / 60})
    points = await audit.attempts_over_time(HOUR, 60_000)
    assert sum(point.attempts.get("4xx", 0) for point in points) == 1
    for state, wanted in (("failed", 2), ("quarantined", 1), ("deferred", 1), ("pending", 0)):
        assert await audit.count(Filters(state=state)) == wanted


async def test_every_documented_query_gives_rows(world):
    page = (Path(__file__).parents[2] / "docs/sql.md").read_text("utf-8")
    queries = re.findall(r"```sql\n(.*?)```", page, re.DOTALL)
    assert len(queries) > 5
    for query in queries:
        assert await world.audit.sql(query), query


@pytest.mark.parametrize(
    "statement",
    [
        "TRUNCATE TABLE event_rows",
        "INSERT INTO marks SELECT 'x', 1, ''",
        "DROP VIEW deliveries",
        "SET readonly = 0",
    ],
)
async def test_sql_cannot_write_and_the_engine_itself_refuses(world, statement):
    with pytest.raises(WaybillError, match="read-only"):
        await world.audit.sql(statement)
    with pytest.raises(WaybillError, match=r"READONLY|SYNTAX"):
        await world.store.rows("user", statement)


async def test_sql_reaches_no_file_and_no_server(world, tmp_path):
    source, target = tmp_path / "mine.csv", tmp_path / "written"
    source.write_text("marker\n")
    with socket.create_server(("127.0.0.1", 0)) as server:
        server.setblocking(False)
        by_url = f"SELECT * FROM url('http://127.0.0.1:{server.getsockname()[1]}/', CSV, 'a String')"
        by_file = f"SELECT * FROM file('{source}')"
        for query in (
            by_url,
            by_file,
            f"SELECT file('{source}')",
            f"SELECT * APPLY file FROM (SELECT '{source}')",
        ):
            with pytest.raises(WaybillError, match="could reach a file"):
                await world.audit.sql(query)
        for query in (by_url, by_file):
            with pytest.raises(WaybillError, match=r"READONLY|ACCESS_DENIED"):
                await world.store.rows("user", query)
        with pytest.raises(BlockingIOError):
            server.accept()
    with pytest.raises(WaybillError, match="cannot write a file"):
        await world.audit.sql(f"SELECT 1 INTO OUTFILE '{target}'")
    assert not target.exists()


@pytest.mark.parametrize(
    ("query", "cause"),
    [
        ("SELECT colour FROM deliveries", "colour"),
        ("SELECT * FROM nowhere", "nowhere"),
        ("SELECT 1; SELECT 2", "Multi-statements"),
        ("SELECT * FROM (SELECT 1 settings max_execution_time = 0)", "cannot change settings"),
        ("SELECT number FROM numbers(200000)", "Limit for result"),
        ("SELECT length(groupArray(repeat(toString(number), 100))) FROM numbers(1e9)", "(?i)memory limit"),
    ],
)
async def test_bad_sql_gets_its_cause(world, query, cause):
    with pytest.raises(WaybillError, match=cause):
        await world.audit.sql(query)


async def test_an_endless_query_is_stopped_and_does_not_hold_up_why(world):
    endless = asyncio.create_task(world.audit.sql("SELECT count() FROM system.numbers WHERE NOT sleep(0.1)"))
    for _ in range(3):
        assert (await world.audit.why(REPEAT))["state"] == "sent"
    assert not endless.done()
    with pytest.raises(WaybillError, match="Timeout"):
        await endless
