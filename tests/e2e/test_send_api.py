"""The send API, through its real clients, two real intakes, a worker and the audit."""

import asyncio
from base64 import b64encode
from contextlib import AsyncExitStack, asynccontextmanager
from datetime import UTC, datetime, timedelta

import django
import httpx
import pytest
import resend
from anymail.backends.resend import EmailBackend
from anymail.message import AnymailMessage
from django.conf import settings as django_settings

from tests.support.smtp import SmtpServer
from waybill import AsyncPublisher, EmailError, Publisher
from waybill.cli.wiring.admin import open_admin
from waybill.cli.wiring.intake import open_intake
from waybill.ports import Place
from waybill.schemas import topics

EMAIL = {
    "from": "Shop <shop@example.com>",
    "to": ["ann@outside.example"],
    "subject": "I smell gas",
    "text": "Hi",
}
APP, BILLING = {"authorization": "Bearer app-key"}, {"authorization": "Bearer billing-key"}
SENDERS = {
    "app": {"api_key": "app-key", "queue": "app"},
    "billing": {"api_key": "billing-key", "queue": "emergency", "domains": ["example.com", "pay.example"]},
}


@pytest.fixture
def site(pipeline, monkeypatch):
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")
    listen = {"listen": "127.0.0.1:0"}
    pipeline.configure(senders=SENDERS, queues={"app": {"owner": "shop"}}, intake=listen, admin=listen)
    return pipeline


@asynccontextmanager
async def intake_of(site):
    async with open_intake(site.writer.pinner) as intake:
        url = f"http://127.0.0.1:{intake.port}"
        async with httpx.AsyncClient(base_url=url, headers=APP, trust_env=False, timeout=60) as http:
            while not (await http.get("/readyz")).is_success:
                await asyncio.sleep(0.05)
            yield http


async def answered(request):
    """As a program should: a 503 is tried again."""
    while (reply := await request()).status_code == 503:
        await asyncio.sleep(0.2)
    return reply


def post(http, key, email=EMAIL, path="/emails", **headers):
    return answered(lambda: http.post(path, json=email, headers={"idempotency-key": key, **headers}))


def fault(reply):
    assert reply.json().keys() == {"statusCode", "name", "message"}
    return reply.status_code, reply.json()["name"]


async def test_the_official_clients_work_with_only_their_base_url_changed(site, sandbox, monkeypatch, capfd):
    async with AsyncExitStack() as stack:
        admin = await stack.enter_async_context(open_admin(site.writer.pinner))
        site.configure(intake={"admin_url": f"http://127.0.0.1:{admin.port}"})
        http = await stack.enter_async_context(intake_of(site))
        url = str(http.base_url).rstrip("/")
        monkeypatch.setattr(resend, "api_url", url)
        monkeypatch.setattr(resend, "api_key", "app-key")
        full = EMAIL | {
            "cc": "Bo, Jr <bo@outside.example>",
            "bcc": ["cy@outside.example"],
            "reply_to": "help@example.com",
            "html": "<p>{{ reference }}</p>",
            "headers": {"X-Order": "7"},
            "tags": [{"name": "kind", "value": "order"}],
            "attachments": [{"filename": "a.txt", "content": list(b"invoice")}],
        }
        sent = (await asyncio.to_thread(resend.Emails.send, full))["id"]

        async def last_event(email_id):
            return (await answered(lambda: http.get(f"/emails/{email_id}"))).json()["last_event"]

        assert await last_event(sent) == "queued"
        later = (datetime.now(UTC) + timedelta(days=1)).isoformat()
        batch = [EMAIL | {"to": "nobody"}, EMAIL | {"scheduled_at": later}]
        answer = await asyncio.to_thread(resend.Batch.send, batch, {"batch_validation": "permissive"})
        [scheduled], [error] = answer["data"], answer["errors"]
        assert (await last_event(scheduled["id"]), error["index"]) == ("scheduled", 0)
        with pytest.raises(resend.exceptions.ValidationError, match="`to`"):
            await asyncio.to_thread(resend.Batch.send, batch)

        if not django_settings.configured:
            django_settings.configure(SECRET_KEY="test")
            django.setup()
        message = AnymailMessage("Olá", "Texto", "Loja São <shop@example.com>", ["di@outside.example"])
        message.attach("b.csv", "1,2", "text/csv")
        await asyncio.to_thread(EmailBackend(api_key="app-key", api_url=url).send_messages, [message])

        await site.start_worker()
        await site.finished(sent, message.anymail_status.message_id)
        emails = {each.delivery_id: each.json for each in sandbox.emails if each.delivery_id}
        first, second = emails.pop(sent), emails.pop(message.anymail_status.message_id)
        assert emails == {}
        same = ("from", "to", "bcc", "subject", "text", "html", "headers")
        assert {name: first[name] for name in same} == {name: full[name] for name in same}
        assert first["cc"] == ['"Bo, Jr" <bo@outside.example>'] and full["tags"][0] in first["tags"]
        assert first["attachments"][0]["content"] == b64encode(b"invoice").decode()
        assert (second["from"], second["attachments"][0]["filename"]) == (message.from_email, "b.csv")

        while await last_event(sent) != "sent":
            await asyncio.sleep(0.2)
        found = await asyncio.to_thread(resend.Emails.get, sent)
        assert (found["id"], found["to"], found["html"]) == (sent, EMAIL["to"], full["html"])
        form = await site.submit()
        for headers, email_id in ((BILLING, sent), (APP, form), (APP, "0" * 26), (APP, "x")):
            reply = await answered(lambda h=headers, i=email_id: http.get(f"/emails/{i}", headers=h))
            assert fault(reply) == (404, "not_found")
        direct = await http.get(f"http://127.0.0.1:{admin.port}/emails/{sent}")
        assert direct.status_code == 403
        story = await admin.context.audit.why(sent)
    assert (story["queue"], story["rule"]) == ("app", "sender:app")
    assert "outside.example" not in repr((site.events, story, capfd.readouterr()))


async def test_a_key_holds_across_intakes_restarts_and_the_library_and_only_for_its_sender(site, sandbox):
    async with intake_of(site) as one, intake_of(site) as two:
        bodies = [EMAIL | {"text": f"body {number % 3}"} for number in range(12)]
        raced = await asyncio.gather(
            *(post((one, two)[n % 2], "race", body) for n, body in enumerate(bodies))
        )
        won = [
            (body["text"], reply.json()["id"])
            for body, reply in zip(bodies, raced, strict=True)
            if reply.is_success
        ]
        assert (len(won), len(set(won))) == (4, 1)
        assert {fault(reply) for reply in raced if reply.is_error} == {(409, "idempotency_conflict")}
        pair = [EMAIL, EMAIL | {"subject": "Two"}]
        first, batch = await post(one, "k"), await post(one, "b", pair, "/emails/batch")
        other = await post(two, "k", **BILLING)
        unkeyed = [(await one.post("/emails", json=EMAIL)).json()["id"] for _ in range(2)]
    await site.start_worker()
    ids = [
        won[0][1],
        first.json()["id"],
        other.json()["id"],
        *unkeyed,
        *(e["id"] for e in batch.json()["data"]),
    ]
    await site.finished(*ids)
    async with intake_of(site) as restarted:
        again = await post(restarted, "k"), await post(restarted, "b", pair, "/emails/batch")
        assert [(each.json(), each.headers["idempotent-replayed"]) for each in again] == [
            (first.json(), "true"),
            (batch.json(), "true"),
        ]
        assert fault(await post(restarted, "k", EMAIL | {"text": "Else"})) == (409, "idempotency_conflict")
        assert fault(await post(restarted, "k", [EMAIL], "/emails/batch")) == (409, "idempotency_conflict")
        fresh = await post(restarted, "fresh", EMAIL, **BILLING)
        assert "idempotent-replayed" not in fresh.headers

    def from_a_program():
        with Publisher(site.writer.pinner) as publisher:
            with pytest.raises(EmailError) as refused:
                publisher.send("app", EMAIL | {"text": "Else"}, key="k")
            assert refused.value.status == 409
            return publisher.send_batch("app", pair, key="own")

    receipts = await asyncio.to_thread(from_a_program)
    async with AsyncPublisher(site.writer.pinner) as publisher:
        assert await publisher.send_batch("app", pair, key="own") == receipts
    ids += [fresh.json()["id"], *(receipt.id for receipt in receipts)]
    await site.finished(*ids, *await site.submit_many(20))  # by then each shard has met the repeats
    assert sorted(each.delivery_id for each in sandbox.emails if each.json["to"] == EMAIL["to"]) == sorted(
        ids
    )
    assert site.notices("Duplicate") == site.notices("DeadlineSet") == []


async def test_bad_input_gets_the_contract_s_error_and_nothing_is_stored(site):
    file = {"filename": "a", "content": "YQ=="}
    invalid = (422, "validation_error")
    emails = [
        ({"from": "shop@evil.example"}, (403, "validation_error")),
        ({"from": "shop@example.com.evil.example"}, (403, "validation_error")),
        ({"from": '"a@example.com" <shop@pay.example>'}, (403, "validation_error")),
        ({"to": []}, (422, "missing_required_field")),
        ({"to": "a@example.com, b@example.com"}, invalid),
        ({"to": "é@example.com"}, invalid),
        ({"to": ["a@example.com"] * 51}, invalid),
        ({"cc": "Ann\r\nBcc: x@example.com <a@example.com>"}, invalid),
        ({"subject": "Hi\nBcc: x@example.com"}, invalid),
        ({"subject": "Hi\u2028there"}, invalid),
        ({"headers": {"X-A": "1\r\nBcc: x@example.com"}}, invalid),
        ({"headers": {"FROM": "boss@evil.example"}}, invalid),
        ({"text": "a\0b"}, invalid),
        ({"html": "é" * 160_000, "attachments": [file]}, invalid),
        ({"scheduled_at": "2999-01-01T00:00:00Z"}, invalid),
        ({"scheduled_at": "in 1 min"}, invalid),
        ({"attachments": [{"filename": "a", "path": "http://127.0.0.1/a"}]}, (422, "invalid_attachment")),
        ({"attachments": [file] * 21}, (422, "invalid_attachment")),
        ({"attachments": [file | {"content": "AAAA" * 30_000}]}, (422, "invalid_attachment")),
    ]
    requests = [
        ({"headers": {"authorization": ""}}, (401, "missing_api_key")),
        ({"headers": {"authorization": "Bearer app-ke"}}, (401, "invalid_api_key")),
        ({"headers": {"idempotency-key": "k" * 257}}, (400, "invalid_idempotency_key")),
        ({"headers": {"idempotency-key": "é".encode()}}, (400, "invalid_idempotency_key")),
        ({"content": b"{"}, (400, "validation_error")),
        ({"content": b'{"text": "\\ud800"}'}, (400, "validation_error")),
        ({"content": b"[" * 100_000}, (400, "validation_error")),
        ({"content": bytes(42_000_000)}, (413, "validation_error")),
        ({"method": "GET"}, (405, "method_not_allowed")),
        ({"url": "/emails/1/cancel"}, (404, "not_found")),
        ({"url": "/emails/batch", "json": [EMAIL] * 101}, invalid),
        ({"url": "/emails/batch", "json": [EMAIL, {}]}, (422, "missing_required_field")),
    ]
    keyed = [
        ({"json": EMAIL | changes, "headers": {"idempotency-key": "k"}}, each) for changes, each in emails
    ]
    site.configure(providers={"main": {"max_email_size": "100kB"}})
    async with intake_of(site) as http:
        for request, expected in keyed + requests:
            reply = await http.request(**{"method": "POST", "url": "/emails", "json": EMAIL} | request)
            assert fault(reply) == expected, str(request)[:200]
            assert ("sender's `domains`" in reply.text) == (reply.status_code == 403)
        await site.writer.open()
        bounds = await site.log.bounds([Place(topics.REQUESTS, shard) for shard in range(site.log.shards)])
        assert {each.end for each in bounds.values()} == {0}
        assert not (site.settings.data_dir / "files").exists()
        assert (await post(http, "k")).is_success
    site.document["senders"] = {}
    site.configure(queues={"app": {"to": "shop@example.com"}})
    async with intake_of(site) as http:
        assert (await http.post("/emails", json=EMAIL)).status_code == 404


async def test_over_smtp_a_program_s_email_keeps_its_names_its_blind_copy_and_its_inline_picture(site):
    picture = {"filename": "logo.png", "content": b"\x89PNG", "content_id": "logo"}
    email = EMAIL | {
        "to": "Zoë O'Neil <zoe@bücher.example>",
        "bcc": "cy@outside.example",
        "attachments": [picture],
    }
    with SmtpServer() as server:
        site.configure(providers={"main": {"kind": "smtp", "url": server.url}})
        await site.start_worker()
        async with AsyncPublisher(site.writer.pinner) as publisher:
            await site.finished((await publisher.send("app", email | {"html": '<img src="cid:logo">'})).id)
    [received] = server.emails
    assert received.recipients == ["zoe@xn--bcher-kva.example", "cy@outside.example"]
    assert received.message["to"].addresses[0].display_name == "Zoë O'Neil" and "bcc" not in received.message
    assert [part["content-id"] for part in received.message.walk() if part.get_filename()] == ["<logo>"]
