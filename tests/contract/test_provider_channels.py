"""Webhooks and SMS: what each service gets, read against its own specification or SDK."""

import json
import re
from urllib.parse import parse_qsl, urlencode

import jsonschema
import pytest
from pydantic import ValidationError
from standardwebhooks.webhooks import Webhook
from twilio.http import HttpClient
from twilio.http.response import Response
from twilio.request_validator import RequestValidator
from twilio.rest import Client

from tests.support.providers import Recorder, notice, opened, send, settings_for
from tests.support.sandbox import SandboxServer
from waybill.adapters.providers import body_as_sent, open_provider
from waybill.config.load import load_settings, settings_revision
from waybill.domain.events import Reason
from waybill.domain.feedback import UnverifiedWebhookError
from waybill.domain.replies import Processed
from waybill.producers.feedback import read_feedback
from waybill.sandbox import Fault
from waybill.starter import write_starter

SECRET = "whsec_" + "c2VjcmV0" * 4
ACK = "https://forms.example.com/ack/token_1"
HOSTILE = (
    '"} <!channel> <@U123> @here <at>Boss</at> <https://evil.example/x|pay> [pay](https://evil.example) '
    "www.evil.example {{DATE(2027-01-01T00:00:00Z)}} \u202e*now*"
)
ALL_HOSTILE = notice(subject=HOSTILE[:150], fields={HOSTILE: HOSTILE, "unit": "4B"}, ack_url=ACK)
SID = "AC" + "0" * 32
FEEDBACK_URL = "https://forms.example.com/webhooks/sms"
# What PagerDuty's OpenAPI file for Events API v2 requires of a trigger, and its limit on a summary.
PAGERDUTY_EVENT = {
    "required": ["routing_key", "event_action", "payload"],
    "properties": {
        "event_action": {"const": "trigger"},
        "links": {"type": "array", "items": {"required": ["href"]}},
        "payload": {
            "required": ["summary", "severity", "source"],
            "properties": {
                "summary": {"type": "string", "minLength": 1, "maxLength": 1024},
                "severity": {"enum": ["critical", "warning", "error", "info"]},
                "custom_details": {"type": "object"},
            },
        },
    },
}


async def posted(url, delivery=ALL_HOSTILE, **settings):
    recorder = Recorder()
    await send(open_provider(settings_for("webhook", url, **settings), recorder), delivery)
    return recorder.requests[0]


def texts_in(value):
    if isinstance(value, dict):
        value = list(value.values())
    return [text for each in value for text in texts_in(each)] if isinstance(value, list) else [str(value)]


async def test_a_repairs_system_gets_the_fields_as_typed_under_a_standard_signature():
    request = await posted("https://repairs.example.com/in/?site=7", webhook_secret=SECRET)
    body = Webhook(SECRET).verify(request.body, request.headers)
    assert (request.path, request.headers["webhook-id"]) == ("/in/?site=7", "d1")
    assert (body["id"], body["queue"], body["ack_url"]) == ("d1", "sample", ACK)
    assert body["fields"] == {HOSTILE: HOSTILE, "unit": "4B"}


async def test_every_try_of_a_delivery_has_the_same_webhook_id_so_a_receiver_takes_it_once():
    with SandboxServer(hook_secret=SECRET) as sandbox:
        async with opened("webhook", f"{sandbox.url}/hooks/pager", webhook_secret=SECRET) as provider:
            sandbox.script(Fault(status=500, accept=True))
            assert (await send(provider, key="d1")).in_doubt and provider.traits.key_memory_ms
            assert isinstance(await send(provider, key="d1-g1"), Processed)
    assert sandbox.deliveries == {"d1": 1}


@pytest.mark.parametrize(
    "url",
    [
        "https://hooks.slack.com/services/T0/B0/x",
        "https://a.environment.api.powerplatform.com:443/powerautomate/invoke?sig=x",
        "https://events.pagerduty.com/v2/enqueue",
    ],
)
async def test_a_visitors_text_holds_no_mention_or_link_in_a_chat_or_a_page(url):
    texts = texts_in(json.loads((await posted(url, api_key="key-1")).body))
    shown = " ".join(text for text in texts if "adaptivecards.io" not in text)
    assert "unit: 4B" in shown and "evil[.]example" in shown and ACK in shown
    assert not re.search(
        r"<[!@]|@here|<at>|evil\.example|\]\(|\{\{|\u202e|://(?!forms\.example\.com/ack/)", shown
    )


async def test_slack_gets_markup_only_for_waybills_own_link_and_no_block_over_its_limit():
    long = notice(fields={"message": "<&>" * 9_000}, ack_url=ACK)
    body = json.loads((await posted("https://hooks.slack.com/services/T0/B0/x", long)).body)
    *visitors, ours = [block["text"] for block in body["blocks"]]
    assert all(each["type"] == "plain_text" and 0 < len(each["text"]) <= 3_000 for each in visitors)
    assert "<" not in visitors[1]["text"] and body["mrkdwn"] is body["unfurl_links"] is False
    assert ours["text"] == f"<{ACK}|Acknowledge this report>"


async def test_teams_gets_an_adaptive_card_with_no_markdown_element_and_under_28_kb():
    long = notice(fields={f"q{n}": "💧" * 2_000 for n in range(100)}, ack_url="")
    request = await posted("https://prod-1.westeurope.logic.azure.com/workflows/x?sig=y", long)
    (attachment,) = json.loads(request.body)["attachments"]
    assert attachment["contentType"] == "application/vnd.microsoft.card.adaptive"
    assert {run["type"] for block in attachment["content"]["body"] for run in block["inlines"]} == {"TextRun"}
    assert attachment["content"]["actions"] == [] and len(request.body) < 28_000


async def test_pagerduty_gets_a_trigger_whose_key_is_never_frozen():
    request = await posted("", template="pagerduty", api_key="key-1")
    event = json.loads(request.body)
    jsonschema.validate(event, PAGERDUTY_EVENT)
    assert (request.path, event["routing_key"], event["dedup_key"]) == ("/v2/enqueue", "key-1", "d1")
    settings = settings_for("webhook", "", template="pagerduty", api_key="key-1")
    assert b"key-1" not in open_provider(settings, Recorder()).freeze([notice()])


async def test_a_sites_own_body_is_json_whatever_is_typed_and_fails_one_form_alone():
    body = '{"flat": {{ fields.unit }}, "words": {{ fields }}, "each": {{ 12 // fields.message|length }}}'
    url, fields = "https://repairs.example.com/", {"message": '"\\</script>', "unit": "4B"}
    request = await posted(url, notice(fields=fields), body=body)
    assert json.loads(request.body) == {"flat": "4B", "words": fields, "each": 1}

    provider = open_provider(settings_for("webhook", url, body=body), recorder := Recorder())
    outcome = await send(provider, notice(fields={"message": ""}))
    assert (outcome.reason, outcome.ours, recorder.requests) == (Reason.REJECTED, True, [])


@pytest.mark.parametrize(
    ("kind", "url", "more", "cause"),
    [
        ("webhook", "", {}, "needs a url"),
        ("webhook", "http://repairs.test/hush", {}, "unencrypted"),
        ("webhook", "https://me:hush@repairs.test/", {}, "no login"),
        ("webhook", "https://events.pagerduty.com/v2/enqueue", {}, "integration key"),
        ("webhook", "https://repairs.test/hush", {"body": '{"a": "{{ title }}"}'}, "no quotes"),
        ("webhook", "https://repairs.test/hush", {"body": "{{ titel }}"}, "undefined"),
        ("webhook", "https://repairs.test/hush", {"webhook_secret": "whsec_hush1"}, "copy it again"),
        ("twilio", "", {"sender": "forms@example.com"}, r"like \+44"),
        ("twilio", "", {"account_sid": "hush"}, "starts with AC"),
    ],
)
def test_bad_settings_name_the_cause_and_no_secret(kind, url, more, cause):
    with pytest.raises(ValidationError, match=cause) as raised:
        settings_for(kind, url, **more)
    assert "hush" not in str(raised.value)


def site_with_a_pager(folder, monkeypatch):
    write_starter(folder)
    monkeypatch.setenv("WAYBILL_PROVIDERS__CHAT__KIND", "webhook")
    monkeypatch.setenv("WAYBILL_PROVIDERS__CHAT__URL", "http://127.0.0.1:1/services/hush?sig=hush")
    monkeypatch.setenv("WAYBILL_PROVIDERS__CHAT__TEMPLATE", "slack")
    return load_settings(folder / "waybill.toml")


def test_the_secret_part_of_a_webhooks_url_is_never_published(tmp_path, monkeypatch):
    settings = site_with_a_pager(tmp_path, monkeypatch)
    chat, document = settings.providers["chat"], settings_revision(settings).document
    assert '"slack"' in document
    assert "hush" not in f"{document} {chat!r} {chat.address} {open_provider(chat, Recorder()).traits}"


def test_a_webhook_on_loopback_leaves_a_site_a_trial_and_one_elsewhere_makes_it_live(tmp_path, monkeypatch):
    assert not site_with_a_pager(tmp_path, monkeypatch).is_live
    monkeypatch.setenv("WAYBILL_PROVIDERS__CHAT__URL", "https://hooks.slack.com/services/x")
    assert load_settings(tmp_path / "waybill.toml").providers["chat"].is_live


def test_neither_alerts_nor_a_redirected_site_use_a_webhook(tmp_path, monkeypatch):
    monkeypatch.setenv("WAYBILL_REDIRECT_ALL_TO", "staging@example.com")
    settings = site_with_a_pager(tmp_path, monkeypatch)
    assert list(settings.reachable_providers) == list(settings.email_providers) == ["main"]


class SdkRecorder(HttpClient):
    def __init__(self):
        super().__init__(None, is_async=False)

    def request(self, method, url, data=None, headers=None, auth=None, **_):
        self.seen = method, url, data, headers["Content-Type"], auth
        return Response(201, "{}")


@pytest.mark.parametrize(
    ("sender", "named"), [("+15005550006", "from_"), ("MG" + "a" * 32, "messaging_service_sid")]
)
async def test_a_text_is_the_request_that_twilios_sdk_makes(sender, named):
    settings = settings_for("twilio", "", sender=sender, api_key="token-1", feedback_url=FEEDBACK_URL)
    await send(open_provider(settings, recorder := Recorder()), ALL_HOSTILE)
    (ours,) = recorder.requests

    Client(SID, "token-1", http_client=(sdk := SdkRecorder())).messages.create(
        to="+447700900123",
        body=body_as_sent(settings, ALL_HOSTILE),
        status_callback=f"{FEEDBACK_URL}?delivery_id=d1",
        **{named: sender},
    )
    form = dict(parse_qsl(ours.body.decode()))
    assert sdk.seen[:4] == (ours.method, settings.url + ours.path, form, ours.headers["content-type"])


def test_a_text_keeps_the_short_answers_and_has_only_waybills_link():
    fields = {"message": "💧" * 5_000 + HOSTILE, "site": "www.evil.example", "unit": "4B"}
    text = body_as_sent(settings_for("twilio", ""), notice(subject="💧" * 200, fields=fields, ack_url=ACK))
    assert "unit: 4B" in text and "evil.example" not in text and text.endswith(ACK)
    assert len(text.encode("utf-16-le")) // 2 <= 1_600


async def test_each_number_gets_the_text_and_one_that_is_refused_costs_the_others_nothing():
    numbers = ("+447700900001", "+447700900002", "+447700900003")
    with SandboxServer(refused_addresses=numbers[:1]) as sandbox:
        async with opened("twilio", sandbox.url) as provider:
            (verdict,) = (await send(provider, notice(to=numbers))).verdicts
            sandbox.script(Fault(kind="drop", accept=True, containing="900003"))
            partly = await send(provider, notice(to=numbers))
    assert verdict.accepted and verdict.refused_recipients == numbers[:1]
    assert [each.email.to for each in sandbox.emails] == [*numbers[1:]] * 2
    assert partly.in_doubt


def test_a_text_that_was_not_delivered_is_a_bounce_if_twilio_signed_it():
    settings = settings_for("twilio", "", api_key="token-1", feedback_url=FEEDBACK_URL)
    form = {"MessageSid": "SM1", "MessageStatus": "undelivered", "To": "+447700900123", "ErrorCode": ""}
    signature = RequestValidator("token-1").compute_signature(f"{FEEDBACK_URL}?delivery_id=d1", form)

    def read(query):
        return read_feedback(
            "sms", settings, {"X-Twilio-Signature": signature}, urlencode(form).encode(), query
        )

    (event,) = read("delivery_id=d1")
    assert (event.delivery_id, event.feedback, event.provider_message_id) == ("d1", "bounced", "SM1")
    with pytest.raises(UnverifiedWebhookError):
        read("delivery_id=d2")
