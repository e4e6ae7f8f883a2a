"""An emergency's text gets past floods, stalled uploads, a filling disk and files that cannot be taken."""

import tracemalloc
from contextlib import ExitStack
from itertools import count
from select import select
from uuid import uuid4

import pytest

from tests.e2e.test_intake import MULTIPART, part, stored
from tests.support.intake import BROWSER, Intake, document_for, head
from tests.support.waiting import wait_until
from waybill import Publisher
from waybill.disk import Space
from waybill.domain.submission import MAX_FILE_BYTES
from waybill.embedded.address import record_broker
from waybill.producers.endpoint.triage import EMERGENCIES_OVER_LIMIT, SUSPECT_FILE_BYTES
from waybill.producers.pinning import Pinner
from waybill.templates import load_templates

pytestmark = pytest.mark.slow

MB = 1_000_000
GAS = {"category": "repair", "message": "I smell gas in the kitchen"}
TAP = {"category": "repair", "message": "The kitchen tap drips"}
HONEYPOT = {"_gotcha": "bot"}
ADDRESSES = count(1)


@pytest.fixture(scope="module")
def document(tmp_path_factory, broker):
    """It reaches the broker as `up`'s roles do, so that it minds the broker's disk."""
    site = document_for(tmp_path_factory.mktemp("site"), broker)
    kafka = {"topic_prefix": site["kafka"]["topic_prefix"], "partitions": 2}
    data_dir = tmp_path_factory.mktemp("data")
    (data_dir / "kafka").mkdir()
    record_broker(data_dir, broker)
    return site | {"kafka": kafka, "data_dir": data_dir}


@pytest.fixture(scope="module")
def intake(document):
    with Intake(document, rate_limit=60, trusted_proxies=["127.0.0.1"]) as running:
        yield running


@pytest.fixture
def post(intake):
    """From an address of its own."""
    address = {"x-forwarded-for": f"192.0.2.{next(ADDRESSES)}"}
    return lambda data, headers={}, **more: intake.post(data=data, headers=address | headers, **more)


@pytest.fixture
def disk(intake, monkeypatch):
    def leave(free, total=300 * MB):
        monkeypatch.setattr("waybill.producers.endpoint.disk_room.space_at", lambda _: Space(free, total))
        disk = intake.endpoint._shared.disk
        disk._files._stale_at = disk._log._stale_at = disk._owed = 0

    yield leave
    leave(300 * MB)


def photo(size, name="a.jpg"):
    return "photos", (name, uuid4().bytes.ljust(size, b"x")[:size])


def upload(fields, size):
    """The start of a form, as far as this many bytes into its file."""
    text = b"".join(part(name.encode(), value.encode()) for name, value in fields.items())
    return text + part(b"video", b"x" * size, b'; filename="leak.mp4"')[:-2]


def test_an_emergency_is_taken_from_an_address_that_junk_has_put_over_its_limit(intake, post):
    assert {post({"message": f"Buy {n}"}).status_code for n in range(60)} == {202}
    assert post(TAP).status_code == 429
    for junk in (GAS | HONEYPOT, GAS | {"more": "x" * 100_000}, {"": ""}):
        assert post(junk).status_code == 429

    chosen = [post({"category": "emergency", "message": f"Buy {n}"}).status_code for n in range(20)]
    repeated = [post({"message": "I smell gas, buy pills"}).status_code for _ in range(20)]
    fires = [post({"message": f"The bin room is on fire {n}"}).status_code for n in range(20)]
    for statuses in (chosen, repeated, fires):
        assert (statuses.count(202), statuses[-1]) == (EMERGENCIES_OVER_LIMIT, 429)

    request = intake.request(post(GAS, files=[photo(4 * MB), photo(4 * MB)]))
    event = request.event
    assert (event.queue, event.suspect, event.quarantined) == ("emergency", "over_rate_limit", False)
    assert [file.size for file in request.content.files] == [4 * MB] * 2


def test_an_emergency_keeps_the_files_that_fit_and_names_the_rest(intake, post):
    files = [photo(10), photo(MAX_FILE_BYTES, "leak.mp4"), *(photo(10, f"{n}.jpg") for n in range(20))]
    response = post(GAS, files=files)
    content = intake.request(response).content
    assert len(content.files) == 20
    assert list(content.not_received) == response.json()["files_not_received"]
    assert content.not_received == ("leak.mp4 (too large)", "19.jpg (too many files)")


def test_an_emergency_is_taken_when_the_file_store_fails(tmp_path, broker):
    (tmp_path / "files").touch()
    with Intake(document_for(tmp_path, broker) | {"data_dir": tmp_path}) as intake:
        page = intake.post(data=GAS, files=[photo(10, "<b>.jpg")], headers=BROWSER)
        (request,) = intake.requests()
    assert request.content.not_received == ("<b>.jpg (it could not be stored)",)
    assert (page.status_code, "&lt;b&gt;.jpg" in page.text, "Please phone now" in page.text) == (
        200,
        True,
        True,
    )


@pytest.mark.parametrize(("fields", "status"), [(GAS, b"202"), (TAP, b"413")])
def test_a_file_too_large_to_read_past_stops_only_an_ordinary_form(intake, fields, status):
    with intake.connect() as connection:
        connection.sendall(head(10**10, MULTIPART["content-type"]) + upload(fields, 1_000))
        assert connection.recv(1_000).split()[1] == status


def test_stalled_uploads_give_way_and_a_stalled_emergency_still_arrives(intake, post):
    intake.configure(intake={"rate_limit": 0})
    with ExitStack() as connections:
        for fields in (GAS | {"name": "Stalled"}, *[TAP] * 420):
            connection = connections.enter_context(intake.connect())
            connection.sendall(head(3 * MB, MULTIPART["content-type"]) + upload(fields, 400_000))
        assert len(intake.request(post(TAP, files=[photo(3 * MB)])).content.files) == 1
        (cut,) = wait_until(lambda: [r for r in intake.requests() if r.content.reply_name == "Stalled"])
    assert "leak.mp4 (its upload was cut off" in cut.content.not_received[0]
    wait_until(lambda: not intake.endpoint._allowance.holders and not intake.endpoint._shared.disk.in_drafts)
    intake.configure()


def test_stalled_bodies_cannot_take_every_connection(intake, monkeypatch):
    monkeypatch.setattr("waybill.producers.endpoint.exchange.MOST_WAITING", 2)
    with intake.connect() as first, intake.connect() as second, intake.connect() as third:
        for connection in (first, second, third):
            connection.sendall(head(100) + b"message=")
        (cut,) = wait_until(lambda: select([first, second, third], [], [], 0)[0])
        assert cut.recv(100).startswith(b"HTTP/1.1 503")


@pytest.mark.parametrize(
    ("total", "frees"),
    [(200 * MB, (70, 35, 15, 2)), (500 * MB, (150, 90, 40, 5)), (10**12, (900, 400, 200, 20))],
)
def test_a_filling_disk_shuts_out_files_and_junk_then_text_and_emergencies_last(
    intake, post, disk, total, frees
):
    def taken(free):
        disk(free * MB, total)
        answers = {
            "junk's file": post(TAP | HONEYPOT, files=[photo(MB)]),
            "file": post(TAP, files=[photo(MB)]),
            "junk": post(TAP | HONEYPOT),
            "text": post(TAP),
            "emergency's file": post(GAS, files=[photo(MB)]),
            "emergency": post(GAS),
        }
        assert {answer.status_code for answer in answers.values()} <= {202, 503}
        assert answers["emergency's file"].status_code == answers["emergency"].status_code
        assert intake.http.get("/readyz").is_success == answers["emergency"].is_success
        return [name for name, a in answers.items() if a.is_success and "files_not_received" not in a.json()]

    assert [taken(free) for free in frees] == [
        ["file", "junk", "text", "emergency's file", "emergency"],
        ["text", "emergency"],
        ["emergency"],
        [],
    ]


def test_a_burst_of_text_is_stopped_before_the_workers_copies_could_fill_the_disk(post, disk):
    disk(100 * MB)
    statuses = [post({"message": f"{n} " + "x" * 190_000}).status_code for n in range(30)]
    assert (statuses[:20], statuses.count(503) > 2) == ([202] * 20, True)
    assert post(TAP).status_code == post(GAS).status_code == 202


def test_the_files_of_suspect_forms_are_bounded_and_a_tenants_are_not(intake, post):
    before = stored(intake)
    answers = [post(TAP | HONEYPOT, files=[photo(10 * MB)]) for _ in range(8)]
    assert len(stored(intake) - before) == SUSPECT_FILE_BYTES // (10 * MB)
    assert intake.request(answers[-1]).content.not_received == ("a.jpg (there was no room for it)",)
    assert len(intake.request(post(TAP, files=[photo(10 * MB)])).content.files) == 1


def test_the_largest_files_pass_through_little_memory(intake, tmp_path):
    video = tmp_path / "leak.mp4"
    with video.open("wb") as file:
        file.truncate(MAX_FILE_BYTES)
    with (
        video.open("rb") as file,
        Publisher(Pinner(intake.settings, load_templates(intake.settings))) as library,
    ):
        tracemalloc.start()
        try:
            ids = {
                intake.post(data=TAP, files={"video": file}).json()["id"],
                library.submit("contact", TAP, files=[video]).id,
            }
            peak = tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()
    assert [r.content.files[0].size for r in intake.requests() if r.event.delivery_id in ids] == [
        MAX_FILE_BYTES
    ] * 2
    assert peak < 20 * MB
