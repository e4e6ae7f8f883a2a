"""The intake listener with real clients: a browser, Formspree's library and a TLS proxy."""

import asyncio
import json
import os
import socket
import ssl
import subprocess
from contextlib import suppress
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from threading import Thread

import httpx
import pytest
import trustme
from platformdirs import user_cache_path

from tests.support.browser import chromium, phone_page
from tests.support.console import assert_accessible
from tests.support.intake import BROWSER, Intake, document_for
from tests.support.programs import missing, program
from tests.support.waiting import wait_until
from waybill.embedded.claims import free_ports

PHOTOS = [{"name": f"{n}.jpg", "mimeType": "image/jpeg", "buffer": bytes([n]) * 300_000} for n in (1, 2)]
MESSAGE = "\nThe tap drips 🚰\n<b>Flat 4</b>"
FORMSPREE = "@formspree/core@4.0.0"


@pytest.fixture
def site(pipeline):
    """The form from `init`, on another origin than the intake that it posts to."""
    with (
        Intake(pipeline.document, emergency_phone="(555) 010-0100") as intake,
        ThreadingHTTPServer(
            ("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=pipeline.folder)
        ) as server,
    ):
        form = pipeline.folder / "contact.html"
        form.write_bytes(form.read_bytes().replace(b"http://127.0.0.1:8080", intake.url.encode()))
        Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield intake, f"http://127.0.0.1:{server.server_port}/contact.html"
        server.shutdown()


async def filled(browser, url, name, photos, **options):
    page = await phone_page(browser, **options)
    await page.goto(url)
    for field, value in {"name": name, "email": "ann@example.com", "message": MESSAGE}.items():
        await page.fill(f"[name={field}]", value)
    await page.select_option("[name=category]", "maintenance")
    await page.set_input_files("[type=file]", photos)
    return page


async def reference_on(page):
    return await page.locator("#reference").get_attribute("data-id")


async def test_a_browser_gets_one_email_for_each_form_however_it_posts(site, pipeline, sandbox, tmp_path):
    intake, url = site
    async with chromium() as browser:
        await pipeline.start_worker()

        plain = await filled(browser, url, "No script", PHOTOS, java_script_enabled=False)
        await plain.dblclick("button")
        thanked = await reference_on(plain)
        await plain.screenshot(path=tmp_path / "thanks.png")

        scripted = await filled(browser, url, "Script", PHOTOS)
        await assert_accessible(scripted)
        twice = await scripted.evaluate(
            """() => Promise.all([1, 2].map(async () => {
                const form = document.forms[0], headers = {"X-Requested-With": "fetch"};
                const answer = await fetch(form.action, {method: "POST", body: new FormData(form), headers});
                return (await answer.json()).id;
            }))"""
        )

        with (tmp_path / "video.mp4").open("wb") as video:
            video.truncate(210_000_000)
        refused = await filled(browser, url, "Video", [tmp_path / "video.mp4"], java_script_enabled=False)
        await refused.click("button", timeout=240_000)  # it waits for the whole upload
        assert "200 MB" in await refused.get_by_role("alert").text_content()
        assert await refused.get_by_label("Message").input_value() == MESSAGE
        await refused.screenshot(path=tmp_path / "refused.png", full_page=True)
        await refused.set_input_files("[type=file]", PHOTOS)
        await refused.click("button")
        resent = await reference_on(refused)

    requests = {request.event.delivery_id: request for request in await asyncio.to_thread(intake.requests)}
    assert {thanked, *twice, resent} <= set(requests)
    for request in requests.values():
        assert request.content.fields[3].value == MESSAGE
        assert [file.size for file in request.content.files] == [300_000, 300_000]
    await pipeline.until(lambda: len(sandbox.emails) + len(pipeline.notices("Duplicate")) == len(requests))
    assert len(sandbox.emails) == 3


@pytest.fixture(scope="module")
def intake(tmp_path_factory, broker):
    with Intake(document_for(tmp_path_factory.mktemp("site"), broker)) as running:
        yield running


@pytest.fixture
def formspree():
    """The folder that the library is installed in."""
    folder = user_cache_path("waybill") / "tests" / FORMSPREE.replace("/", "-")
    if not (folder / "node_modules" / ".package-lock.json").exists():
        install = [
            program("npm"),
            "install",
            "--ignore-scripts",
            "--no-audit",
            "--fetch-retries=0",
            "--prefix",
        ]
        if subprocess.run([*install, folder, FORMSPREE], capture_output=True, timeout=120).returncode:
            missing(f"npm could not install {FORMSPREE}")
    return folder


def test_formsprees_client_reads_successes_and_errors(intake, formspree):
    script = """
        const {createClient} = require("@formspree/core"), options = {endpoint: process.argv[1]};
        const data = new FormData();
        data.append("message", "With a photo");
        data.append("photo", new Blob(["jpeg"]), "a.jpg");
        Promise.all([
            createClient().submitForm("contact", {message: "As JSON"}, options),
            createClient({project: "1"}).submitForm("contact", data, options),
            createClient().submitForm("gone", {message: "Hello"}, options),
            createClient().submitForm("contact", {message: "x".repeat(200001)}, options),
        ]).then(all => console.log(JSON.stringify(all.map(one => one.kind === "success" ? one.next
            : [...one.getFormErrors(), ...one.getFieldErrors("message")]))));
    """
    output = subprocess.check_output([program("node"), "-e", script, intake.url], cwd=formspree, timeout=60)
    as_json, with_photo, unknown, too_long = json.loads(output)
    contents = {request.event.delivery_id: request.content for request in intake.requests()}
    assert contents[as_json[-26:]].fields[0].value == "As JSON"
    assert contents[with_photo[-26:]].files[0].filename == "a.jpg"
    assert unknown[0]["code"] == "FORM_NOT_FOUND"
    assert "longer than" in too_long[0]["message"]


@pytest.fixture
def proxied(intake, tmp_path):
    """The shipped Caddyfile, on loopback, with a local certificate in place of a public one."""
    caddy, authority, (port,) = program("caddy"), trustme.CA(), free_ports(1)
    pem = tmp_path / "site.pem"
    authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(pem)
    shipped = (Path(__file__).parents[2] / "deploy" / "Caddyfile").read_text()
    local = "{\nadmin off\nauto_https off\ndefault_bind 127.0.0.1\n}\n"
    (tmp_path / "Caddyfile").write_text(local + shipped.replace("\t@public", f"tls {pem} {pem}\n@public", 1))
    environment = {"FORMS_SITE": f"https://127.0.0.1:{port}", "FORMS_UPSTREAM": f"127.0.0.1:{intake.port}"}
    authority.configure_trust(trust := ssl.create_default_context())

    def listening():
        assert process.poll() is None
        with suppress(OSError), socket.create_connection(("127.0.0.1", port)):
            return True

    with subprocess.Popen(
        [caddy, "run"], cwd=tmp_path, env=environment | {"HOME": os.fspath(tmp_path)}
    ) as process:
        try:
            wait_until(listening)
            yield lambda address: httpx.Client(
                base_url=environment["FORMS_SITE"],
                transport=httpx.HTTPTransport(verify=trust, local_address=address),
                timeout=30,
            )
        finally:
            process.kill()


def test_the_proxy_example_serves_forms_over_tls_and_limits_each_visitor(intake, proxied):
    intake.configure(intake={"trusted_proxies": ["127.0.0.1"], "rate_limit": 2})
    with proxied("127.0.0.2") as first, proxied("127.0.0.3") as second:
        post = partial(
            first.post, "/forms/contact", data={"message": "Behind the proxy"}, follow_redirects=True
        )
        thanks = post(files={"photo": bytes(5_000_000)}, headers=BROWSER)
        assert (thanks.url.scheme, "Your reference" in thanks.text) == ("https", True)
        refused = post(files={"video": bytes(210_000_000)}, headers=BROWSER, timeout=60)
        assert (refused.status_code, "Behind the proxy" in refused.text) == (413, True)
        assert post(headers={"x-forwarded-for": "192.0.2.1"}).status_code == 429
        assert second.post("/forms/contact", data={"message": "Another"}).status_code == 202
        assert {second.get(path).status_code for path in ("/readyz", "/emails/1")} == {404}
        assert "is not valid" in second.get("/ack/unknown").text
        assert second.get("/files/unknown").headers["content-type"] == "application/problem+json"
