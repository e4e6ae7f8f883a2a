import asyncio
import json
from datetime import UTC, datetime, timedelta

import pytest
from aiohttp import web
from aiohttp.test_utils import RawTestServer
from standardwebhooks.webhooks import Webhook

from tests.support.providers import email, opened, send, settings_for
from tests.support.sandbox import SandboxServer
from waybill.domain.control import ControlState, SigningKey
from waybill.domain.events import Feedback
from waybill.domain.feedback import NoWebhookSecretError, UnreadableWebhookError, UnverifiedWebhookError
from waybill.producers.feedback import read_feedback, suppressions, without_outside_addresses

SECRET = "whsec_" + "c2VjcmV0" * 4
SETTINGS = settings_for("resend", "http://127.0.0.1", webhook_secret=SECRET)


def report(kind="email.bounced", **data):
    usual = {
        "email_id": "e1",
        "to": ["Repairs <staff@example.com>"],
        "subject": "Ann's tap",
        "bounce": {"message": "Ann's mail came back."},
        "tags": {"delivery_id": "d1"},
    }
    return json.dumps({"type": kind, "created_at": "2027-01-01T00:00:00.126Z", "data": usual | data}).encode()


def signed(body, secret=SECRET, age_s=0):
    at = datetime.now(UTC) - timedelta(seconds=age_s)
    signature = Webhook(secret).sign("msg_1", at, body)
    return {"Svix-Id": "msg_1", "Svix-Timestamp": str(int(at.timestamp())), "Svix-Signature": signature}


def read(body, headers=None):
    return read_feedback("main", SETTINGS, signed(body) if headers is None else headers, body)


async def test_the_sandboxs_webhooks_become_events_and_a_repeat_is_the_same_event():
    words = ["delayed", "delivered", "bounced", "complained", "suppressed", "failed"]
    events = []

    async def receive(request):
        events.extend(read(await request.read(), request.headers))
        return web.Response()

    with SandboxServer(profile="resend") as sandbox:
        async with RawTestServer(receive) as endpoint, opened("resend", sandbox.url) as provider:
            url = str(endpoint.make_url("/"))
            sandbox.configure_webhooks(url=url, secret=SECRET, automatic=False, repeat=2, shuffle=True)
            (verdict,) = (await send(provider, email("d7"))).verdicts
            await asyncio.to_thread(sandbox.feedback, "d7", "sent", *words)

    assert len(events) == 12
    assert [event.feedback for event in sorted(set(events), key=lambda event: event.at)] == words
    assert {(e.delivery_id, e.provider_message_id) for e in events} == {("d7", verdict.message_id)}


@pytest.mark.parametrize("tags", [{"delivery_id": "d1"}, [{"name": "delivery_id", "value": "d1"}]])
def test_the_event_holds_no_content(tags):
    assert read(report(tags=tags)) == [
        Feedback(
            delivery_id="d1",
            ref="msg_1",
            at=1_798_761_600_126,
            provider="main",
            provider_message_id="e1",
            feedback="bounced",
            recipients=("staff@example.com",),
        )
    ]


@pytest.mark.parametrize(
    "body",
    [
        report("email.opened"),
        b'{"type": "domain.updated", "data": 7}',
        report(tags=None),
        report(tags={"campaign": "spring"}),
        report(tags={"delivery_id": "Ann <ann@example.org>"}),
    ],
)
def test_other_events_and_other_programs_mail_give_nothing(body):
    assert read(body) == []


@pytest.mark.parametrize(
    ("headers", "cause"),
    [
        (dict, "unsigned"),
        (lambda: signed(report(), age_s=400), "stale"),
        (lambda: signed(report(), age_s=-400), "ahead"),
        (lambda: signed(report(), secret="whsec_b3RoZXIh"), "wrongly signed"),
        (lambda: signed(report("email.delivered")), "wrongly signed"),
        (lambda: signed(report()) | {"Svix-Id": "msg_2"}, "wrongly signed"),
        (lambda: signed(report()) | {"Svix-Timestamp": "nan"}, "wrongly signed"),
        (lambda: signed(report()) | {"Svix-Signature": "\udcff"}, "wrongly signed"),
    ],
)
def test_a_webhook_that_cannot_be_trusted_is_refused_with_its_cause(headers, cause):
    with pytest.raises(UnverifiedWebhookError, match=cause):
        read(report(), headers())


def test_only_a_lasting_bounce_of_one_outside_address_suppresses_it_and_the_audit_never_has_it():
    state, staff = ControlState(), {"staff@example.com"}
    state.signing_keys["a"] = SigningKey("a", b"k" * 32)
    outside = read(report(to=["ann@example.org"]))
    assert [entry.reason for entry in suppressions(outside, state, staff)] == ["bounced"]
    assert "ann@" not in repr(without_outside_addresses(outside, staff))
    assert without_outside_addresses(read(report()), staff) == read(report())
    for other in (
        report(),
        report(to=["ann@example.org", "bo@example.org"]),
        report(to=["ann@example.org"], bounce={"type": "Transient"}),
        report("email.delivered", to=["ann@example.org"]),
    ):
        assert suppressions(read(other), state, staff) == []


def test_either_signature_passes_while_a_secret_is_rotated():
    headers = signed(report())
    assert read(report(), headers | {"Svix-Signature": f"v1,b2xk {headers['Svix-Signature']}"})


def test_without_a_secret_every_webhook_is_refused():
    with pytest.raises(NoWebhookSecretError, match=r"providers\.main\.webhook_secret"):
        read_feedback("main", settings_for("resend", "http://127.0.0.1"), signed(report()), report())


@pytest.mark.parametrize(
    "body", [b"", b"\xff", b'{"x":' + b"[" * 99_999, report(to=7), report(subject="Ann" * 399_999)], ids=len
)
def test_an_unreadable_webhook_is_refused_without_quoting_it(body):
    with pytest.raises(UnreadableWebhookError) as raised:
        read(body)
    assert "Ann" not in str(raised.value)
