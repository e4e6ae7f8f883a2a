"""The library, its documented examples and the commands that publish, on the real broker."""

import asyncio
import hashlib
import io
import json
import re
import signal
import socket
import subprocess
import sys
import zlib
from concurrent.futures import ThreadPoolExecutor
from contextlib import aclosing
from pathlib import Path
from types import ModuleType

import fastavro
import pytest
from fastavro.schema import fingerprint, to_parsing_canonical_form

from tests.support.starter import kafka_section, pinner_of, starter
from waybill import (
    AsyncPublisher,
    IncompleteError,
    Publisher,
    Submission,
    SubmissionError,
    UnavailableError,
    Upload,
)
from waybill.adapters.clock import SystemClock
from waybill.control import Control
from waybill.domain.content import Request
from waybill.journal import scan
from waybill.ports import Place
from waybill.producers import bulk_submit, request_writer
from waybill.schemas import codec, topics

DOCS = Path(__file__).parents[2] / "docs"
FORM = {"category": "repair", "message": "The tap drips"}
WAYBILL = [sys.executable, "-m", "waybill"]


@pytest.fixture
def kafka_settings(kafka_settings):
    """Making topics is most of a test's time, so these share theirs, and each reads what it added."""
    return kafka_settings.model_copy(update={"topic_prefix": "publishing."})


@pytest.fixture
def config(tmp_path, kafka_settings, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return starter(tmp_path, add=kafka_section(kafka_settings))


@pytest.fixture
async def written(log):
    """Gives the test's records on `requests`, each with its shard."""
    await log.prepare([topics.REQUESTS])
    places = [Place(topics.REQUESTS, shard) for shard in range(log.shards)]
    before = await log.bounds(places)

    async def read():
        found = []
        async with aclosing(log.reader()) as reader:
            for place, bounds in (await log.bounds(places)).items():
                async for records in scan(reader, place, before[place].end, bounds.end):
                    found += [(place.shard, record) for record in codec.split_requests(records)]
        return found

    return read


async def requests(written):
    decoded = [codec.decode(record.value, Request) for _, record in await written()]
    return {request.event.delivery_id: request for request in decoded}


def waybill(*arguments):
    return subprocess.run([*WAYBILL, *arguments], capture_output=True, text=True, check=False)


def blocks(page, language, heading=""):
    return re.findall(
        rf"```{language}\n(.*?)```", (DOCS / page).read_text().split(f"\n{heading}", 1)[1], re.S
    )


def example(heading, monkeypatch):
    module = ModuleType("example")
    monkeypatch.setitem(sys.modules, "example", module)
    exec(blocks("publishing.md", "python", heading)[0], vars(module))
    return module


async def test_a_receipt_means_kafka_holds_the_form_and_all_that_it_names(config, log, written):
    Path("tap.jpg").write_bytes(b"photo")
    with Publisher.from_config(config) as publisher:
        receipt = publisher.submit("contact", FORM, files=["tap.jpg", Upload("", b""), Upload("a.txt", b"a")])
    request = (await requests(written))[receipt.id]
    await (control := Control(log)).catch_up()
    assert receipt.queue == request.event.queue in control.state.queues
    assert request.event.template_revision in control.state.templates
    assert request.event.settings_revision in control.state.settings_revisions
    stored = [next(config.parent.rglob(file.sha256)).read_bytes() for file in request.content.files]
    assert stored == [b"photo", b"a"]


async def test_the_record_is_as_the_docs_describe_it_to_other_languages(config, written):
    async with AsyncPublisher.from_config(config) as publisher:
        receipt = await publisher.submit("contact", FORM, key="ticket-1")
    [(shard, record)] = await written()
    schema = json.loads((codec.AVRO / "Request.avsc").read_text())
    mark = bytes.fromhex(fingerprint(to_parsing_canonical_form(schema), "CRC-64-AVRO"))
    event = fastavro.schemaless_reader(io.BytesIO(record.value[10:]), schema)["event"]
    assert (record.value[:10], event["delivery_id"]) == (b"\xc3\x01" + mark, receipt.id)
    assert record.key == hashlib.sha256(b"key\0contact\0ticket-1").digest()[:16]
    assert shard == zlib.crc32(record.key) % 2
    checked = json.loads(waybill("check", "--json").stdout)
    assert event["template_revision"] == checked["templates"]["maintenance"]
    assert event["settings_revision"] == checked["settings_revision"]


async def test_only_the_service_redefines_a_queue(config, log, monkeypatch):
    service = request_writer.RequestWriter(pinner_of(config), log, SystemClock())
    await service.open()
    monkeypatch.setenv("WAYBILL_QUEUES__LEASING__MAX_ATTEMPTS", "2")
    async with AsyncPublisher.from_config(config) as publisher:
        await publisher.submit("contact", FORM)
    await (control := Control(log)).catch_up()
    assert control.state.queues["leasing"].max_attempts == 20
    await service.reloaded(pinner_of(config)).accept("contact", Submission(FORM))
    await control.catch_up()
    assert control.state.queues["leasing"].max_attempts == 2


@pytest.fixture(params=["sync", "async"])
async def submit_many(request, config, monkeypatch):
    monkeypatch.setattr(bulk_submit, "_BATCH_COUNT", 7)
    if request.param == "async":
        async with AsyncPublisher.from_config(config) as publisher:
            yield lambda items: publisher.submit_many("contact", items)
    else:
        with Publisher.from_config(config) as publisher:
            yield lambda items: asyncio.to_thread(publisher.submit_many, "contact", items)


async def test_many_get_receipts_in_order_even_from_a_source_that_reuses_its_dict(submit_many, written):
    def rows():
        row = {}
        for number in range(30):
            row["n"] = number
            yield Submission(row, key=f"k{number}") if number % 2 else row

    receipts = await submit_many(rows())
    found = await requests(written)
    assert [found[receipt.id].content.fields[0].value for receipt in receipts] == [*map(str, range(30))]
    assert len(found) == 30


async def test_a_bad_item_stops_the_stream_with_exactly_those_before_it_durable(submit_many, written):
    with pytest.raises(IncompleteError) as caught:
        await submit_many([*({"n": n} for n in range(10)), {"photo": b"x"}, FORM])
    assert (type(caught.value.reason), caught.value.reason.field) == (SubmissionError, "photo")
    assert len(caught.value.receipts) == 10
    assert {receipt.id for receipt in caught.value.receipts} == set(await requests(written))


def test_with_kafka_down_there_is_no_receipt(tmp_path):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        path = starter(tmp_path, add=f'[kafka]\nbootstrap_servers = "127.0.0.1:{closed.getsockname()[1]}"')
        with Publisher.from_config(path) as publisher, pytest.raises(UnavailableError):
            publisher.submit("contact", FORM)


async def test_threads_share_a_publisher(config, written):
    with Publisher.from_config(config) as publisher, ThreadPoolExecutor(8) as pool:
        ids = set(pool.map(lambda n: publisher.submit("contact", {"n": n}).id, range(40)))
    assert ids == set(await requests(written))
    assert len(ids) == 40


FORKING = """
import os, sys
from waybill import Publisher
publisher = Publisher.from_config()
print(publisher.submit("contact", {"from": "parent"}).id, flush=True)
if os.fork() == 0:
    print(publisher.submit("contact", {"from": "child"}).id, flush=True)
    sys.exit()
assert os.wait()[1] == 0
print(publisher.submit("contact", {"from": "parent again"}).id)
assert not {"chdb", "clickhouse_connect", "granian", "starlette"} & set(sys.modules)
"""


async def test_a_publisher_works_on_both_sides_of_a_fork_and_loads_no_server(config, written):
    command = [sys.executable, "-c", FORKING]
    done = await asyncio.to_thread(subprocess.run, command, capture_output=True, text=True, timeout=60)
    assert done.returncode == 0, done.stderr
    assert sorted(done.stdout.split()) == sorted(await requests(written))
    assert len(done.stdout.split()) == 3


async def test_the_first_example_runs(config, written, monkeypatch):
    module = example("## The library", monkeypatch)
    assert {receipt.id for receipt in (module.receipt, *module.receipts)} == set(await requests(written))


def post_to_django(module, forms):
    import django
    from django.conf import settings
    from django.test import Client, override_settings

    if not settings.configured:
        settings.configure(SECRET_KEY="test")
        django.setup()
    with (
        module.publisher,
        override_settings(ROOT_URLCONF="example", ALLOWED_HOSTS=["testserver"]),
    ):
        replies = [Client().post("/contact", {**form, **photos}) for form, photos in forms]
    return [(reply.status_code, reply.json()) for reply in replies]


def post_to_flask(module, forms):
    with module.publisher:
        replies = [
            module.app.test_client().post("/contact", data={**form, **photos}) for form, photos in forms
        ]
    return [(reply.status_code, reply.json) for reply in replies]


def post_to_fastapi(module, forms):
    from fastapi.testclient import TestClient

    with TestClient(module.app) as client:
        replies = [client.post("/contact", data=form, files=photos) for form, photos in forms]
    return [(reply.status_code, reply.json()) for reply in replies]


@pytest.mark.parametrize(
    ("framework", "post"),
    [("Django", post_to_django), ("Flask", post_to_flask), ("FastAPI", post_to_fastapi)],
)
async def test_a_framework_s_example_takes_a_form_with_a_photo(config, written, monkeypatch, framework, post):
    photo = io.BytesIO(b"photo")
    photo.name = "tap.jpg"
    forms = [({"category": "repair", "room": ["hall", "bath"]}, {"photos": photo}), ({"message": ""}, {})]
    accepted, empty = await asyncio.to_thread(post, example(f"### {framework}", monkeypatch), forms)
    assert (accepted[0], empty[0]) == (202, 422)
    content = (await requests(written))[accepted[1]["reference"]].content
    assert [field.value for field in content.fields] == ["repair", "hall", "bath"]
    assert [(file.filename, file.size) for file in content.files] == [("tap.jpg", 5)]


async def test_submit_reports_bad_rows_and_a_corrected_file_adds_only_those(config, written):
    command = ("submit", "rows.csv", "--form", "contact", "--json", "--send-at", "2h")
    Path("rows.csv").write_text("category,message\nrepair,One\nrent,Two, of them\nrepair,One\n")
    first = waybill(*command)
    assert (first.returncode, json.loads(first.stdout)["identical"]) == (1, 1)
    assert first.stderr.startswith("rows.csv, line 3:")
    Path("rows.csv").write_text("category;message\nrepair;One\nrent;Two, of them\n")
    second = waybill(*command)
    assert (second.returncode, json.loads(second.stdout)["earlier"]) == (0, 1)
    events = [request.event for request in (await requests(written)).values()]
    assert sorted(event.queue for event in events) == ["accounting", "maintenance"]
    assert all(7_000_000 < event.send_at - event.at <= 7_200_000 for event in events)


async def test_an_import_that_is_killed_and_run_again_gives_each_row_one_key(config, written):
    Path("rows.jsonl").write_text("".join(f'{{"n": {n}}}\n' for n in range(13_000)))
    command = ("submit", "rows.jsonl", "--form", "contact")
    killed = await asyncio.create_subprocess_exec(*WAYBILL, *command, stdout=subprocess.DEVNULL)
    while killed.returncode is None and not await written():
        await asyncio.sleep(0.01)
    if killed.returncode is None:
        killed.send_signal(signal.SIGKILL)
    await killed.wait()
    assert waybill(*command).returncode == 0
    pairs = {(r.key, codec.decode(r.value, Request).content.fields[0].value) for _, r in await written()}
    assert len(pairs) == len({key for key, _ in pairs}) == len({number for _, number in pairs}) == 13_000


def test_init_check_and_route_work_with_the_docs_examples_and_nothing_running(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert waybill("init", ".").returncode == 0
    rule, _, sample = blocks("routing.md", "toml")
    edited = starter(tmp_path, add=rule + sample).read_text()
    Path("templates/maintenance.html").write_text(blocks("templates.md", "jinja")[0])
    assert (waybill("init", ".").returncode, Path("waybill.toml").read_text()) == (1, edited)
    assert "examples passed: 5" in waybill("check").stdout
    routed = json.loads(
        waybill("route", "category=repair", "Unit Number=4B", "--at", "2:00", "--json").stdout
    )
    assert (routed["rule"], routed["html"][:10]) == ("category:repair", "<p>Unit 4B")
    starter(tmp_path, ("hazards = true", 'keywords = ["fire"]'))
    failed = waybill("check")
    assert (failed.returncode, "examples[1]: it goes to leasing" in failed.stderr) == (2, True)
