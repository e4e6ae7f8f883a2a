"""The case file, unpacked and compared with what the provider received."""

import asyncio
import json
import os
import re
from zipfile import ZipFile

import httpx
import pytest
import pytest_asyncio
from playwright.async_api import expect

from tests.support.console import SCREENS, assert_accessible, downloaded, open_console
from tests.support.site import WAYBILL
from waybill import Submission
from waybill.admin.case_file import download
from waybill.admin.case_file.emails import LINK_LEFT_OUT
from waybill.admin.operations.erase import erase
from waybill.sandbox import Fault

pytestmark = pytest.mark.asyncio(loop_scope="module")

MARKUP = "</dd><script>document.body.remove()</script><img src=x onerror=alert(1)>"
NAMES = ("../../escape.txt", "C:\\Windows\\..\\con", "/etc/passwd", "page.html", "é" * 300 + ".jpg")
QUEUES = {
    "maintenance": {"acknowledge_within": "1s", "escalate_to": "supervisor"},
    "supervisor": {"owner": "supervisor", "to": ["boss@example.com"], "template": "maintenance"},
}
_LINK = re.compile(r"http://[\d.:]+/(ack|files)/[\w-]+")


@pytest_asyncio.fixture(scope="module", loop_scope="module")
async def console(broker, tmp_path_factory):
    async def chunks(name):
        yield name.encode() * 3_000

    async with open_console(broker, tmp_path_factory.mktemp("case"), queues=QUEUES) as console:
        files = [await console.admin.context.files.put(name, "text/plain", chunks(name)) for name in NAMES]
        console.sandbox.script(Fault(status=429, retry_after=1, containing="ceiling"))
        fields = {
            "category": "repair",
            "message": f"The ceiling drips {MARKUP}",
            "email": "tenant@example.org",
        }
        receipt = await console.pipeline.writer.accept("contact", Submission(fields, tuple(files)))
        story = await console.story(receipt.id, lambda story: story["linked"], state="sent")
        console.first, console.escalation = receipt.id, story["linked"][0]["id"]
        await console.story(console.escalation, state="sent")
        await console.pipeline.command("close", console.first)
        await console.story(console.first, lambda story: story["closed_at"])
        yield console


async def waybill(console, *arguments):
    address = {"WAYBILL_ADMIN__LISTEN": f"127.0.0.1:{console.admin.port}"}
    process = await asyncio.create_subprocess_exec(
        *WAYBILL,
        *map(str, arguments),
        cwd=console.pipeline.folder,
        env=os.environ | address | {"WAYBILL_ADMIN__TOKEN": console.admin.tokens.main},
        stderr=asyncio.subprocess.PIPE,
    )
    _, said = await process.communicate()
    return process.returncode, said.decode()


def cases_in(archive):
    return [json.loads(archive.read(name)) for name in archive.namelist() if name.endswith("/case.json")]


async def test_it_holds_the_words_files_emails_and_history_of_a_whole_case(console, tmp_path):
    status, said = await waybill(console, "case", console.escalation, "-o", tmp_path / "case.zip")
    assert (status, "Wrote 1 form " in said) == (0, True), said
    with ZipFile(tmp_path / "case.zip") as archive:
        (case,) = cases_in(archive)
        assert [archive.read(file["path"]) for file in case["files"]] == [
            name.encode() * 3_000 for name in NAMES
        ]
        everything = b"".join(map(archive.read, archive.namelist())).decode()
        names = archive.namelist()
    assert [name for name in names if re.search(r"\.\.|\\|:|^/", name) or len(name.encode()) > 200] == []
    assert case["files"][3]["path"].endswith("page.html.unsafe")
    assert sum(name.startswith("revisions/") for name in names) == 2

    went = {email.delivery_id: email.json for email in console.sandbox.emails}
    assert [email["delivery_id"] for email in case["emails"]] == [console.first, console.escalation]
    for email in case["emails"]:
        real = went[email["delivery_id"]]
        assert (email["sender"], email["to"], email["subject"]) == (real["from"], real["to"], real["subject"])
        for part in ("text", "html"):
            assert LINK_LEFT_OUT in email[part]
            assert email[part] == _LINK.sub(LINK_LEFT_OUT, real[part])
    assert not re.search(r"/(ack|files)/[\w-]{30}", everything, re.ASCII)

    told = [(line["delivery_id"], line["type"]) for line in case["history"]]
    kinds = [kind for _, kind in told]
    assert (kinds.count("Attempted"), "Wait" in kinds) == (3, True)
    assert {(console.first, "Sent"), (console.escalation, "Sent"), (console.first, "Closed")} <= set(told)
    assert case["history"][0]["office_time"].endswith(("EST", "EDT"))
    await console.story(console.first, lambda story: story["events"][-1]["type"] == "ContentRead")


@pytest.mark.parametrize("screen", SCREENS)
async def test_the_console_gives_it_and_its_page_stands_alone_with_markup_as_text(console, tmp_path, screen):
    page = await console.signed_in(f"/deliveries/{console.first}", **SCREENS[screen])
    with ZipFile(await downloaded(page, "Case file")) as archive:
        archive.extractall(tmp_path)
    await page.context.set_offline(True)
    await page.goto((tmp_path / "index.html").as_uri())
    await expect(page.locator(".typed", has_text="ceiling")).to_contain_text(MARKUP)
    await expect(page.locator("script, img")).to_have_count(0)
    await assert_accessible(page)
    links = await page.locator("a").evaluate_all(
        "all => all.map(a => decodeURIComponent(a.getAttribute('href')))"
    )
    assert len(links) > len(NAMES)
    assert [link for link in links if not (tmp_path / link).is_file()] == []
    await console.close_pages()


async def test_a_filter_gives_every_form_in_parts_and_says_what_was_erased(console, tmp_path, monkeypatch):
    monkeypatch.setattr(download, "FORMS_PER_PAGE", 2)
    ids = [await console.posted("sent", f"words-{n}", "viewing", email=f"p{n}@example.org") for n in range(3)]
    await erase(console.admin.context, "p1@example.org", "desk", "they asked")
    await console.story(ids[1], erased=True)
    headers = {"Authorization": f"Bearer {console.admin.tokens.main}"}
    async with httpx.AsyncClient(
        base_url=console.url, headers=headers, trust_env=False, timeout=60
    ) as client:
        reply = await client.post("/api/case", json={"which": {"queue": "leasing"}})
    (tmp_path / "case.zip").write_bytes(reply.content)
    with ZipFile(tmp_path / "case.zip") as archive:
        cases, first, second = cases_in(archive), archive.read("index.html"), archive.read("index-2.html")
    assert [(case["id"], case["content_missing"]) for case in cases] == [
        (ids[0], ""),
        (ids[1], "was erased"),
        (ids[2], ""),
    ]
    assert [words in first for words in (b"words-0", b"words-1", b"Its content was erased")] == [
        True,
        False,
        True,
    ]
    assert b"words-2" in second


async def test_an_access_request_has_only_that_persons_forms_and_no_settings(console, tmp_path):
    await console.posted("sent", "ask tenant@example.org", "rent", email="neighbour@example.org")
    assert (await waybill(console, "case", "--email", "Tenant@example.org", "-o", tmp_path / "theirs.zip"))[
        0
    ] == 0
    with ZipFile(tmp_path / "theirs.zip") as archive:
        assert [case["id"] for case in cases_in(archive)] == [console.first]
        assert b"accounting@example.com" not in b"".join(map(archive.read, archive.namelist()))


@pytest.mark.parametrize(
    ("arguments", "cause"), [((), "Name the forms"), (("--email", "nobody@example.org"), "No form matches")]
)
async def test_with_nothing_to_put_in_it_no_file_is_written(console, tmp_path, arguments, cause):
    status, said = await waybill(console, "case", *arguments, "-o", tmp_path / "case.zip")
    assert (status != 0, cause in said, list(tmp_path.iterdir())) == (True, True, [])
