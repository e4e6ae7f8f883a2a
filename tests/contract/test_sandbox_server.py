"""The sandbox over real sockets: faults on the wire, control routes, the inbox, and Resend's SDK."""

import base64
import html
import re

import httpx
import pytest
import resend

from tests.support.sandbox import SandboxServer, an_email
from waybill.errors import WaybillError
from waybill.sandbox import Account, Fault
from waybill.sandbox.server import serve

KEY = {"Idempotency-Key": "k"}


@pytest.fixture
def sandbox():
    with SandboxServer() as server:
        yield server


@pytest.fixture
def client(sandbox):
    with httpx.Client(base_url=sandbox.url, trust_env=False, verify=False, timeout=20) as client:
        yield client


def send(client, **options):
    return client.post("/emails", json=an_email(), headers=KEY, **options)


@pytest.mark.parametrize(
    ("fault", "accepted"), [(Fault("drop"), 0), (Fault("drop", accept=True), 1), (Fault("truncate"), 1)]
)
def test_a_broken_connection_may_hide_an_acceptance(sandbox, client, fault, accepted):
    sandbox.script(fault)
    with pytest.raises(httpx.TransportError):
        send(client)
    assert len(sandbox.emails) == accepted
    assert send(client).json() == {"id": sandbox.emails[0].id}
    assert sandbox.deliveries == {"d1": 1}


@pytest.mark.parametrize(
    ("fault", "status", "start", "accepted"),
    [
        (Fault(status=500, accept=True), 500, b'{"statusCode":500', 1),
        (Fault(status=503, body=""), 503, b"", 0),
        (Fault("html"), 502, b"<!DOCTYPE html>", 0),
        (Fault("redirect"), 307, b"", 0),
        (Fault("miscount"), 200, b"{}", 1),
        (Fault("unreadable"), 200, b"\xff\xfe{not json", 1),
        (Fault("drip", seconds=0.001), 200, b'{"id":', 1),
    ],
)
def test_a_spoiled_reply_is_not_what_the_key_remembers(sandbox, client, fault, status, start, accepted):
    sandbox.script(fault)
    reply = send(client)
    assert (reply.status_code, reply.content[: len(start) or None]) == (status, start)
    assert len(sandbox.emails) == accepted
    assert send(client).json() == {"id": sandbox.emails[0].id}


def test_a_huge_reply_has_the_size_asked_for(sandbox, client):
    sandbox.script(Fault("huge", size=1_000_000))
    assert len(send(client).content) == 1_000_000


@pytest.mark.parametrize("fault", [Fault("hang"), Fault("drip", seconds=600)])
def test_a_reply_that_never_ends_times_the_client_out(sandbox, client, fault):
    sandbox.script(fault)
    with pytest.raises(httpx.ReadTimeout):
        send(client, timeout=httpx.Timeout(20, read=0.2))


def test_a_slow_request_outlives_its_client_and_a_restart(sandbox, client):
    sandbox.script(Fault("delay", seconds=600))
    with pytest.raises(httpx.ReadTimeout):
        send(client, timeout=httpx.Timeout(20, read=0.5))
    assert send(client).status_code == 409
    sandbox.stop()
    with pytest.raises(httpx.TransportError):
        send(client)
    sandbox.start()
    assert send(client).headers["idempotent-replayed"] == "true"
    assert sandbox.deliveries == {"d1": 1}


async def test_a_port_in_use_is_explained(sandbox):
    with pytest.raises(WaybillError, match=f"{sandbox.port}: the port is in use"):
        async with serve(Account(), port=sandbox.port):
            pass


def test_the_control_routes_script_configure_read_and_reset(client):
    client.put("/_sandbox/faults", json=[{"status": 429, "retry_after": "soon"}]).raise_for_status()
    settings = client.patch(
        "/_sandbox/account", json={"rate": 70, "api_key": "hush", "hook_secret": "whsec_hush"}
    )
    assert "hush" not in settings.text
    client.headers["authorization"] = "Bearer hush"
    assert send(client).headers["retry-after"] == "soon"
    assert send(client).headers["ratelimit-limit"] == "70"
    assert [r["status"] for r in client.get("/_sandbox/requests").json()] == [429, 200]
    assert [e["email"] for e in client.get("/_sandbox/emails?delivery_id=d1").json()] == [an_email()]
    assert client.get("/_sandbox/emails?delivery_id=other").json() == []
    assert client.get("/_sandbox/deliveries").json() == {"d1": 1}
    assert client.get("/_sandbox/counts").json()["statuses"] == {"429": 1, "200": 1}
    assert client.post("/_sandbox/reset").json()["emails"] == 0


@pytest.mark.parametrize(
    ("method", "path", "body", "status", "cause"),
    [
        ("PUT", "faults", '[{"kind": "explode"}]', 400, "explode"),
        ("PUT", "faults", '[{"date_form": "imf"}]', 400, "retry_after"),
        ("PUT", "faults", "[", 400, "truncated"),
        ("PATCH", "account", '{"rate": "fast"}', 400, "rate"),
        ("PATCH", "webhooks", '{"url": "http://127.0.0.1/"}', 400, "secret"),
        ("GET", "emails?limit=many", "", 400, "limit"),
        ("POST", "feedback", '{"email": "x", "events": ["bounced"]}', 400, "webhook URL"),
        ("GET", "nothing", "", 404, "Not Found"),
    ],
)
def test_a_bad_control_request_names_its_cause_and_changes_nothing(client, method, path, body, status, cause):
    client.post("/_sandbox/faults", json=[{"status": 503}])
    reply = client.request(method, f"/_sandbox/{path}", content=body)
    assert reply.status_code == status
    assert cause in reply.json()["message"]
    assert client.get("/_sandbox/faults").json() == [{"status": 503}]


def test_a_web_page_cannot_use_the_control_routes(sandbox, client):
    send(client)
    assert client.post("/_sandbox/reset", headers={"origin": "https://example.com"}).status_code == 403
    assert len(sandbox.emails) == 1


def test_looking_at_the_sandbox_is_not_a_provider_request(sandbox, client):
    for path in ("/", "/inbox/requests", "/healthz", "/favicon.ico", "/_sandbox/counts"):
        assert client.get(path).is_success
    assert sandbox.requests == []


def test_the_inbox_keeps_markup_as_text_and_html_in_a_sandboxed_frame(client):
    markup = '"><marquee>hi</marquee>'
    file = {"filename": markup, "content": base64.b64encode(b"\x00photo").decode()}
    email = an_email(subject=markup, text=markup, html=markup, attachments=[file], headers={"X-A": markup})
    sent = client.post("/emails", json=email, headers={b"Idempotency-Key": markup.encode() + b"\xff"}).json()
    for path in ("/", f"/inbox/{sent['id']}", "/inbox/requests", f"/?q={markup}"):
        page = client.get(path)
        assert "<marquee" not in page.text
        assert markup in html.unescape(page.text)
        assert "default-src 'none'" in page.headers["content-security-policy"]
    assert (
        html.unescape(re.search(r'<iframe sandbox [^>]*srcdoc="([^"]*)"', client.get("/").text)[1]) == markup
    )
    assert client.get(f"/inbox/{sent['id']}/attachments/0").content == b"\x00photo"
    assert client.get(f"/inbox/{sent['id']}/attachments/1").status_code == 404
    assert client.get("/_sandbox/requests").is_success
    assert "No email matches" in client.get("/?q=boiler").text


@pytest.fixture
def sdk(sandbox, monkeypatch):
    sandbox.configure(profile="resend", api_key="re_test", verified_domains=["example.com"])
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setattr(resend, "api_url", sandbox.url)
    monkeypatch.setattr(resend, "api_key", "re_test")
    return resend


def test_resends_sdk_sends_replays_and_batches(sandbox, sdk):
    email = an_email("a", attachments=[{"filename": "a.txt", "content": list(b"hi")}])
    ids = [sdk.Emails.send(email, {"idempotency_key": "k"})["id"] for _ in range(2)]
    batch = sdk.Batch.send([an_email("b", to="bad"), an_email("c")], {"batch_validation": "permissive"})
    assert [error["index"] for error in batch["errors"]] == [0]
    assert ids == [sandbox.emails[0].id] * 2
    assert batch["data"] == [{"id": sandbox.emails[1].id}]
    assert sandbox.deliveries == {"a": 1, "c": 1}
    assert [domain["name"] for domain in sdk.Domains.list()["data"]] == ["example.com"]


@pytest.mark.parametrize(
    ("settings", "fields", "error"),
    [
        ({"api_key": "other"}, {}, "ValidationError"),
        ({"verified_domains": []}, {}, "ValidationError"),
        ({"daily_quota": 0}, {}, "RateLimitError"),
        ({"rate": 1, "other_traffic": 1}, {}, "RateLimitError"),
        ({}, {"from": None}, "MissingRequiredFieldsError"),
    ],
)
def test_resends_sdk_recognises_the_refusals(sandbox, sdk, settings, fields, error):
    sandbox.configure(**settings)
    with pytest.raises(getattr(sdk.exceptions, error)):
        sdk.Emails.send(an_email(**fields))
