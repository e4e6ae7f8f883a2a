"""What a case file says of channels, receipts and programs' emails, and of content that is held or has expired."""

import json
from io import BytesIO
from zipfile import ZipFile

import pytest

from tests.e2e.test_case_file import cases_in
from tests.e2e.test_content import days_pass, only, reassign
from tests.e2e.test_erasing import post, sent
from tests.e2e.test_send_api import EMAIL, intake_of
from tests.support.waiting import eventually
from waybill.admin.case_file.download import case_file
from waybill.admin.case_file.emails import LINK_LEFT_OUT
from waybill.admin.content_lookup import rows_of
from waybill.admin.deletion_checks import until_audit_is_current
from waybill.admin.operations.keep import keep
from waybill.admin.operations.pause import pause, resume
from waybill.admin.retention import delete_expired
from waybill.cli.wiring.admin import open_admin

pytestmark = pytest.mark.slow

TWILIO = {"kind": "twilio", "sender": "+15005550006", "account_sid": "AC1", "api_key": "hush-1"}


@pytest.fixture
async def context(pipeline, monkeypatch):
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")
    url, listen = pipeline.sandbox.url, {"listen": "127.0.0.1:0"}
    pipeline.configure(
        admin=listen,
        intake=listen | {"public_url": "https://forms.example.com"},
        forms={"contact": {"receipt": True}},
        senders={"app": {"api_key": "app-key", "queue": "app"}},
        providers={"pager": {"kind": "webhook", "url": f"{url}/hooks/hush"}, "sms": TWILIO | {"url": url}},
        queues={
            "app": {"owner": "shop"},
            "pager": {"owner": "on-call", "provider": "pager"},
            "phones": {"owner": "on-call", "provider": "sms", "to": ["+447700900123"]},
            "leasing": {"copy_to": ["pager", "phones"]},
            "maintenance": {"content_retention": "2190d"},
        },
    )
    async with open_admin(pipeline.writer.pinner) as admin:
        await pipeline.start_worker()
        yield admin.context


async def opened(context, delivery_id):
    """Its one case, and its page."""
    await until_audit_is_current(context)
    reply = await case_file(context, only(delivery_id), "auditor")
    with ZipFile(BytesIO(b"".join([piece async for piece in reply.body_iterator]))) as archive:
        assert not any(b"hush" in archive.read(name) for name in archive.namelist())
        (case,) = cases_in(archive)
        return case, archive.read("index.html").decode()


async def test_it_has_all_that_is_kept_of_every_kind_of_delivery(pipeline, context, monkeypatch):
    forwarded = await post(pipeline, "ann@example.org", category="leasing", message="The lift is stuck")
    expires = await post(pipeline, "bo@example.org", category="leasing")
    await sent(context, 8)
    case, _ = await opened(context, forwarded)
    emails = {email["queue"]: email for email in case["emails"]}
    hook = json.loads(emails["pager"]["text"])
    assert (hook["fields"]["message"], LINK_LEFT_OUT in str(hook)) == ("The lift is stuck", True)
    assert emails["phones"]["to"] == ["+447700900123"]
    assert emails["phones"]["text"].endswith(f"Acknowledge: {LINK_LEFT_OUT}")
    went = {email.delivery_id: email.json for email in pipeline.sandbox.emails}
    for part in ("to", "subject", "text"):
        assert emails["receipts"][part] == went[emails["receipts"]["delivery_id"]][part]

    await pause(context, "app", "ops", "so that it waits")
    async with intake_of(pipeline) as http:
        email_id = (await http.post("/emails", json=EMAIL | {"cc": ["cy@outside.example"]})).json()["id"]
    await eventually(lambda: rows_of(context, [email_id]), interval=0.2)
    case, page = await opened(context, email_id)
    assert (case["emails"], EMAIL["subject"] in page, "cy@outside.example" in page) == ([], True, True)
    await resume(context, "app", "ops")
    await sent(context, 9)
    (email,) = (await opened(context, email_id))[0]["emails"]
    assert [email[part] for part in ("to", "subject", "text")] == [EMAIL["to"], EMAIL["subject"], "Hi"]

    await reassign(context, forwarded, "maintenance")
    await sent(context, 10)
    days_pass(context, monkeypatch, 15)
    await delete_expired(context)
    assert "Its content has passed content_retention" in (await opened(context, expires))[1]
    await keep(context, only(forwarded), "lee", "a claim")
    case, page = await opened(context, forwarded)
    assert (case["content_missing"], "The lift is stuck" in page) == ("", True)
    assert "under a legal hold, placed by lee" in page
