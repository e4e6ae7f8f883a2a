"""The HTTP providers against the sandbox, and against servers that misbehave below its level."""

import asyncio
import gc
import gzip
import json
import sys
import tracemalloc

import pytest

from tests.support.providers import Recorder, email, opened, send, settings_for, upload
from tests.support.sandbox import SandboxServer
from tests.support.smtp import Certificates
from tests.support.waiting import eventually
from tests.support.wire import answering, name_proxy, whole
from waybill.adapters.providers import check_key, open_provider
from waybill.adapters.providers.http import HttpReply
from waybill.domain.content import Message
from waybill.domain.events import Reason
from waybill.errors import SettingsError
from waybill.sandbox import Account, Fault, Request

PAIR = (email("d1"), email("d2"))


@pytest.fixture(params=["iresendly", "resend"])
def kind(request):
    return request.param


@pytest.fixture
def sandbox(kind):
    with SandboxServer(profile=kind) as sandbox:
        yield sandbox


@pytest.fixture
async def provider(kind, sandbox):
    async with opened(kind, sandbox.url) as provider:
        yield provider


async def test_each_verdict_of_a_batch_belongs_to_its_own_email(sandbox, provider):
    bad = {0, 41, 42, 99}
    emails = [email(f"d{n}", to=("nobody" if n in bad else "a@example.com",)) for n in range(100)]
    verdicts = (await send(provider, *emails)).verdicts
    ids = {accepted.delivery_id: accepted.id for accepted in sandbox.emails}
    assert [verdict.message_id for verdict in verdicts] == [ids.get(f"d{n}", "") for n in range(100)]
    assert {n for n, verdict in enumerate(verdicts) if not verdict.accepted} == bad


@pytest.mark.parametrize(
    ("sender", "problem", "holds"),
    [
        ("", {"message": "The example.com domain is not verified."}, True),
        ("", {"message": "You can only send testing emails to your own email address."}, True),
        ("", {"message": "Invalid `from` field."}, True),
        ("", {"name": "invalid_from_address"}, True),
        ("", {"message": "Invalid `to` field: from@example.org"}, False),
        ("Shop <shop@example.com>", {"message": "The example.com domain is not verified."}, True),
        ("Shop <shop@example.com>", {"message": "Invalid `from` field."}, False),
        ("shop@example.net", {"message": "The example.net domain is not verified."}, False),
    ],
)
async def test_a_sender_refused_in_part_of_a_batch_is_the_accounts_fault_unless_a_program_chose_it(
    kind, sender, problem, holds
):
    reply = Recorder(200, {"data": [{"id": "a"}], "errors": [{"index": 1, **problem}]})
    provider = open_provider(settings_for(kind, "http://127.0.0.1"), reply)
    outcome = await send(
        provider, email(), email("d2", message=Message(sender=sender, to=("a@x.org",)) if sender else None)
    )
    assert [(each.accepted, each.account_fault) for each in outcome.verdicts] == [
        (True, False),
        (False, holds),
    ]


def test_a_batch_is_never_frozen_without_its_files(provider):
    with pytest.raises(ValueError, match="must go alone"):
        provider.freeze([email(), email(files=(upload("a.pdf", b"")[0],))])


@pytest.mark.parametrize(
    ("fault", "reason"),
    [
        ({"kind": "drop"}, Reason.NO_REPLY),
        ({"kind": "truncate"}, Reason.NO_REPLY),
        ({"kind": "huge"}, Reason.NO_REPLY),
        ({"kind": "miscount"}, Reason.NO_REPLY),
        ({"kind": "unreadable"}, Reason.NO_REPLY),
        ({"kind": "html"}, Reason.PROVIDER_ERROR),
        ({"status": 500, "body": ""}, Reason.PROVIDER_ERROR),
    ],
)
async def test_a_spoiled_reply_is_in_doubt_until_a_repeat_settles_it(sandbox, provider, fault, reason):
    for key, emails in {"one": [email("d0")], "two": PAIR}.items():
        sandbox.script(Fault(accept=True, **fault))
        outcome = await send(provider, *emails, key=key)
        assert (outcome.reason, outcome.in_doubt, outcome.remembered) == (reason, True, False)
        assert (await send(provider, *emails, key=key)).replayed
    assert sandbox.deliveries == {"d0": 1, "d1": 1, "d2": 1}


async def test_the_timeout_covers_a_reply_that_never_stops_dripping(kind, sandbox):
    sandbox.script(Fault(kind="drip", seconds=0.05))
    async with opened(kind, sandbox.url, timeout="400ms") as provider:
        outcome = await send(provider)
    assert (outcome.reason, outcome.in_doubt) == (Reason.NO_REPLY, True)


async def test_a_request_that_is_still_running_keeps_its_key(sandbox, provider):
    sandbox.script(Fault(kind="delay", seconds=60))
    first = asyncio.create_task(send(provider))
    await eventually(lambda: sandbox.requests)
    outcome = await send(provider)
    first.cancel()
    assert (outcome.reason, outcome.in_doubt, outcome.remembered) == (Reason.IN_PROGRESS, True, False)


async def test_only_resend_can_say_that_a_key_was_used_for_other_bytes(kind, provider):
    await send(provider)
    outcome = await send(provider, email(subject="Other"))
    assert outcome.reason is {"iresendly": Reason.IN_PROGRESS, "resend": Reason.OUTCOME_UNKNOWN}[kind]
    assert outcome.in_doubt


@pytest.mark.parametrize(
    ("broken", "mended", "reason"),
    [
        ({"revoked": True}, {"revoked": False}, Reason.ACCOUNT_FAULT),
        ({"suspended": True}, {"suspended": False}, Reason.ACCOUNT_FAULT),
        ({"verified_domains": []}, {"verified_domains": None}, Reason.ACCOUNT_FAULT),
        ({"refused_addresses": ["forms@example.com"]}, {"refused_addresses": []}, Reason.ACCOUNT_FAULT),
        ({"daily_quota": 0}, {"daily_quota": None}, Reason.DAILY_QUOTA),
        ({"monthly_quota": 0}, {"monthly_quota": None}, Reason.MONTHLY_QUOTA),
        ({"rate": 1, "other_traffic": 1}, {"rate": 0}, Reason.RATE_LIMITED),
    ],
)
async def test_remembered_foretells_whether_the_key_repeats_a_refusal(
    sandbox, provider, broken, mended, reason
):
    for key, emails in {"one": [email()], "two": PAIR}.items():
        sandbox.configure(**broken)
        refusal = await send(provider, *emails, key=key)
        assert (refusal.reason, refusal.in_doubt, refusal.replayed) == (reason, False, False)
        sandbox.configure(**mended)
        again = await send(provider, *emails, key=key)
        assert again.replayed == refusal.remembered == hasattr(again, "reason")


async def test_headers_tell_of_the_account(kind, sandbox, provider):
    sandbox.configure(rate=25)
    reply = await provider.send("k1", provider.freeze(PAIR), 2, [])
    assert (reply.limit, reply.remaining, reply.used_today) == (25, 24, 2 if kind == "resend" else None)
    sandbox.script(Fault(status=429, retry_after=30, date_form="asctime"))
    refusal = await send(provider, key="k2")
    assert len(refusal.retry_after) == 24 and refusal.date.endswith("GMT") and "***" in refusal.request_id


async def test_a_redirect_is_not_followed(sandbox, provider):
    async with answering(whole(b'{"id":"x"}')) as (port, heads):
        sandbox.script(Fault(kind="redirect", location=f"http://127.0.0.1:{port}/emails"))
        outcome = await send(provider)
    assert (outcome.reason, outcome.status, outcome.in_doubt, heads) == (Reason.ACCOUNT_FAULT, 307, False, [])


async def test_the_key_goes_to_no_proxy(sandbox, provider, monkeypatch):
    async with answering(whole(b'{"id":"x"}')) as (port, heads):
        name_proxy(monkeypatch, f"http://127.0.0.1:{port}")
        await send(provider)
    assert (sandbox.deliveries, heads) == ({"d1": 1}, [])


async def test_a_status_is_understood_whatever_its_phrase():
    async with (
        answering(whole(b"", status="401 Non autorisé".encode("latin-1"))) as (port, _),
        opened("resend", f"http://127.0.0.1:{port}") as provider,
    ):
        outcome = await send(provider)
    assert (outcome.reason, outcome.in_doubt) == (Reason.ACCOUNT_FAULT, False)


async def test_a_wrong_path_is_the_accounts_fault(kind, sandbox):
    async with opened(kind, sandbox.url + "/v9") as provider:
        assert (await send(provider)).reason is Reason.ACCOUNT_FAULT
    assert "404" in await check_key(settings_for(kind, sandbox.url + "/v9"))


async def test_a_key_that_may_only_send_passes_the_check(kind, sandbox):
    sandbox.configure(sending_only=True)
    assert await check_key(settings_for(kind, sandbox.url)) is None


async def test_a_key_that_no_header_can_carry_rejects_only_its_email(sandbox, provider):
    outcome = await send(provider, key="k\r\nx: y")
    assert (outcome.reason, outcome.ours, sandbox.requests) == (Reason.REJECTED, True, [])


@pytest.mark.parametrize(("name", "trusted"), [("127.0.0.1", False), ("other.test", True)])
async def test_nothing_is_sent_past_an_invalid_certificate(tmp_path, name, trusted):
    tls = Certificates(tmp_path, name)
    async with (
        answering(whole(b'{"id":"x"}'), tls.context) as (port, heads),
        opened("resend", f"https://127.0.0.1:{port}", ca_file=tls.ca_file if trusted else None) as provider,
    ):
        outcome = await send(provider)
    assert (outcome.reason, outcome.error_name) == (Reason.UNREACHABLE, "invalid_certificate")
    assert not outcome.in_doubt and not heads


async def test_a_private_authority_can_be_trusted(tmp_path):
    tls = Certificates(tmp_path)
    async with (
        answering(whole(b'{"id":"x"}'), tls.context) as (port, heads),
        opened("resend", f"https://127.0.0.1:{port}", ca_file=tls.ca_file, api_key="re_1") as provider,
    ):
        assert (await send(provider)).verdicts[0].message_id == "x"
    head = heads[0].lower()
    assert b"bearer re_1\r\n" in head and b"user-agent: waybill/" in head and b"chunked" not in head


def test_a_missing_authority_is_named_at_once(tmp_path):
    with pytest.raises(SettingsError, match=r"none\.pem"):
        open_provider(settings_for("resend", "https://127.0.0.1", ca_file=tmp_path / "none.pem"))


async def test_a_timeout_before_the_request_left_is_not_doubt():
    held = []
    async with await asyncio.start_server(lambda _, writer: held.append(writer), "127.0.0.1", 0) as server:
        url = f"https://127.0.0.1:{server.sockets[0].getsockname()[1]}"
        async with opened("resend", url, timeout="200ms") as provider:
            outcome = await send(provider)
    assert (outcome.reason, outcome.error_name, outcome.in_doubt) == (Reason.UNREACHABLE, "timeout", False)


@pytest.mark.parametrize("size", [1_000, 600_000])
async def test_a_body_is_freed_with_its_reply_and_not_left_to_the_collector(size):
    body = b"x" * size
    references = sys.getrefcount(body)
    async with (
        answering(whole(b'{"id":"x"}')) as (port, _),
        opened("resend", f"http://127.0.0.1:{port}") as provider,
    ):
        gc.disable()
        try:
            assert (await provider.send("key", body, 1, [])).outcome.verdicts[0].accepted
            assert sys.getrefcount(body) == references
        finally:
            gc.enable()


async def test_a_compressed_reply_is_read():
    async with (
        answering(whole(gzip.compress(b'{"id":"x"}'), b"content-encoding: gzip")) as (port, _),
        opened("resend", f"http://127.0.0.1:{port}") as provider,
    ):
        assert (await send(provider)).verdicts[0].message_id == "x"


async def test_a_compressed_reply_is_bounded_too():
    bomb = gzip.compress(b'{"id":"x"}' + b" " * 50_000_000, compresslevel=1)
    async with (
        answering(whole(bomb, b"content-encoding: gzip")) as (port, _),
        opened("resend", f"http://127.0.0.1:{port}") as provider,
    ):
        tracemalloc.start()
        outcome = await send(provider)
        _, peak = tracemalloc.get_traced_memory()
        tracemalloc.stop()
    assert (outcome.reason, outcome.in_doubt) == (Reason.NO_REPLY, True)
    assert peak < 10_000_000


@pytest.mark.parametrize("reply", [b"220 mail.test ESMTP\r\n\r\n", whole(b"junk", b"content-encoding: gzip")])
async def test_what_is_not_http_is_no_reply(reply):
    async with answering(reply) as (port, _), opened("resend", f"http://127.0.0.1:{port}") as provider:
        outcome = await send(provider)
    assert (outcome.reason, outcome.in_doubt) == (Reason.NO_REPLY, True)


async def test_the_adapter_runs_against_an_account_with_no_sockets():
    account = Account()

    class Direct:
        async def exchange(self, request):
            reply = account.handle(Request(*request), now=0)
            return HttpReply(reply.status, reply.headers, reply.body)

    provider = open_provider(settings_for("iresendly", "http://127.0.0.1"), Direct())
    await send(provider, email(html=""))
    assert json.loads(account.ledger.emails[0].raw) == {
        "from": "Acme Homes <forms@example.com>",
        "to": ["staff@example.com"],
        "subject": "Tap",
        "text": "It drips.",
        "tags": [{"name": "delivery_id", "value": "d1"}],
    }
