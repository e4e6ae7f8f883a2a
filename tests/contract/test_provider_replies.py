"""The HTTP reply table, row by row, and the settings that keep a key private."""

import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pydantic import ValidationError

from tests.support.providers import settings_for
from waybill.adapters.providers import iresendly, resend
from waybill.adapters.providers.api_replies import classify
from waybill.adapters.providers.http import HttpReply
from waybill.config.providers import provider_settings
from waybill.domain.replies import Processed

PAGE = b"<html>Error</html>"
A, B = {"id": "a"}, {"id": "b"}


def read(status, body, count=1, headers=None, dialect=resend.DIALECT):
    body = body if isinstance(body, bytes) else json.dumps(body).encode()
    return classify(dialect, HttpReply(status, headers or {}, body), count)


def error(name, message="Something."):
    return {"name": name, "message": message}


@pytest.mark.parametrize("dialect", [iresendly.DIALECT, resend.DIALECT])
@pytest.mark.parametrize(
    ("status", "body", "reason", "in_doubt"),
    [
        (204, b"", "no_reply", True),
        (200, PAGE, "no_reply", True),
        (200, {"id": ""}, "no_reply", True),
        (308, b"", "account_fault", False),
        (303, b"", "account_fault", True),
        (400, error("validation_error", "API key is invalid"), "account_fault", False),
        (400, error("validation_error", "Invalid `subject` field: API key is invalid"), "rejected", False),
        (400, PAGE, "provider_error", True),
        (401, error("missing_api_key"), "account_fault", False),
        (402, error("unheard_of"), "account_fault", False),
        (403, PAGE, "account_fault", False),
        (404, PAGE, "account_fault", False),
        (405, error("method_not_allowed"), "account_fault", False),
        (408, b"", "provider_error", True),
        (409, error("resource_locked"), "in_progress", True),
        (413, PAGE, "rejected", False),
        (415, error("unheard_of"), "account_fault", False),
        (422, error("invalid_attachment"), "rejected", False),
        (422, error("unheard_of"), "rejected", False),
        (422, error("validation_error", "Invalid `reply_to` field: from@example.org"), "rejected", False),
        (422, error("validation_error", "Invalid `from` field."), "account_fault", False),
        (422, error("validation_error", "The example.com domain is not verified."), "account_fault", False),
        (422, error("invalid_from_address"), "account_fault", False),
        (429, PAGE, "rate_limited", False),
        (429, error("unheard_of"), "rate_limited", False),
        (500, error("daily_quota_exceeded"), "provider_error", True),
        (503, b"[" * 100_000, "provider_error", True),
    ],
    ids=lambda value: str(value)[:30],
)
def test_each_reply_has_its_row(dialect, status, body, reason, in_doubt):
    outcome = read(status, body, dialect=dialect).outcome
    assert (outcome.reason, outcome.in_doubt, outcome.status) == (reason, in_doubt, status)


@pytest.mark.parametrize(
    "body",
    [
        {},
        {"data": [A]},
        {"data": [A, B, A]},
        {"data": [A, B], "errors": [{"index": 0}]},
        {"data": [A, B], "errors": [{"index": 2}]},
        {"data": [A], "errors": [{"index": -1}]},
        {"data": [A], "errors": [{"index": 0}, {"index": 0}]},
        {"data": [A], "errors": [{"message": "No index."}]},
        {"data": [A, None]},
    ],
)
def test_a_batch_that_does_not_add_up_is_in_doubt(body):
    outcome = read(202, body, 2, {"idempotent-replayed": "true"}).outcome
    assert (outcome.reason, outcome.in_doubt, outcome.replayed) == ("no_reply", True, False)


def test_errors_may_come_in_any_order():
    verdicts = read(202, {"data": [A, B], "errors": [{"index": 2}, {"index": 0}]}, 4).outcome.verdicts
    assert [verdict.message_id for verdict in verdicts] == ["", "a", "", "b"]


def test_only_plain_tokens_reach_the_audit():
    words = "Ann <ann@example.org>"
    headers = {"cf-ray": words, "retry-after": "\x1b[2J" + "9" * 999}
    refusal = read(422, error(words), headers=headers).outcome
    assert (refusal.error_name, refusal.request_id, refusal.retry_after) == ("", "", "?[2J" + "9" * 60)
    (verdict,) = read(200, {"id": words}).outcome.verdicts
    assert (verdict.accepted, verdict.message_id) == (True, "")
    assert read(500, b"", headers={"cf-ray": "a2806557df469294-EZE"}).outcome.request_id == "a280***-EZE"


@pytest.mark.parametrize(
    ("header", "limit"),
    [
        ("10", 10),
        ("10, 10;w=1", 10),
        ("0", None),
        ("-1", None),
        ("²", None),
        ("1e9", None),
        ("9" * 5000, None),
    ],
    ids=lambda value: str(value)[:12],
)
def test_a_limit_is_read_only_if_it_is_a_number(header, limit):
    assert read(200, A, headers={"ratelimit-limit": header}).limit == limit


JSON = st.recursive(
    st.none() | st.integers(-1, 3) | st.text(max_size=3),
    lambda inner: (
        st.lists(inner, max_size=3)
        | st.dictionaries(st.sampled_from(["id", "data", "errors", "index", "name", "message"]), inner)
    ),
    max_leaves=6,
)


@settings(derandomize=True, max_examples=150, deadline=None)
@given(st.sampled_from([200, 202]) | st.integers(100, 999), JSON | st.binary(), st.integers(1, 3))
def test_any_reply_rules_on_every_email_or_on_none(status, body, count):
    outcome = read(status, body, count).outcome
    if isinstance(outcome, Processed):
        assert 200 <= status < 300 and len(outcome.verdicts) == count
    elif not 300 <= status < 500:
        assert outcome.in_doubt


@pytest.mark.parametrize(
    ("kind", "typed", "url"),
    [
        ("iresendly", "", "https://api.iresendly.com"),
        ("resend", "", "https://api.resend.com"),
        ("resend", " HTTPS://mail.test/v1/ ", "https://mail.test/v1"),
        ("resend", "https://mail.test/emails", "https://mail.test"),
        ("resend", "http://localhost:8025/", "http://localhost:8025"),
        ("resend", "http://[::1]:8025", "http://[::1]:8025"),
    ],
)
def test_a_url_is_taken_as_people_type_it(kind, typed, url):
    assert settings_for(kind, typed, api_key="re_1\n").url == url


@pytest.mark.parametrize(
    ("typed", "sender"),
    [
        (" forms@example.com ", "forms@example.com"),
        ("Acme, Inc. <forms@example.com>", '"Acme, Inc." <forms@example.com>'),
        ('"Acme, Inc."<forms@example.com>', '"Acme, Inc." <forms@example.com>'),
        ("Müller <forms@müller.test>", "Müller <forms@xn--mller-kva.test>"),
    ],
)
def test_a_sender_is_taken_as_people_type_it(typed, sender):
    assert settings_for("resend", "", sender=typed).sender == sender
    assert settings_for("resend", "", sender=sender).sender == sender


@pytest.mark.parametrize(("typed", "rate"), [("30/m", (30, 60_000)), (" 100 / 5M", (100, 300_000))])
def test_a_rate_is_read_and_written_back(typed, rate):
    given = settings_for("resend", "", rate=typed)
    assert given.rate == settings_for("resend", "", rate=given.model_dump()["rate"]).rate == rate


def test_microsoft_s_limits_are_the_defaults_for_its_host():
    usual = settings_for("smtp", "smtp://SMTP.office365.com:587")
    assert (usual.connections, usual.rate) == (3, (30, 60_000))
    assert settings_for("smtp", "smtp://smtp.office365.com", connections=2).connections == 2


UNENCRYPTED = [
    ("resend", "http://mail.test", {"api_key": "hush"}),
    ("resend", "HTTP://127.0.0.1.mail.test", {"api_key": "hush"}),
    ("smtp", "smtp://mail.test", {"username": "u", "password": "hush", "starttls": False}),
]


@pytest.mark.parametrize(("kind", "url", "more"), UNENCRYPTED)
def test_a_secret_leaves_the_machine_unencrypted_only_on_request(kind, url, more):
    with pytest.raises(ValidationError, match="unencrypted"):
        settings_for(kind, url, **more)
    assert settings_for(kind, url, allow_plain_http=True, **more).allow_plain_http


@pytest.mark.parametrize(
    ("kind", "url", "more", "cause"),
    [
        ("smtp", "", {}, "smtp://HOST"),
        ("smtp", "https://mail.test", {}, "smtp://HOST"),
        ("smtp", "smtp://u:hush@mail.test", {}, "may not hold a login"),
        ("smtp", "smtp://mail.test", {"password": "hush"}, "needs a username"),
        ("resend", "mail.test", {}, "needs a url like"),
        ("resend", "https://mail.test:99999", {}, "Port out of range"),
        ("resend", "https://mail.test?key=hush", {}, "may hold only"),
        ("resend", "", {"api_key": "Bearer hush"}, "copy it again"),
        ("resend", "", {"webhook_secret": "whsec_hush1"}, "copy it again"),
        ("resend", "", {"sender": "Acme Homes"}, "is not a sender"),
        ("resend", "", {"sender": "A\nBcc: x <forms@example.com>"}, "is not a sender"),
        ("resend", "", {"sender": "a <a@example.com>, b <b@example.com>"}, "is not a sender"),
        ("resend", "", {"timeout": "0s"}, "timeout"),
        ("resend", "", {"rate": 30}, "like 10/s"),
        ("resend", "", {"rate": "0/m"}, "like 10/s"),
        ("resend", "", {"max_email_size": "1GB"}, "max_email_size"),
        ("smtp", "smtp://mail.test", {"ehlo_name": "localhost"}, "not a full host name"),
        ("smtp", "smtp://mail.test", {"ehlo_name": "a.test\r\nRSET"}, "not a full host name"),
    ],
)
def test_bad_settings_name_the_cause_and_no_secret(kind, url, more, cause):
    with pytest.raises(ValidationError, match=cause) as raised:
        settings_for(kind, url, **more)
    assert "hush" not in str(raised.value)


def test_another_kinds_settings_are_passed_over_only_if_the_kind_is_stated():
    given = {"sender": "forms@example.com", "username": "forms"}
    assert provider_settings(given | {"kind": "resend"}) == settings_for("resend", "", sender=given["sender"])
    with pytest.raises(ValueError, match="set kind"):
        provider_settings(given)
    with pytest.raises(ValidationError, match="usernme"):
        provider_settings(given | {"kind": "resend", "usernme": "forms"})
