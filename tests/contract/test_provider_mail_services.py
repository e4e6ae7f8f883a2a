"""Postmark, SES, SendGrid, Mailgun and Microsoft 365: their replies and feedback, and their requests beside those
of other clients. The contract suite checks each SES signature with botocore."""

import hmac
import json
import time
from base64 import b64decode, b64encode
from datetime import UTC, datetime
from io import BytesIO
from urllib.parse import parse_qs

import pytest
import requests
from botocore.auth import SigV4Auth
from botocore.awsrequest import AWSRequest
from botocore.credentials import Credentials
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from pydantic import ValidationError
from structlog.testing import capture_logs

from tests.support import mail_services
from tests.support.providers import Recorder, email, opened, send, settings_for, upload
from waybill.adapters.providers import open_provider
from waybill.adapters.providers.http_provider import basic_auth
from waybill.domain.content import Field, Message
from waybill.domain.events import Reason
from waybill.domain.feedback import NoWebhookSecretError, UnverifiedWebhookError, WebhookError
from waybill.producers.feedback import read_feedback
from waybill.sandbox import Fault

FILE = upload("a.pdf", b"%PDF")
MESSAGE = Message(
    sender="App <app@example.com>",
    to=("ann@example.org",),
    cc=("bo@example.org",),
    bcc=("cy@example.org",),
    reply_to=("desk@example.com",),
    headers=(Field("X-Order", "17"),),
)
GIVEN = email(to=MESSAGE.to, files=(FILE[0],), message=MESSAGE)
AT = datetime(2027, 1, 1, tzinfo=UTC)
LOGIN = {"Authorization": basic_auth("waybill", "hook-1")}
SENDGRID_KEY = ec.derive_private_key(7, ec.SECP256R1())


def settings_of(kind, **more):
    return settings_for(kind, "", api_key="key-1", **mail_services.SETTINGS.get(kind, {}), **more)


async def ours(kind):
    await send(open_provider(settings_of(kind), recorder := Recorder()), GIVEN, files=[FILE])
    return recorder.requests[-1]


class SentError(Exception):
    pass


@pytest.fixture
def django():
    from django.conf import UserSettingsHolder, global_settings, settings

    # `configure` works once in a process, and other tests need it.
    before, settings._wrapped = settings._wrapped, UserSettingsHolder(global_settings)
    yield
    settings._wrapped = before


@pytest.fixture
def anymail(django, monkeypatch):
    """Gives the request that one of its backends makes for the same email. It goes nowhere."""
    from anymail.message import AnymailMessage
    from django.core.mail import get_connection

    def keep(_, request, **__):
        raise SentError(request)

    def request_by(kind, **options):
        backend = get_connection(f"anymail.backends.{kind}.EmailBackend", **options)
        lists = {name: list(getattr(MESSAGE, name)) for name in ("to", "cc", "bcc", "reply_to")}
        message = AnymailMessage("Tap", "It drips.", MESSAGE.sender, headers={"X-Order": "17"}, **lists)
        message.attach_alternative("<p>It drips.</p>", "text/html")
        message.attach("a.pdf", b"%PDF", "application/pdf")
        message.metadata = {"delivery_id": "d1"}
        with pytest.raises(Exception) as raised:
            backend.send_messages([message])
        return (raised.value.__cause__ or raised.value).args[0]

    monkeypatch.setattr(requests.Session, "send", keep)
    return request_by


async def test_postmark_gets_what_anymail_would_send(anymail):
    request, theirs = await ours("postmark"), anymail("postmark", server_token="key-1")
    assert settings_of("postmark").url + request.path == theirs.url
    assert request.headers["x-postmark-server-token"] == theirs.headers["X-Postmark-Server-Token"]
    assert json.loads(request.body) == json.loads(theirs.body) | {"MessageStream": "outbound"}


@pytest.mark.filterwarnings("ignore:django-anymail has dropped official support for SendGrid")
async def test_sendgrid_gets_what_anymail_would_send(anymail):
    request, theirs = await ours("sendgrid"), anymail("sendgrid", api_key="key-1", generate_message_id=False)
    assert settings_of("sendgrid").url + request.path == theirs.url
    assert request.headers["authorization"] == theirs.headers["Authorization"]
    assert json.loads(request.body) == json.loads(theirs.body)


async def test_mailgun_gets_anymails_route_login_and_variables_with_the_email_as_mime(anymail):
    request, theirs = await ours("mailgun"), anymail("mailgun", api_key="key-1")
    assert settings_of("mailgun").url + request.path == f"{theirs.url}.mime"
    assert request.headers["authorization"] == theirs.headers["Authorization"]
    form, their_form = mail_services.form_of(request), mail_services.form_of(theirs)
    assert form["v:delivery_id"] == their_form["v:delivery_id"]
    assert form["to"].split(",") == [their_form[name] for name in ("to", "cc", "bcc")]


async def test_microsoft_gets_the_login_and_the_request_that_djangos_graph_backend_makes(django, monkeypatch):
    from django.core.mail import EmailMessage
    from msgraphbackend import MSGraphBackend

    token, theirs = (
        {"token_type": "Bearer", "expires_in": 999, "ext_expires_in": 999, "access_token": "t"},
        [],
    )
    monkeypatch.setattr(
        "urllib.request.urlopen", lambda sent: theirs.append(sent) or BytesIO(json.dumps(token).encode())
    )
    backend = MSGraphBackend("tenant-1", "client-1", "key-1", "app@example.com")
    backend.send_messages([EmailMessage("Tap", "It drips.", MESSAGE.sender, MESSAGE.to)])

    settings = settings_of("microsoft")
    await send(open_provider(settings, recorder := Recorder(200, token)), GIVEN)
    login, mail = recorder.requests
    assert [settings.login_url + login.path, settings.url + mail.path] == [each.full_url for each in theirs]
    assert parse_qs(login.body) == parse_qs(theirs[0].data)
    assert {name.lower(): value for name, value in theirs[1].header_items()}.items() <= mail.headers.items()
    read, their_read = (mail_services.parsed(b64decode(body)) for body in (mail.body, theirs[1].data))
    assert all(read[name] == their_read[name] for name in ("from", "to", "subject"))


async def test_moto_takes_the_email_as_ses_and_refuses_a_sender_that_is_not_verified():
    from moto.server import ThreadedMotoServer
    from moto.ses.models import ses_backends

    server = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    server.start()
    try:
        url = "http://{}:{}".format(*server.get_host_and_port())
        ses = ses_backends["123456789012"]["eu-west-2"]
        async with opened("ses", url, api_key="key-1", **mail_services.SETTINGS["ses"]) as provider:
            refusal = await send(provider, GIVEN, files=[FILE])
            ses.verify_domain("example.com")
            (verdict,) = (await send(provider, GIVEN, files=[FILE])).verdicts
    finally:
        server.stop()
    (sent,) = ses.sent_messages
    assert (refusal.error_name, refusal.in_doubt) == ("MessageRejected", False)
    assert verdict.message_id == sent.id and {*MESSAGE.recipients} <= {*sent.destinations}
    assert [
        each.get_content() for each in mail_services.parsed(sent.raw_data.encode()).iter_attachments()
    ] == [b"%PDF"]


def ses_error(status, name, words=""):
    return "ses", status, {"message": words}, {"x-amzn-errortype": f"{name}:http://internal.amazon.com/"}


@pytest.mark.parametrize(
    ("reply", "reason", "in_doubt"),
    [
        (("postmark", 422, {"ErrorCode": 405, "Message": "No credits."}, {}), Reason.ACCOUNT_FAULT, False),
        (("postmark", 422, {"ErrorCode": 412, "Message": "Pending."}, {}), Reason.ACCOUNT_FAULT, False),
        (
            ("postmark", 422, {"ErrorCode": 300, "Message": "Invalid 'From' address"}, {}),
            Reason.ACCOUNT_FAULT,
            False,
        ),
        (("postmark", 422, {"ErrorCode": 406, "Message": "Inactive."}, {}), Reason.REJECTED, False),
        (("postmark", 503, {"ErrorCode": 100, "Message": "Maintenance."}, {}), Reason.PROVIDER_ERROR, False),
        (("postmark", 503, b"upstream connection reset", {}), Reason.PROVIDER_ERROR, True),
        (("postmark", 429, b"", {}), Reason.RATE_LIMITED, False),
        (("postmark", 200, {"Message": "OK"}, {}), Reason.NO_REPLY, True),
        (
            ses_error(429, "TooManyRequestsException", "Maximum sending rate exceeded."),
            Reason.RATE_LIMITED,
            False,
        ),
        (
            ses_error(429, "TooManyRequestsException", "Daily message quota exceeded."),
            Reason.DAILY_QUOTA,
            False,
        ),
        (ses_error(400, "SendingPausedException"), Reason.ACCOUNT_FAULT, False),
        (ses_error(400, "AccountSuspendedException"), Reason.ACCOUNT_FAULT, False),
        (ses_error(400, "MailFromDomainNotVerifiedException"), Reason.ACCOUNT_FAULT, False),
        (ses_error(400, "MessageRejected", "Not verified: staff@example.com"), Reason.REJECTED, False),
        (ses_error(500, "InternalFailure"), Reason.PROVIDER_ERROR, True),
        (
            ("sendgrid", 401, {"errors": [{"message": "Maximum credits exceeded"}]}, {}),
            Reason.ACCOUNT_FAULT,
            False,
        ),
        (("sendgrid", 413, b"<html>Too large</html>", {}), Reason.REJECTED, False),
        (("sendgrid", 200, b"<html>A portal</html>", {}), Reason.NO_REPLY, True),
        (("mailgun", 200, b"Mailgun Magnificent API", {}), Reason.NO_REPLY, True),
        (("mailgun", 429, {"message": "Daily request limit (100) exceeded"}, {}), Reason.DAILY_QUOTA, False),
        (("mailgun", 400, {"message": "from parameter is missing"}, {}), Reason.ACCOUNT_FAULT, False),
        (("microsoft", 400, {"error": "unauthorized_client"}, {}), Reason.ACCOUNT_FAULT, False),
        (("microsoft", 500, b"The login failed, so nothing was posted.", {}), Reason.PROVIDER_ERROR, False),
    ],
)
async def test_a_reply_has_its_reason(reply, reason, in_doubt):
    outcome = await send(open_provider(settings_of(reply[0]), Recorder(*reply[1:])))
    assert (outcome.reason, outcome.in_doubt, outcome.remembered) == (reason, in_doubt, False)


async def test_sendgrids_reset_time_is_the_wait():
    throttled = Recorder(429, {"errors": []}, {"x-ratelimit-reset": str(int(time.time()) + 3_600)})
    assert 3_000 < int((await send(open_provider(settings_of("sendgrid"), throttled))).retry_after) <= 3_600


async def test_each_result_of_a_postmark_batch_belongs_to_its_own_email():
    inactive = (
        "Message OK, but will not deliver to these inactive addresses: b@example.com. Inactive recipients"
    )
    results = [
        {"ErrorCode": 406, "Message": "Inactive."},
        {"ErrorCode": 0, "Message": inactive, "MessageID": "m2"},
    ]
    provider = open_provider(settings_of("postmark"), recorder := Recorder(200, results))
    pair = email("d1"), email("d2", to=("ab@example.com", "b@example.com"))
    refused, sent = (await send(provider, *pair)).verdicts
    assert (recorder.requests[0].path, refused.accepted, refused.error_name) == ("/email/batch", False, "406")
    assert (sent.message_id, sent.refused_recipients) == ("m2", ("b@example.com",))
    assert (await send(provider, *pair, email("d3"))).in_doubt


@pytest.mark.parametrize(
    ("code", "message", "account_fault"),
    [(405, None, True), (405, MESSAGE, True), (400, None, True), (400, MESSAGE, False), (300, None, False)],
)
async def test_the_rest_of_a_partly_accepted_postmark_batch_is_not_blamed_for_the_account(
    code, message, account_fault
):
    results = [{"Message": "OK", "MessageID": "m1"}, {"ErrorCode": code, "Message": "No."}]
    provider = open_provider(settings_of("postmark"), Recorder(200, results))
    sent, refused = (await send(provider, email("d1"), email("d2", message=message))).verdicts
    assert (sent.accepted, refused.accepted, refused.account_fault) == (True, False, account_fault)


async def test_a_session_token_is_sent_to_ses_and_signed_as_botocore_would():
    await send(
        open_provider(settings := settings_of("ses", session_token="token/1=\n"), recorder := Recorder())
    )
    (request,) = recorder.requests
    theirs = AWSRequest("POST", settings.url + request.path, data=request.body)
    theirs.context["timestamp"] = theirs.headers["x-amz-date"] = request.headers["x-amz-date"]
    theirs.headers["x-amz-security-token"] = request.headers["x-amz-security-token"]
    signer = SigV4Auth(Credentials("AKIAEXAMPLE", "key-1", "token/1="), "ses", "eu-west-2")
    signature = signer.signature(signer.string_to_sign(theirs, signer.canonical_request(theirs)), theirs)
    assert request.headers["x-amz-security-token"] == "token/1=" not in repr(settings)
    assert request.headers["authorization"].endswith(
        f"host;x-amz-date;x-amz-security-token, Signature={signature}"
    )


async def test_a_programs_unknown_sender_may_be_its_own_fault_and_not_the_accounts():
    provider = open_provider(settings_of("sendgrid"), Recorder(*mail_services.UNKNOWN_SENDER["sendgrid"]))
    assert (await send(provider, GIVEN)).may_be_the_email and not (await send(provider)).may_be_the_email


async def test_microsofts_token_is_kept_until_it_is_refused():
    route = "/v1.0/users/forms%40example.com/sendMail"
    with mail_services.mail_service("microsoft") as server:
        async with opened(
            "microsoft", server.url, **mail_services.settings_of("microsoft", server)
        ) as provider:
            await send(provider)
            server.script(Fault(status=403, body='{"error": {"code": "ErrorAccessDenied"}}', path=route))
            assert (await send(provider)).reason is Reason.ACCOUNT_FAULT
            await send(provider)
    assert [each.path == route for each in server.requests] == [False, True, True, False, True]


@pytest.mark.parametrize(
    ("kind", "reply", "fault"),
    [
        ("postmark", (200, {"Name": "Trial", "DeliveryType": "Sandbox"}), "sandbox_server"),
        ("sendgrid", (200, {"scopes": ["stats.read"]}), "mail.send"),
        ("ses", (200, {"SendingEnabled": False}), "SendingPaused"),
        ("ses", ses_error(403, "AccessDeniedException")[1:], None),
        ("mailgun", (404, {"message": "Domain not found"}), "domain"),
    ],
)
async def test_the_check_asks_whether_the_key_may_send(kind, reply, fault):
    found = await open_provider(settings_of(kind), Recorder(*reply)).check_key()
    assert fault in found if fault else found is None


@pytest.mark.parametrize(
    ("kind", "limit"), [("postmark", 10), ("sendgrid", 30), ("mailgun", 25), ("microsoft", 3)]
)
def test_an_email_is_kept_under_the_services_size_limit(kind, limit):
    assert open_provider(settings_of(kind), Recorder()).traits.max_email_bytes == limit * 1_000_000
    with pytest.raises(ValidationError, match=f"{limit}MB at most"):
        settings_of(kind, max_email_size=f"{limit + 1}MB")


def postmark_webhook(kind="HardBounce"):
    body = {"RecordType": "Bounce", "Type": kind, "ID": 42, "MessageID": "m1", "Email": "staff@example.com"}
    return (
        "hook-1",
        LOGIN,
        body | {"BouncedAt": "2027-01-01T00:00:00.0000000Z", "Metadata": {"delivery_id": "d1"}},
    )


def ses_webhook(kind="Permanent"):
    bounce = {"bounceType": kind, "bouncedRecipients": [{"emailAddress": "staff@example.com"}]}
    event = {
        "eventType": "Bounce",
        "bounce": bounce,
        "mail": {"messageId": "m1", "tags": {"delivery_id": ["d1"]}},
    }
    envelope = {"Type": "Notification", "MessageId": "n1", "Timestamp": "2027-01-01T00:00:00.000Z"}
    return "hook-1", LOGIN, envelope | {"Message": json.dumps(event)}


def sendgrid_webhook(kind="bounce"):
    event = {
        "email": "staff@example.com",
        "timestamp": AT.timestamp(),
        "sg_message_id": "m1.filter",
        "type": kind,
    }
    body = [
        event | {"event": each, "sg_event_id": each, "delivery_id": "d1"} for each in ("processed", "bounce")
    ]
    signature = SENDGRID_KEY.sign(b"17" + json.dumps(body).encode(), ec.ECDSA(hashes.SHA256()))
    key = SENDGRID_KEY.public_key().public_bytes(
        serialization.Encoding.DER, serialization.PublicFormat.SubjectPublicKeyInfo
    )
    signed = "X-Twilio-Email-Event-Webhook"
    return (
        b64encode(key).decode(),
        {f"{signed}-Signature": b64encode(signature).decode(), f"{signed}-Timestamp": "17"},
        body,
    )


def mailgun_webhook(kind="bounce", age_s=0):
    now = str(int(time.time()) - age_s)
    signed = {
        "timestamp": now,
        "token": "t1",
        "signature": hmac.digest(b"hook-1", f"{now}t1".encode(), "sha256").hex(),
    }
    event = {"event": "failed", "severity": "permanent", "reason": kind, "recipient": "staff@example.com"}
    event |= {"timestamp": AT.timestamp(), "user-variables": {"delivery_id": "d1"}}
    return (
        "hook-1",
        {},
        {"signature": signed, "event-data": event | {"message": {"headers": {"message-id": "m1@a.b"}}}},
    )


WEBHOOKS = {
    "postmark": postmark_webhook,
    "ses": ses_webhook,
    "sendgrid": sendgrid_webhook,
    "mailgun": mailgun_webhook,
}


def read(kind, secret, headers, body):
    return read_feedback("main", settings_of(kind, webhook_secret=secret), headers, json.dumps(body).encode())


@pytest.mark.parametrize("kind", WEBHOOKS)
def test_a_verified_bounce_is_feedback_and_its_repeat_is_the_same_event(kind):
    (event,) = read(kind, *WEBHOOKS[kind]())
    assert (event.delivery_id, event.feedback, event.provider_message_id) == ("d1", "bounced", "m1")
    assert (event.at, event.recipients) == (AT.timestamp() * 1_000, ("staff@example.com",))
    assert read(kind, *WEBHOOKS[kind]()) == [event] and "@" not in event.ref


@pytest.mark.parametrize(
    ("kind", "cause"),
    [("postmark", "SoftBounce"), ("ses", "Transient"), ("sendgrid", "blocked"), ("mailgun", "old")],
)
def test_an_address_that_may_work_another_day_has_failed_and_not_bounced(kind, cause):
    assert [event.feedback for event in read(kind, *WEBHOOKS[kind](cause))] == ["failed"]


@pytest.mark.parametrize("kind", WEBHOOKS)
def test_feedback_that_is_not_verified_is_refused(kind):
    secret, headers, body = WEBHOOKS[kind]()
    with pytest.raises(NoWebhookSecretError, match=r"providers\.main\.webhook_secret"):
        read(kind, "", headers, body)
    with pytest.raises(UnverifiedWebhookError):
        read(kind, secret, headers, body[1:]) if kind == "sendgrid" else read(kind, "other", headers, body)
    with pytest.raises(UnverifiedWebhookError):
        read(kind, secret, {}, {})


def test_a_mailgun_signature_cannot_be_used_for_ever():
    with pytest.raises(UnverifiedWebhookError, match="stale"):
        read("mailgun", *mailgun_webhook(age_s=200_000))


def test_an_sns_subscription_is_left_for_an_operator_to_confirm():
    asking = ses_webhook()[2] | {
        "Type": "SubscriptionConfirmation",
        "TopicArn": "arn:aws:sns:t",
        "Token": "abc",
    }
    with capture_logs() as lines:
        assert read("ses", "hook-1", LOGIN, asking) == []
    assert lines[0]["run"] == "aws sns confirm-subscription --topic-arn arn:aws:sns:t --token abc"


def test_a_kind_with_no_feedback_says_so():
    with pytest.raises(WebhookError, match="gives no feedback"):
        read("microsoft", "hook-1", LOGIN, {})
