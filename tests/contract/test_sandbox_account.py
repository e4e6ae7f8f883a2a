"""The provider's contract, on a virtual clock."""

import json
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime

import pytest

from tests.support.sandbox import an_email
from waybill.errors import SettingsError
from waybill.sandbox import Account, AccountSettings, Fault, Request

NOON = datetime(2030, 12, 30, 12, tzinfo=UTC).timestamp()
DAY = 86_400
PERMISSIVE = {"x-batch-validation": "permissive"}


def account_with(**settings):
    return Account(AccountSettings(**settings))


def post(body=None, key=None, headers=None):
    body = an_email() if body is None else body
    keyed = {} if key is None else {"Idempotency-Key": key}
    return Request(
        "POST",
        "/emails/batch" if isinstance(body, list) else "/emails",
        {"User-Agent": "test", "Authorization": "Bearer good", **keyed, **(headers or {})},
        body if isinstance(body, bytes) else json.dumps(body).encode(),
    )


def refusal(reply):
    return reply.status, reply.json["name"]


def test_a_repeat_gets_the_first_reply_for_24_hours_and_then_sends_again():
    account = Account()
    first = account.handle(post(key="k"), NOON)
    repeat = account.handle(post(key="k"), NOON + DAY - 1)
    assert (repeat.body, repeat.headers["idempotent-replayed"]) == (first.body, "true")
    assert "idempotent-replayed" not in first.headers
    assert account.ledger.deliveries == {"d1": 1}
    assert account.handle(post(key="k"), NOON + DAY).body != first.body
    assert (account.ledger.deliveries, account.ledger.total_duplicates) == ({"d1": 2}, 1)


@pytest.mark.parametrize(("length", "status"), [(0, 400), (1, 200), (256, 200), (257, 400)])
def test_a_key_has_1_to_256_characters(length, status):
    assert Account().handle(post(key="k" * length), NOON).status == status


@pytest.mark.parametrize(
    ("profile", "running", "different"),
    [
        ("iresendly", "idempotency_conflict", "idempotency_conflict"),
        ("resend", "concurrent_idempotent_requests", "invalid_idempotent_request"),
    ],
)
def test_a_running_or_different_request_conflicts_and_leaves_the_first_alone(profile, running, different):
    account = account_with(profile=profile)
    call = account.begin(post(key="k"), NOON)
    assert refusal(account.handle(post(key="k"), NOON)) == (409, running)
    first = account.finish(call, NOON + 1)
    assert refusal(account.handle(post(an_email("other"), key="k"), NOON + 2)) == (409, different)
    assert refusal(account.handle(post([an_email()], key="k"), NOON + 2)) == (409, different)
    assert account.handle(post(key="k"), NOON + 3).body == first.body
    assert account.ledger.total_emails == 1


def test_a_422_is_remembered():
    account = account_with(refused_addresses=frozenset({"Staff@example.com"}))
    assert account.handle(post(key="k"), NOON).status == 422
    account.configure(refused_addresses=[])
    assert account.handle(post(key="k"), NOON).status == 422
    assert account.handle(post(key="k2"), NOON).status == 200


def test_a_429_or_5xx_is_not_remembered():
    account = account_with(daily_quota=0)
    account.script(Fault(status=500))
    assert [account.handle(post(key="k"), NOON).status for _ in range(2)] == [500, 429]
    account.configure(daily_quota=None)
    assert account.handle(post(key="k"), NOON).status == 200


@pytest.mark.parametrize(
    ("profile", "setting", "refused", "after"),
    [
        ("iresendly", {"suspended": True}, (403, "suspended"), 403),
        ("iresendly", {"revoked": True}, (401, "invalid_api_key"), 401),
        ("iresendly", {"verified_domains": frozenset()}, (403, "validation_error"), 403),
        ("resend", {"suspended": True}, (403, "suspended_api_key"), 200),
        ("resend", {"revoked": True}, (401, "validation_error"), 200),
        ("resend", {"verified_domains": frozenset()}, (403, "validation_error"), 200),
    ],
)
def test_only_iresendly_remembers_an_account_fault(profile, setting, refused, after):
    account = account_with(profile=profile, **setting)
    assert refusal(account.handle(post(key="k"), NOON)) == refused
    account.settings = AccountSettings(profile=profile)
    assert account.handle(post(key="k"), NOON).status == after
    assert account.handle(post(key="next"), NOON).status == 200


def test_an_account_fault_hides_an_earlier_success_without_erasing_it():
    account = Account()
    first = account.handle(post(key="k"), NOON)
    account.configure(revoked=True)
    assert account.handle(post(key="k"), NOON).status == 401
    account.configure(revoked=False)
    assert account.handle(post(key="k"), NOON).body == first.body
    assert [r.replayed for r in account.ledger.requests] == [False, False, True]


def test_a_bad_key_is_refused_without_rate_headers():
    account = account_with(api_key="good", rate=5)
    wrong = account.handle(post(headers={"Authorization": "Bearer bad"}), NOON)
    assert refusal(wrong) == (401, "invalid_api_key")
    assert "ratelimit-limit" not in wrong.headers
    assert refusal(account.handle(Request("POST", "/emails"), NOON)) == (401, "missing_api_key")
    assert account.handle(post(), NOON).headers["ratelimit-remaining"] == "4"


def test_the_rate_window_is_shared_with_other_programs_and_a_batch_counts_once():
    account = account_with(rate=5, other_traffic=3)
    replies = [account.handle(post([an_email()] * 10), NOON + t) for t in (0, 0.1, 0.9, 1)]
    seen = [(r.status, r.headers["ratelimit-remaining"], r.headers.get("retry-after")) for r in replies]
    assert seen == [(200, "1", None), (200, "0", None), (429, "0", "1"), (200, "1", None)]
    account.configure(rate=None)
    assert "ratelimit-limit" not in account.handle(post(), NOON + 1).headers


@pytest.mark.parametrize(
    ("settings", "name", "wait"),
    [
        ({"daily_quota": 3}, "daily_quota_exceeded", DAY // 2),
        ({"monthly_quota": 3}, "monthly_quota_exceeded", DAY * 3 // 2),
        ({"monthly_quota": 3, "billing_day": 5}, "monthly_quota_exceeded", DAY * 11 // 2),
    ],
)
def test_a_batch_too_big_for_the_quota_is_refused_whole_until_the_reset(settings, name, wait):
    account = account_with(**settings)
    assert account.handle(post([an_email()] * 2), NOON).status == 200
    refused = account.handle(post([an_email()] * 2), NOON)
    assert (refusal(refused), refused.headers["retry-after"]) == ((429, name), str(wait))
    assert [account.handle(post(), NOON + t).status for t in (0, wait - 1, wait)] == [200, 429, 200]
    assert account.ledger.total_emails == 4


@pytest.mark.parametrize(
    "fields",
    [
        {"to": []},
        {"to": "nobody"},
        {"to": "a@b"},
        {"to": "a..b@example.com"},
        {"to": 7},
        {"to": ["a@example.com"] * 30, "cc": ["a@example.com"] * 21},
        {"from": None},
        {"reply_to": "A\r\nBcc: x <a@example.com>"},
        {"subject": "one\ntwo"},
        {"subject": "one\n"},
        {"text": None},
        {"headers": {"X-Note": "a\rb"}},
        {"headers": {"X Note": "a"}},
        {"tags": [{"name": "a", "value": "has space"}]},
        {"tags": [{"name": "a", "value": "v" * 257}]},
        {"attachments": [{"filename": "a.txt"}]},
        {"attachments": [{"filename": "a.txt", "content": "not base64!"}]},
        {"scheduled_at": "2031-01-29T12:00:01Z"},
        {"scheduled_at": "whenever"},
    ],
    ids=lambda fields: str(fields)[:40],
)
def test_an_invalid_email_is_refused(fields):
    account = Account()
    assert account.handle(post(an_email(**fields)), NOON).status == 422
    assert account.ledger.total_emails == 0


@pytest.mark.parametrize(
    "fields",
    [
        {"to": ["a@example.com"] * 50},
        {"to": "o'neil+x@sub.example.co.uk"},
        {"to": "josé@bücher.example"},
        {"to": "a@उदाहरण.भारत"},
        {"reply_to": '"Doe, \\"J\\" <x>" <j@example.com>'},
        {"scheduled_at": "2031-01-29T12:00:00Z"},
        {"attachments": [{"filename": "a.txt", "content": "aGk="}]},
    ],
    ids=lambda fields: str(fields)[:40],
)
def test_a_valid_email_is_kept_as_it_was_sent(fields):
    account = Account()
    reply = account.handle(post(an_email(**fields)), NOON)
    assert [(e.id, e.json) for e in account.ledger.emails] == [(reply.json["id"], an_email(**fields))]


@pytest.mark.parametrize(
    "body", [b"", b"{", b'{"to": "\xff"}', b"[" * 100_000, b'{"to": "\\ud800"}'], ids=len
)
def test_a_body_that_is_not_json_is_a_400(body):
    assert Account().handle(post(body), NOON).status == 400


@pytest.mark.parametrize(("size", "status"), [(0, 422), (100, 200), (101, 422)])
def test_a_batch_has_1_to_100_emails(size, status):
    assert Account().handle(post([an_email()] * size), NOON).status == status


@pytest.mark.parametrize(("profile", "status"), [("iresendly", 200), ("resend", 202)])
def test_one_bad_member_stops_a_strict_batch_but_not_a_permissive_one(profile, status):
    account = account_with(profile=profile)
    batch = [an_email("a"), an_email("b", to="bad"), an_email("c")]
    assert (account.handle(post(batch), NOON).status, account.ledger.total_emails) == (422, 0)
    reply = account.handle(post(batch, headers=PERMISSIVE), NOON)
    assert (reply.status, [error["index"] for error in reply.json["errors"]]) == (status, [1])
    assert reply.json["data"] == [{"id": email.id} for email in account.ledger.emails]
    assert account.ledger.deliveries == {"a": 1, "c": 1}


def test_attachments_vanish_from_a_batch():
    account = Account()
    account.handle(post([an_email(attachments=[{"filename": "a", "content": "aGk="}])]), NOON)
    assert account.ledger.emails[0].json == an_email()


def test_resend_has_its_quirks():
    account = account_with(profile="resend")
    anonymous = account.handle(post(headers={"User-Agent": ""}), NOON)
    assert (anonymous.status, anonymous.headers["content-type"]) == (403, "text/html")
    assert account.handle(post(an_email(to="josé@example.com")), NOON).status == 422
    reply = account.handle(post([an_email()] * 2, headers=PERMISSIVE), NOON)
    assert "errors" not in reply.json
    assert (reply.headers["x-resend-daily-quota"], reply.headers["x-resend-monthly-quota"]) == ("2", "2")
    assert "cf-ray" in reply.headers
    assert "x-request-id" not in reply.headers


@pytest.mark.parametrize(
    ("form", "text"),
    [
        ("imf", "Mon, 30 Dec 2030 12:01:30 GMT"),
        ("rfc850", "Monday, 30-Dec-30 12:01:30 GMT"),
        ("asctime", "Mon Dec 30 12:01:30 2030"),
    ],
)
def test_a_scripted_retry_after_date_is_measured_from_the_replys_date(form, text):
    account = Account()
    account.script(Fault(status=429, retry_after=90, date_form=form))
    reply = account.handle(post(), NOON + 0.7)
    assert reply.headers["retry-after"] == text
    assert parsedate_to_datetime(reply.headers["date"]).timestamp() == NOON


def test_faults_are_used_in_order_by_the_requests_they_match():
    account = Account()
    account.script(Fault(status=422, containing="boiler"), Fault(status=429, times=2), Fault(status=503))
    assert account.handle(Request("GET", "/domains"), NOON).status == 200
    assert [account.handle(post(), NOON).status for _ in range(4)] == [429, 429, 503, 200]
    assert [account.handle(post(an_email(text="boiler")), NOON).status for _ in range(2)] == [422, 200]


def test_the_same_seed_gives_the_same_chaos():
    def run(seed):
        account = Account(seed=seed)
        account.script(Fault(status=503, chance=0.3))
        return [account.handle(post(), NOON) for _ in range(300)]

    assert run(1) == run(1)
    assert [r.status for r in run(1)] != [r.status for r in run(2)]
    assert 60 < sum(reply.status == 503 for reply in run(1)) < 120


def test_a_bounded_ledger_still_counts_everything():
    account = Account(keep=2)
    for delivery_id in "abcda":
        account.handle(post(an_email(delivery_id)), NOON)
    ledger = account.ledger
    assert ([e.delivery_id for e in ledger.emails], len(ledger.requests)) == (["d", "a"], 2)
    assert (ledger.total_emails, ledger.total_requests, ledger.total_duplicates) == (5, 5, 1)


@pytest.mark.parametrize("change", [{"rat": 1}, {"rate": -1}, {"profile": "other"}])
def test_a_wrong_setting_is_named(change):
    with pytest.raises(SettingsError, match=next(iter(change))):
        Account().configure(**change)
