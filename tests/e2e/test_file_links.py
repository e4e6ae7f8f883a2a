"""Links to files, over real sockets to the real intake."""

import random
from urllib.parse import quote

import pytest
from msgspec.structs import replace

from tests.support.browser import chromium, phone_page
from tests.support.intake import BROWSER, Intake, document_for
from tests.support.waiting import wait_until
from waybill.adapters.files import FileStore
from waybill.control import Control
from waybill.domain.control import LinksRevoked, SigningKey
from waybill.domain.links import FileLink, file_url, probe_link
from waybill.producers.endpoint import downloads

VIDEO = random.Random(1).randbytes(3_000_000)


@pytest.fixture(scope="module")
def intake(tmp_path_factory, broker):
    with Intake(document_for(tmp_path_factory.mktemp("site"), broker)) as running:
        yield running


@pytest.fixture(scope="module")
def control(intake):
    control = Control(intake._log)
    intake._await(control.catch_up())
    return control


@pytest.fixture
def linked(intake, control):
    """Posts a form with a file. Gives its delivery's id and the file's link."""

    def linked(name="leak.mov", data=VIDEO, age_ms=0, **changes):
        request = intake.request(intake.post(data={"message": "Hi"}, files={"file": (name, data)}))
        file = replace(request.content.files[0], **changes)
        link = FileLink(request.event.delivery_id, request.event.at - age_ms, file)
        return link.delivery_id, file_url(intake.url, control.state.signing_keys, link)

    return linked


@pytest.mark.parametrize("data", [VIDEO, b"x"], ids=["video", "one byte"])
def test_a_link_gives_the_whole_file_as_a_download(intake, linked, data):
    _, url = linked("Течь 1.mov", data)
    reply, head = intake.http.get(url), intake.http.head(url)
    assert (reply.status_code, reply.content, reply.headers["content-type"]) == (200, data, "video/quicktime")
    assert reply.headers["content-disposition"].endswith(f"filename*=UTF-8''{quote('Течь 1.mov')}")
    assert reply.headers["cache-control"] == "no-store"
    assert (head.status_code, head.content, head.headers["content-length"]) == (200, b"", str(len(data)))


def test_a_player_can_ask_for_a_part(intake, linked):
    _, url = linked()
    parts = {"0-1": VIDEO[:2], "600000-": VIDEO[600_000:], "-5": VIDEO[-5:], "2999999-9999999": VIDEO[-1:]}
    for wanted, part in parts.items():
        reply = intake.http.get(url, headers={"range": f"bytes={wanted}"})
        assert (reply.status_code, reply.content) == (206, part)
    assert reply.headers["content-range"] == "bytes 2999999-2999999/3000000"
    assert intake.http.get(url, headers={"range": "bytes=3000000-"}).status_code == 416
    assert intake.http.get(url, headers={"range": "bytes=0-1,5-9"}).content == VIDEO


async def test_a_browser_saves_a_page_and_does_not_run_it(intake, linked):
    _, url = linked("note.html", b"<title>Ran</title><script>document.title = 'Ran'</script>")
    async with chromium() as browser:
        page = await phone_page(browser)
        await page.set_content(f'<title>Mail</title><a href="{url}">Open</a>')
        async with page.expect_download() as saving:
            await page.click("a")
        assert ((await saving.value).suggested_filename, await page.title()) == ("note.html", "Mail")


def test_only_our_own_signature_opens_anything(intake, control, linked):
    _, url = linked()
    assert intake.http.get(probe_link(intake.url, control.state.signing_keys)).status_code == 204
    foreign = probe_link(intake.url, {"a": SigningKey("a", b"other")})
    for wrong in (url[:-1], url[:-1] + "B", foreign, "/files/", "/files/%C3%A9"):
        reply = intake.http.get(wrong, headers=BROWSER)
        assert (reply.status_code, "This link is not valid" in reply.text) == (404, True)


def test_a_link_ends_with_its_content(intake, control, linked):
    (erased, revoked), (_, others) = linked(), linked("same bytes.mov")
    intake._await(control.publish([LinksRevoked(erased)]))
    old, deleted = linked(age_ms=intake.settings.content_retention)[1], linked(sha256="0" * 64)[1]
    for url in (revoked, deleted):
        reply = intake.http.get(url, headers=BROWSER)
        assert (reply.status_code, reply.headers["content-type"]) == (410, "text/html; charset=utf-8")
        assert "no longer kept" in reply.text and "leak" not in reply.text and "<form" not in reply.text
    assert intake.http.get(others).content == intake.http.get(old).content == VIDEO


def test_a_reader_who_stalls_holds_little_and_one_who_leaves_frees_their_place(intake, linked, monkeypatch):
    _, url = linked(data=bytes(60_000_000))
    read_part, reached = FileStore.read_part, []

    async def noted(store, sha256, start, length):
        reached.append(start)
        return await read_part(store, sha256, start, length)

    monkeypatch.setattr(FileStore, "read_part", noted)
    monkeypatch.setattr(downloads, "MAX_DOWNLOADS", 1)
    with intake.connect() as stalled:
        stalled.sendall(f"GET {url.removeprefix(intake.url)} HTTP/1.1\r\nHost: x\r\n\r\n".encode())
        assert stalled.recv(12) == b"HTTP/1.1 200"
        assert {intake.http.head(url).status_code for _ in range(100)} == {503}
        assert max(reached) < 20_000_000
    wait_until(lambda: intake.http.head(url).status_code == 200, timeout=20)
