"""A tenant's emergency, from a folder that `init` made to a real Postfix, on real processes."""

import random
import re
from concurrent.futures import ThreadPoolExecutor
from threading import Event

import httpx

from tests.support.postfix import postfix
from tests.support.site import Site
from tests.support.smtp import SmtpServer
from tests.support.waiting import wait_until

WORDS = "water coming through the ceiling light"
PHOTOS = {f"IMG_{n}.jpg": random.Random(n).randbytes(4_000_000) for n in (1, 2)}
MOST_JUNK = 3_000


def flood(site, answers, stop):
    """From the tenant's own address, as behind a proxy."""
    with httpx.Client(trust_env=False, timeout=60) as bot:
        while len(answers) < MOST_JUNK and not stop.wait(0.01):
            junk = {"category": "emergency", "message": f"Cheap watches {len(answers)}", "_gotcha": "bot"}
            answers.append(bot.post(f"{site.intake}/forms/contact", data=junk).status_code)


def report(site, sink, address):
    """Gives the delivery's id, and what reached staff."""
    files = [("photos", (name, data, "image/jpeg")) for name, data in PHOTOS.items()]
    files.append(("photos", ("invoice.exe", b"MZ")))
    delivery_id = site.post(WORDS, category="repair", files=files, email=address)
    return delivery_id, wait_until(
        lambda: [each for each in sink.emails if delivery_id.encode() in each.raw[:4000]]
    )


def links(message, part):
    return re.findall(r"http://[\w.:]+/files/[\w-]+", message.get_body(part).get_content())


def test_a_leak_with_two_photos_reaches_on_call_through_postfix_while_a_bot_floods(tmp_path, kafka_settings):
    answers, stop = [], Event()
    settings = {"PROVIDERS__MAIN__KIND": "smtp", "INTAKE__RATE_LIMIT": "60"}
    with (
        SmtpServer() as sink,
        postfix(sink.port) as url,
        Site(tmp_path / "site", url, kafka_settings, **settings) as site,
        ThreadPoolExecutor(1) as pool,
    ):
        site.environment["WAYBILL_INTAKE__PUBLIC_URL"] = site.intake
        site.up()
        flooding = pool.submit(flood, site, answers, stop)
        try:
            wait_until(lambda: len(answers) > 100 or flooding.done())
            delivery_id, (received,) = report(site, sink, "ann@example.org")
            assert not flooding.done()
        finally:
            stop.set()
        flooding.result()

        message = received.message
        assert "on-call@example.com" in received.recipients
        assert message["subject"].startswith("[EMERGENCY]")
        text = message.get_body("plain").get_content()
        assert WORDS in text and "invoice.exe" in text.partition("withheld")[2]
        attached = [each.get_content() for each in message.iter_attachments()]
        assert links(message, "plain") == links(message, "html") != []
        assert attached + [site.http.get(link).content for link in links(message, "plain")] == [
            *PHOTOS.values()
        ]
        assert site.story(delivery_id, state="sent")["queue"] == "emergency"
        assert len(sink.emails) < 30

        # Another tenant's form keeps the same photos in the store.
        _, (other,) = report(site, sink, "bob@example.org")
        site.run("erase", "--email", "ann@example.org", "--reason", "She asked")
        assert {site.http.get(link).status_code for link in links(message, "plain")} == {410}
        assert {site.http.get(link).status_code for link in links(other.message, "plain")} == {200}
